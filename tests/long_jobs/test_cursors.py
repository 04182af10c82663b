import asyncio
import json
import math
from collections import namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest

import sidework
from sidework.features.resumable.progress import SavedProgress
from tests.support import leftovers, wait_until


def after(rows):
    return lambda cursor: [row for row in rows if cursor is None or row > cursor]


def itself(item):
    return item


@pytest.mark.parametrize(
    "items", [range(6), list("abcdef"), [{"n": n} for n in range(6)]], ids=type
)
def test_a_deploy_requeues_the_job_at_no_cost_and_it_goes_on(harness, items):
    @harness.job(retry=0)
    async def walk():
        job = harness.current()
        async for item in job.aeach(items):
            harness.seen.append(item)
            if item == items[2]:
                await harness.simulate_deploy()
        return job.attempt

    handle = walk.enqueue()
    harness.run_burst()
    assert harness.seen == list(items[:3])
    assert (handle.status(), handle.progress()) == ("queued", (3, 6))
    state = harness.redis.hgetall(f"it-{handle.id}")
    assert (state["c"], state["ex"], state["rt"].isdigit()) == ("3", "1", True)
    harness.run_burst()
    assert (harness.seen, handle.result(0)) == (list(items), 1)
    assert leftovers(harness.redis) == []


def test_except_exception_does_not_swallow_the_stop(harness):
    @harness.job
    async def walk():
        job = harness.current()
        for n in range(job.cursor or 0, 4):
            try:
                harness.seen.append(n)
                if n == 1:
                    await harness.simulate_deploy()
                job.checkpoint(n + 1)
            except Exception:
                harness.seen.append("swallowed")

    handle = walk.enqueue()
    harness.run_burst()
    assert (harness.seen, handle.status()) == ([0, 1], "queued")
    assert (harness.run_to_end(handle), harness.seen) == ("succeeded", [0, 1, 2, 3])


def test_a_job_that_swallows_even_the_stop_is_not_considered_done(harness):
    @harness.job
    async def walk():
        try:
            async for n in harness.current().aeach(range(3)):
                harness.seen.append(n)
                if n == 0:
                    await harness.simulate_deploy()
        except BaseException:
            pass

    assert (harness.run_to_end(walk.enqueue()), harness.seen) == ("succeeded", [0, 1, 2])


def test_a_failure_resumes_a_keyed_source_without_reading_again(harness):
    opened = []

    def rows(cursor):
        opened.append(cursor)
        yield from after([10, 20, 30, 40])(cursor)

    @harness.job
    async def walk():
        async for row in harness.current().aeach(rows, cursor=itself):
            if row == 30:
                harness.fail_once()
            harness.seen.append(row)
        harness.fail_once("after the loop")
        harness.seen.append("after")

    assert harness.run_to_end(walk.enqueue()) == "succeeded"
    assert (harness.seen, opened) == ([10, 20, 30, 40, "after"], [None, 20])


@pytest.mark.parametrize("form", ["generator", "coroutine"])
def test_an_async_source(app, form):
    seen = []

    async def generator(cursor):
        for row in after(range(4))(cursor):
            await asyncio.sleep(0)
            yield row

    async def coroutine(cursor):
        return after(range(4))(cursor)

    @app.job(keep_result=60, backoff=lambda attempt, error: 0)
    async def walk():
        job = sidework.current()
        async for row in job.aeach(generator if form == "generator" else coroutine, cursor=itself):
            assert (row, job.attempt) != (2, 1)
            seen.append(row)

    with sidework.Worker(app):
        walk.enqueue().result(15)
    assert seen == [0, 1, 2, 3]


def test_a_csv_file_resumes_at_its_offset(harness, tmp_path):
    (path := tmp_path / "rows.csv").write_bytes(b"a,1\nb,2\nc,3\n")
    read = []

    def lines(offset):
        with path.open("rb") as file:
            file.seek(offset or 0)
            for line in file:
                read.append(line[:1])
                yield file.tell(), line

    @harness.job
    async def load():
        async for _, line in harness.current().aeach(lines, cursor=lambda pair: pair[0]):
            if line.startswith(b"b"):
                await harness.simulate_deploy()

    assert (harness.run_to_end(load.enqueue()), read) == ("succeeded", [b"a", b"b", b"c"])


def test_a_deploy_during_the_last_item_lets_the_job_finish(harness):
    @harness.job
    async def walk():
        async for n in harness.current().aeach(range(2)):
            if n == 1:
                await harness.simulate_deploy()

    handle = walk.enqueue()
    harness.run_burst()
    assert handle.status() == "succeeded"


@pytest.mark.parametrize("later", [[2, 3, 4], [0, 1, 2, 3, 4], [1], []], ids=str)
def test_a_changed_list_sends_the_job_to_dead_and_names_the_keyed_form(harness, later):
    @harness.job
    async def walk():
        job = harness.current()
        async for n in job.aeach([1, 2, 3, 4] if job.attempt == 1 else later):
            if n == 3:
                harness.fail_once()
            harness.seen.append(n)

    assert (harness.run_to_end(walk.enqueue()), harness.seen) == ("dead", [1, 2])
    assert "cursor=" in harness.dead_payloads()[0]["error_message"]


@dataclass
class Row:
    id: int
    indexed: bool


class Plain:
    pass


@pytest.mark.parametrize(
    "make",
    [
        Row,
        namedtuple("Row", "pk indexed"),
        lambda id, indexed: {"id": id, "indexed": indexed},
        lambda *_: Plain(),
    ],
    ids=["dataclass", "namedtuple", "dict", "object"],
)
def test_rows_that_the_job_has_updated_are_still_the_same_rows(harness, make):
    @harness.job
    async def walk():
        async for _ in harness.current().aeach([make(n, n in harness.seen) for n in range(4)]):
            if len(harness.seen) == 2:
                harness.fail_once()
            harness.seen.append(len(harness.seen))

    assert (harness.run_to_end(walk.enqueue()), harness.seen) == ("succeeded", [0, 1, 2, 3])


@pytest.mark.parametrize("source", [{1, 2}, {1: 2}, {1: 2}.keys(), iter([1]), after([1])], ids=type)
def test_what_has_no_order_is_refused(harness, source):
    @harness.job(retry=0)
    async def walk():
        async for item in harness.current().aeach(source):
            harness.seen.append(item)

    assert (harness.run_to_end(walk.enqueue()), harness.seen) == ("dead", [])
    assert "no fixed order" in harness.dead_payloads()[0]["error_message"]


@pytest.mark.parametrize("keys", [[1, 2, 2, 3], [1, 2, None]], ids=str)
def test_keys_that_could_not_be_resumed_from_are_refused(harness, keys):
    @harness.job
    async def walk():
        async for key in harness.current().aeach(lambda cursor: keys, cursor=itself):
            harness.seen.append(key)

    assert (harness.run_to_end(walk.enqueue()), harness.seen) == ("dead", [1, 2])
    assert "a key of its own" in harness.dead_payloads()[0]["error_message"]


def test_an_inner_loop_does_not_inherit_the_progress_of_an_outer_item_that_is_gone(harness):
    customers = ["ann", "bob"]

    @harness.job
    async def walk():
        job = harness.current()
        async for customer in job.aeach(after(customers), cursor=itself):
            async for order in job.aeach(after([1, 2, 3]), cursor=itself):
                harness.seen.append((customer, order))
                if (customer, order) == ("ann", 2):
                    customers.remove("ann")
                    await harness.simulate_deploy()

    assert harness.run_to_end(walk.enqueue()) == "succeeded"
    assert harness.seen == [("ann", 1), ("ann", 2), ("bob", 1), ("bob", 2), ("bob", 3)]


def test_a_loop_does_not_inherit_the_progress_of_one_that_is_passed_over(harness):
    @harness.job
    async def walk():
        job = harness.current()
        if job.attempt == 1:
            async for _ in job.aeach(range(2)):
                pass
        async for n in job.aeach(range(2)):
            harness.fail_once()
            harness.seen.append(n)

    assert (harness.run_to_end(walk.enqueue()), harness.seen) == ("succeeded", [0, 1])


def test_a_checkpoint_within_a_loop_leaves_all_loops_their_cursors(harness):
    @harness.job
    async def walk():
        job = harness.current()
        cursors.append(job.cursor)
        async for n in job.aeach([1, 2, 3]):
            if n == 3:
                harness.fail_once()
            job.checkpoint(n)
        async for n in job.aeach([4, 5]):
            if n == 5:
                harness.fail_once("later")
            harness.seen.append(n)

    cursors = []
    harness.start_worker()
    walk.enqueue().result(15)
    assert (cursors, harness.seen) == ([None, 2, 3], [4, 5])


def test_a_loop_that_was_left_by_break_does_not_hold_up_the_next(harness):
    @harness.job
    async def walk():
        job = harness.current()
        async for n in job.aeach(range(5)):
            if n == 2:
                break
            harness.seen.append(n)
        async for letter in job.aeach("abc"):
            harness.seen.append(letter)
            if letter == "b":
                await harness.simulate_deploy()

    assert (harness.run_to_end(walk.enqueue()), harness.seen) == (
        "succeeded",
        [0, 1, "a", "b", "c"],
    )


BERLIN = ZoneInfo("Europe/Berlin")
CURSORS = [
    *(
        0,
        True,
        -(2**80),
        0.1,
        "",
        "naïve 😀\0\n",
        b"\xff",
        UUID(int=7),
        Decimal("1.10"),
        date(2024, 2, 29),
    ),
    *(
        datetime(2024, 1, 1),
        datetime.now(UTC),
        datetime(2024, 6, 1, tzinfo=BERLIN),
        timedelta(1),
        time(3),
    ),
    *(
        (datetime.now(UTC), "x", 5),
        [],
        [1, [2]],
        {"page": "p2", "at": date.min},
        {"$type": "x", "$value": 1},
    ),
    {'"quoted"': date.min},
]
UNSTORABLE = [
    *(
        math.nan,
        math.inf,
        (1, math.nan),
        {"a": -math.inf},
        "\ud800",
        ("\ud800",),
        Decimal("NaN"),
        10**5000,
    ),
    *(object(), {1, 2}, {1: 2}, datetime(2024, 1, 1, tzinfo=timezone(timedelta(seconds=7)))),
]


def test_a_cursor_comes_back_as_it_was(harness):
    @harness.job
    async def keep(index: int):
        job = harness.current()
        if job.attempt == 1:
            job.checkpoint(CURSORS[index])
            raise RuntimeError
        harness.seen.append((index, job.cursor))

    keep.enqueue_many((index,) for index in range(len(CURSORS)))
    harness.start_worker()
    wait_until(lambda: len(harness.seen) == len(CURSORS))
    assert [(type(got), got) for _, got in sorted(harness.seen)] == [
        (type(sent), sent) for sent in CURSORS
    ]


def test_a_cursor_and_a_steps_result_keep_their_zone(harness):
    noon = datetime(2030, 10, 26, 12, tzinfo=BERLIN)

    def typed() -> list[datetime]:
        return [noon]

    @harness.job
    async def keep():
        job = harness.current()
        harness.seen.append(
            (job.cursor, await job.astep("typed", typed), await job.astep("untyped", lambda: noon))
        )
        job.checkpoint((noon, 1))
        harness.fail_once()

    assert harness.run_to_end(keep.enqueue()) == "succeeded"
    assert repr(harness.seen[1]) == repr(((noon, 1), [noon], noon))


def test_a_cursor_that_cannot_be_stored_is_refused_at_the_call(harness):
    @harness.job(retry=1)
    async def keep():
        job = harness.current()
        if job.attempt > 1:
            return job.cursor
        job.checkpoint(cursor := {"page": 1})
        cursor["page"] = 2
        for index, bad in enumerate(UNSTORABLE):
            try:
                job.checkpoint(bad)
            except sidework.ArgumentError:
                harness.seen.append(index)
        raise RuntimeError

    handle = keep.enqueue()
    harness.run_to_end(handle)
    assert (harness.seen, handle.result(0)) == (list(range(len(UNSTORABLE))), {"page": 1})


def test_state_stays_with_a_dead_job_which_resumes_when_brought_back(harness):
    @harness.job(retry=0)
    async def walk():
        async for n in harness.current().aeach(range(4)):
            if n == 2:
                harness.fail_once()
            harness.seen.append(n)

    handle = walk.enqueue()
    assert harness.run_to_end(handle) == "dead"
    assert harness.redis.ttl(f"it-{handle.id}") == -1
    harness.retry_dead_jobs()
    assert (harness.run_to_end(handle), harness.seen, leftovers(harness.redis)) == (
        "succeeded",
        [0, 1, 2, 3],
        [],
    )


def test_a_job_that_has_begun_does_not_expire_half_done(harness):
    @harness.job
    async def walk():
        async for n in harness.current().aeach(range(3)):
            harness.seen.append(n)
            if n == 0:
                await harness.simulate_deploy()

    handle = walk.using(expires=3600).enqueue()
    harness.run_burst()
    payload = json.loads(harness.redis.lindex("queue:default", 0))
    harness.redis.lset("queue:default", 0, json.dumps(payload | {"expires_at": 1.0}))
    assert (harness.run_to_end(handle), harness.seen) == ("succeeded", [0, 1, 2])


def test_a_job_that_sidekiq_began_goes_on_from_its_cursor(harness):
    @harness.job(keep_result=None)
    async def walk():
        async for n in harness.current().aeach(range(4)):
            harness.seen.append(n)

    harness.redis.hset("it-abc", mapping={"ex": 1, "c": 2, "rt": 9})
    harness.redis.lpush("queue:default", json.dumps({"class": "walk", "args": [], "jid": "abc"}))
    harness.start_worker()
    wait_until(lambda: len(harness.seen) == 2 and not harness.redis.exists("it-abc"))
    assert harness.seen == [2, 3]


def test_a_new_loop_does_not_search_the_positions_of_those_before_it(app, monkeypatch):
    searches, seen = [], []
    monkeypatch.setattr(SavedProgress, "forget", lambda self, path: searches.append(path))

    @app.job
    def walk():
        for number in range(50):
            for item in sidework.current().each([number]):
                seen.append(item)

    walk.enqueue()
    sidework.Worker(app, burst=True).run()
    assert (seen, searches) == (list(range(50)), [])
