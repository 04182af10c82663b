from dataclasses import dataclass
from datetime import date

import pytest

from sidework import ArgumentError, current
from sidework.storage.recovery import release
from tests.support import leftovers, wait_until


@dataclass
class Page:
    day: date


def test_stages_run_in_turn_and_a_list_side_by_side(harness):
    a, b, c, d = map(harness.blocking_job.bind, "abcd")
    chain = harness.call(harness.app.chain(a, [b, c], d), "enqueue")
    harness.start_worker()
    for released, started, stage in [
        ("", "a", 1),
        ("a", "abc", 2),
        ("c", "abc", 2),
        ("b", "abcd", 3),
    ]:
        harness.release(released)
        harness.wait_until_seen(*started)
        assert (sorted(harness.seen), chain.status().stage) == (list(started), stage)
    harness.release()
    harness.finish_and_check_keys()
    status = chain.status()
    assert (status.state, status.total, status.stages) == ("succeeded", 4, 3)


def test_a_stage_reads_the_results_of_the_one_before_in_their_types(harness):
    @harness.job
    async def fetch(day: int) -> Page:
        harness.seen.append(current().previous)
        await harness.sleep(0.02 / day)
        return Page(date(2026, 1, day))

    harness.app.chain(
        fetch.bind(1),
        [fetch.bind(2), fetch.bind(9)],
        [fetch.bind(4)],
        fetch.bind(5),
        [],
        fetch.bind(6),
    ).enqueue()
    harness.run_burst()
    page = {day: Page(date(2026, 1, day)) for day in range(1, 10)}
    assert harness.seen == [None, page[1], page[1], [page[2], page[9]], [page[4]], []]
    assert leftovers(harness.redis) == []


def test_a_run_that_the_chain_has_gone_on_without_stops_rather_than_read_nothing(sync_harness):
    harness, store = sync_harness, sync_harness.app.producer.store

    @harness.job
    async def first() -> int:
        return 7

    @harness.job
    async def second() -> None:
        if harness.first_time():
            harness.seen.append("stalled")
            wait_until(lambda: chain.status().state == "succeeded")
        harness.seen.append(current().previous)

    chain = harness.app.chain(first.bind(), second.bind()).enqueue()
    harness.start_worker()
    harness.wait_until_seen("stalled")
    (worker,) = harness.app.admin.processes()
    store.run(release(store.keys, worker.identity, {}))
    harness.wait_until_seen(7)
    harness.finish_and_check_keys()
    assert harness.seen == ["stalled", 7]


def test_a_dead_stage_holds_the_chain_and_retrying_it_resumes_it(harness):
    @harness.job(retry=0)
    async def add(n: int) -> int:
        if n == 2:
            harness.fail_once()
        harness.seen.append(previous := current().previous)
        return n + (previous if isinstance(previous, int) else 0)

    chain = harness.app.chain(add.bind(10), [add.bind(1), add.bind(2)], add.bind(0)).enqueue()
    harness.run_burst()
    assert (harness.seen, chain.status().state) == ([None, 10], "stalled")
    harness.app.admin.jobs("dead").retry()
    harness.run_burst()
    assert (harness.seen[2:], chain.status().state, leftovers(harness.redis)) == (
        [10, [11, 12]],
        "succeeded",
        [],
    )


def test_a_result_that_cannot_be_kept_fails_only_a_stage_that_asks_for_it(sync_harness):
    opaque = sync_harness.app.job(lambda: object(), name="opaque")
    asks = sync_harness.app.job(lambda: current().previous, name="asks", retry=0)
    sync_harness.app.chain(
        opaque.bind(), sync_harness.recording_job.bind("a"), opaque.bind(), asks.bind()
    ).enqueue()
    sync_harness.run_burst()
    assert (
        sync_harness.seen,
        sync_harness.count_jobs("dead", name="asks", error="could not be kept"),
    ) == (["a"], 1)


def test_a_wide_stage_starts_whole_and_in_order(sync_harness):
    same = sync_harness.app.job(lambda n: n, name="same")
    last = sync_harness.app.job(lambda: sync_harness.seen.append(current().previous), name="last")
    sync_harness.app.chain(
        sync_harness.recording_job.bind("a"), [same.bind(n) for n in range(1500)], last.bind()
    ).enqueue()
    sync_harness.run_burst()
    assert (sync_harness.seen, leftovers(sync_harness.redis)) == (["a", list(range(1500))], [])


def test_a_stage_waits_for_what_its_jobs_add(sync_harness):
    adds = sync_harness.app.job(
        lambda: current().batch.add(sync_harness.recording_job.using(delay=0.05).bind("added")).id,
        name="adds",
    )
    sync_harness.app.chain(adds.bind(), sync_harness.recording_job.bind("next")).enqueue()
    sync_harness.start_worker()
    sync_harness.finish_and_check_keys()
    assert sync_harness.seen == ["added", "next"]


def test_a_chain_is_one_member_of_a_batch_and_can_be_enqueued_again(harness):
    chain = harness.app.chain(harness.recording_job.bind("a"), harness.recording_job.bind("b"))

    @harness.job
    async def adds():
        await harness.acall(current().batch, "add", chain)
        await harness.acall(chain, "enqueue")

    batch = harness.make_batch(chain, adds.bind(), on_complete=None)
    harness.run_burst()
    assert (sorted(harness.seen[:6]), harness.seen[6:]) == (list("aaabbb"), ["success"])
    assert (batch.status().total, leftovers(harness.redis)) == (4, [])


def test_a_cancelled_chain_starts_no_further_stage(harness):
    chain = harness.app.chain(
        harness.blocking_job.bind("a"), harness.recording_job.bind("b")
    ).enqueue()
    harness.start_worker()
    harness.wait_until_seen("a")
    harness.call(chain, "cancel")
    wait_until(lambda: not chain.status().pending)
    harness.finish_and_check_keys()
    assert (harness.seen, chain.status().state) == (["a"], "cancelled")


def test_a_mistake_is_named_where_it_is_made(sync_harness):
    call = sync_harness.recording_job.bind("a")
    for stages, message in [
        ((), "needs a stage"),
        ((sync_harness.recording_job,), r"job\.bind"),
        (([call, [call]],), "not list"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            sync_harness.app.chain(*stages)
