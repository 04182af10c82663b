"""Each scenario must have the same result in memory as on a real server with a real worker."""

import asyncio
import random
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from datetime import date

import msgspec
import pytest

import sidework
from sidework import Unique, current
from sidework.testing import Jobs, Server


@pytest.fixture(params=["memory", "redis"])
def drain(request):
    if request.param == "redis":
        return request.getfixturevalue("sidework_server").drain
    jobs = request.getfixturevalue("sidework_jobs")
    return lambda: jobs.drain(raise_errors=False)


def test_results_progress_and_failures(app, drain):
    @app.job(keep_result=60, retry=0)
    def day(number: int) -> date:
        current().progress(1, 2)
        return date(2030, 1, number)

    good, bad, later = day.enqueue(1), day.enqueue(99), day.using(delay=60).enqueue(1)
    retried = day.using(retry=1).enqueue(99)
    assert [each.status() for each in (good, later, app.handle("nobody"))] == [
        "queued",
        "scheduled",
        "unknown",
    ]
    drain()
    assert (good.result(), good.progress()) == (date(2030, 1, 1), (1, 2))
    assert [each.status() for each in (good, bad, later, retried)] == [
        "succeeded",
        "dead",
        "scheduled",
        "retrying",
    ]
    with pytest.raises(sidework.JobFailed, match="dead: ValueError: day"):
        bad.result()
    with pytest.raises(sidework.Error, match="No result is kept"):
        day.using(keep_result=None).enqueue(1).result()


def test_cancel(app, drain):
    @app.job(keep_result=60)
    def work(): ...

    cancelled, done = work.enqueue(), work.enqueue()
    assert cancelled.cancel() == "cancelled"
    drain()
    assert (cancelled.status(), done.cancel(), app.handle("0" * 24).cancel()) == (
        "cancelled",
        "finished",
        "unknown",
    )


def test_steps_and_cursors_outlive_a_failure(app, drain):
    seen = []

    @app.job(backoff=lambda attempt, error: 0, keep_result=60)
    def work():
        job = current()
        when = job.step("first", lambda: seen.append("step") or date(2030, 1, 1))
        for item in job.each([1, 2, 3]):
            if item == 2 and job.attempt == 1:
                raise OSError
            seen.append(item)
        return when

    handle = work.enqueue()
    drain()
    assert (seen, handle.result(0)) == (["step", 1, 2, 3], date(2030, 1, 1))


@pytest.mark.parametrize(("until", "held_while_running"), [("finished", True), ("started", False)])
def test_unique(app, drain, until, held_while_running):
    seen = []

    @app.job(unique=Unique(until=until))
    def sync(id: int):
        seen.append(id)
        if len(seen) == 1:
            seen.append(sync.using(delay=60).enqueue(id).duplicate)

    first, second = sync.enqueue(1), sync.enqueue(id=1)
    assert (second.id, second.duplicate, sync.enqueue_many([(1,), (1,)])) == (first.id, True, 0)
    drain()
    assert seen == [1, held_while_running]
    assert sync.enqueue(1).duplicate is not held_while_running


def test_the_last_debounced_call_wins(app, jobs):
    save = app.job(
        lambda id, text: text, name="save", unique=Unique(key=lambda id: id, debounce=10)
    )
    first = save.enqueue(1, "a")
    jobs.advance(6)
    assert save.enqueue(1, "b").id == first.id
    jobs.advance(6)
    assert jobs.drain() == []
    jobs.advance(6)
    assert not save.enqueue(1, "c").duplicate
    assert [(each.id, each.result, each.duplicates) for each in jobs.drain()] == [
        (first.id, "b", 1)
    ]


def test_a_debounced_job_has_a_longest_wait(app, jobs):
    save = app.job(lambda n: n, name="save", unique=Unique(key=lambda: 0, debounce=10, max_wait=20))
    for n in range(5):
        save.enqueue(n)
        jobs.advance(6)
    assert [each.result for each in jobs.drain()] == [3]


def test_a_chain_hands_results_on(app, drain):
    seen = []

    @app.job
    def day(number: int) -> date:
        seen.append(current().previous)
        return date(2030, 1, number)

    @app.job
    async def last():
        seen.append(current().previous)

    chain = app.chain(day.bind(1), [day.bind(2), day.bind(3)], last.bind()).enqueue()
    drain()
    one, two, three = (date(2030, 1, number) for number in (1, 2, 3))
    assert seen == [None, one, one, [two, three]]
    assert (chain.status().state, chain.status().total) == ("succeeded", 4)
    with pytest.raises(sidework.Error, match="not open"):
        chain.add(last.bind())


def test_on_dead_waits_for_the_end_of_the_block_and_knows_its_batch(app, drain):
    seen = []
    fails = app.job(lambda: 1 / 0, name="fails", retry=0)
    on_dead = app.job(lambda: seen.append(current().callback_of.status().dead), name="on_dead")
    with app.batch(on_dead=on_dead.bind()) as batch:
        batch.add(fails.bind())
        drain()
        assert seen == []
    drain()
    assert seen == [1]
    batch.cancel()
    for late in (fails.bind(), app.chain(fails.bind())):
        with pytest.raises(sidework.Error, match="has been cancelled"):
            batch.add(late)


def test_an_abandoned_batch_says_so(app, drain):
    with suppress(KeyError), app.batch() as batch:
        raise KeyError
    with pytest.raises(sidework.Error, match="given up on, as its block failed"):
        batch.add(app.bind("late"))


def test_batches_nest_only_so_deep(app, drain):
    with ExitStack() as stack:
        for _ in range(100):
            stack.enter_context(app.batch())
        with pytest.raises(sidework.Error, match="nest 100 deep at most"):
            stack.enter_context(app.batch())


def play(seed, place):
    """Random nested batches and chains. Returns what ran, and every status before and after."""
    app, ran, batches, dice = sidework.App(), [], [], random.Random(seed)

    @app.job(retry=0)
    def member(label: str, act: str):
        ran.append(label)
        if act == "grow" and (batch := current().batch):
            batch.add(member.bind(f"{label}+", "pass"))
        if act == "nest":
            with app.batch(on_success=member.bind(f"{label} nested", "pass")) as batch:
                batch.add(member.bind(f"{label}+", "pass"))
        if act == "die":
            raise OSError

    def call():
        return member.bind(str(dice.random()), dice.choice(["pass"] * 6 + ["grow", "nest", "die"]))

    def fill(depth):
        callbacks = {
            name: call() for name in ("on_success", "on_complete", "on_dead") if dice.random() < 0.7
        }
        with suppress(InterruptedError), app.batch(**callbacks) as batch:
            batches.append(batch)
            for _ in range(dice.randrange(4)):
                if (roll := dice.random()) < 0.25 and depth < 2:
                    fill(depth + 1)
                elif roll < 0.4:
                    chain = app.chain(call(), [call() for _ in range(dice.randrange(3))], call())
                    batches.append(batch.add(chain) if roll < 0.33 else chain.enqueue())
                elif (handle := batch.add(call())) and roll > 0.93:
                    handle.cancel()
            if dice.random() < 0.1:
                raise InterruptedError
        if dice.random() < 0.1:
            batch.cancel()

    def statuses():
        shown = (each.status() for each in batches)
        return [
            msgspec.structs.replace(each, id="", parent=bool(each.parent), created=0)
            for each in shown
        ]

    with place(app) as there:
        for _ in range(15):
            fill(0)
        before = statuses()
        there.drain(**{"raise_errors": False} if place is Jobs else {"concurrency": 1})
        return before, sorted(ran), statuses()


@pytest.mark.parametrize("seed", range(6))
def test_random_batches_and_chains(seed):
    in_memory, on_redis = play(seed, Jobs), play(seed, Server)
    assert len(on_redis[1]) > 15
    for ours, theirs in zip(in_memory, on_redis, strict=True):
        assert ours == theirs


def test_large_payloads(app, drain):
    length = app.job(name="length", keep_result=60)(lambda text: len(text))
    plain = app.job(name="plain")(lambda text: seen.append(len(text)))
    seen, text = [], "x" * 17_000
    handle = length.enqueue(text)
    plain.enqueue(text)
    asyncio.run(plain.aenqueue(text))
    assert plain.enqueue_many([(text * 50,)] * 3) == 3
    drain()
    assert (handle.result(), sorted(seen)) == (17_000, [17_000] * 2 + [850_000] * 3)


def test_a_job_starts_with_an_empty_context(app):
    tenant = ContextVar("tenant", default=None)
    tenant.set("of the test")

    @app.job
    def swap():
        return tenant.get(), tenant.set("of a job") and None

    @app.job
    async def aswap():
        return swap()

    with Jobs(app) as jobs:
        app.enqueue_all([swap.bind(), aswap.bind()] * 2)
        assert [each.result for each in jobs.drain()] == [(None, None)] * 4
