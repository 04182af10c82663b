"""Whatever takes the items of a loop, a later attempt skips none that was not done."""

import asyncio
import inspect
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice, pairwise, zip_longest

import pytest

import sidework
import sidework.testing

ITEMS = list(range(8))


def passed_on(items):
    for item in items:  # noqa: UP028 (as a progress bar does)
        yield item


def chunks(items, size=3):
    while chunk := list(islice(items, size)):
        yield chunk


class Counted:
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return self

    def __next__(self):
        return next(self.items)


def direct(each, work):
    for item in each():
        work(item)


def numbered(each, work):
    for _, item in enumerate(each()):
        work(item)


def zipped(each, work):
    for item, (_, *_) in zip(each(), ["ab"] * 9, strict=False):
        work(item)


def wrapped(each, work):
    for item in Counted(passed_on(each())):
        (lambda: work(item))()


def after_a_comprehension(each, work):
    items = [each() for item in [1] for _ in [item]]
    for item in items[0]:
        [work(each) for each in [item]]


def listed(each, work):
    for item in list(each()):
        work(item)


def in_chunks(each, work):
    for chunk in chunks(each()):
        for item in chunk:
            work(item)


def in_tuples(each, work):
    for first, second in zip_longest(*[each()] * 2):
        work(first), work(second)


def one_behind(each, work):
    for item, _ in pairwise(chain(each(), [None])):
        work(item)


def pooled(each, work):
    with ThreadPoolExecutor(1) as pool:
        for item in pool.map(int, each()):
            work(item)


def gathered(each, work):
    for call in [lambda item=item: work(item) for _ in [1] for item in each()]:
        call()


def generated(each, work):
    for item in tuple(item for item in each()):
        work(item)


def one_ahead(items):
    held = next(items)
    for item in items:
        yield held
        held = item
    yield held


def one_late(items):
    held = None
    for item in items:
        yield held
        held = item
    yield held


def growing_batches(items):
    size = 1
    while batch := list(islice(items, size)):
        yield from batch
        size *= 2


def attempts(app, job):
    """The items that a job gets to work on, if it fails once at 4."""
    seen = []

    def work(item):
        assert (item, sidework.current().attempt) != (4, 1)
        seen.append(item)

    async def run_async():
        await job(work)

    run = run_async if inspect.iscoroutinefunction(job) else lambda: job(work)
    with sidework.Worker(app):
        app.job(
            run, name="run", keep_result=60, retry=1, backoff=lambda attempt, error: 0
        ).enqueue().result(15)
    return seen


def opener(keyed):
    if keyed:
        return lambda: sidework.current().each(
            lambda last: ITEMS[last or 0 :], cursor=lambda item: item + 1
        )
    return lambda: sidework.current().each(ITEMS)


@pytest.mark.parametrize("take", [direct, numbered, zipped, wrapped, after_a_comprehension])
def test_items_taken_one_at_a_time_are_not_repeated(app, take, caplog):
    assert attempts(app, lambda work: take(opener(False), work)) == ITEMS
    assert "one item at a time" not in caplog.text


@pytest.mark.parametrize("keyed", [False, True])
@pytest.mark.parametrize(
    "take", [listed, in_chunks, in_tuples, one_behind, pooled, gathered, generated]
)
def test_items_taken_ahead_are_repeated_rather_than_skipped(app, take, keyed):
    assert attempts(app, lambda work: take(opener(keyed), work)) == ITEMS[:4] + ITEMS


def test_a_comprehension_or_a_generator_around_the_call_is_not_trusted_and_the_log_says_so(
    app, caplog
):
    def rows():
        for item in sidework.current().each(ITEMS):  # noqa: UP028
            yield item

    def job(work):
        items = [item for item in sidework.current().each(ITEMS)]  # noqa: C416
        for item, _ in zip(items, list(rows()), strict=True):
            work(item)

    assert attempts(app, job) == ITEMS[:4] + ITEMS
    assert caplog.text.count("is not read one item at a time") == 2


def test_a_last_chunk_that_is_not_full_is_not_skipped(app):
    assert attempts(app, lambda work: in_chunks(lambda: sidework.current().each([4]), work)) == [4]


def test_equal_items_in_a_row_keep_their_checkpoints(app):
    assert attempts(
        app, lambda work: wrapped(lambda: sidework.current().each([1, 1, 1, 4]), work)
    ) == [1, 1, 1, 4]


def test_chunks_as_items_are_not_repeated(app):
    def job(work):
        for chunk in sidework.current().each(
            lambda last: chunks(iter(ITEMS[last or 0 :])), cursor=lambda c: c[-1] + 1
        ):
            for item in chunk:
                work(item)

    assert attempts(app, job) == ITEMS[:4] + ITEMS[3:]


def test_async_items_through_a_wrapper_are_not_repeated(app):
    async def slowly(items):
        async for item in items:
            await asyncio.sleep(0)
            yield item

    async def job(work):
        async for item in slowly(sidework.current().aeach(ITEMS)):
            work(item)

    assert attempts(app, job) == ITEMS


def test_async_items_that_are_gathered_are_not_skipped(app):
    async def job(work):
        for item in await asyncio.gather(
            *[asyncio.sleep(0, item) async for item in sidework.current().aeach(ITEMS)]
        ):
            work(item)

    assert attempts(app, job) == ITEMS[:4] + ITEMS


@pytest.mark.parametrize("items", [[4, 5, 6], [4, 4, 4], [1, 1, 4, 4], [1, 1, 1, 4]], ids=str)
@pytest.mark.parametrize("wrapper", [one_ahead, one_late, growing_batches])
@pytest.mark.parametrize("fails_at", [0, 1, 2])
def test_a_loop_variable_that_misleads_skips_nothing(app, wrapper, items, fails_at):
    done = {1: [], 2: []}

    @app.job(keep_result=60, retry=1, backoff=lambda attempt, error: 0)
    def walk():
        job, item = sidework.current(), items[0]
        for item in wrapper(job.each(items)):
            if item is not None:
                assert (job.attempt, len(done[1])) != (1, fails_at)
                done[job.attempt].append(item)

    with sidework.testing.Jobs(app) as jobs:
        walk.enqueue()
        jobs.drain(raise_errors=False)
    assert len(done[2]) >= len(items) - fails_at
