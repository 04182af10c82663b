from dataclasses import dataclass
from datetime import date

import pytest

from sidework import ArgumentError, current
from sidework.storage.recovery import release
from tests.support import wait_until


@dataclass
class Page:
    day: date


def test_stages_run_in_turn_and_a_list_side_by_side(rig):
    a, b, c, d = map(rig.held.bind, "abcd")
    chain = rig.call(rig.app.chain(a, [b, c], d), "enqueue")
    rig.start()
    for released, started, stage in [
        ("", "a", 1),
        ("a", "abc", 2),
        ("c", "abc", 2),
        ("b", "abcd", 3),
    ]:
        rig.release(released)
        rig.saw(*started)
        assert (sorted(rig.seen), chain.status().stage) == (list(started), stage)
    rig.release()
    rig.finish()
    status = chain.status()
    assert (status.state, status.total, status.stages) == ("succeeded", 4, 3)


def test_a_stage_reads_the_results_of_the_one_before_in_their_types(rig):
    @rig.job
    async def fetch(day: int) -> Page:
        rig.seen.append(current().previous)
        await rig.pause(0.02 / day)
        return Page(date(2026, 1, day))

    rig.app.chain(
        fetch.bind(1),
        [fetch.bind(2), fetch.bind(9)],
        [fetch.bind(4)],
        fetch.bind(5),
        [],
        fetch.bind(6),
    ).enqueue()
    rig.burst()
    page = {day: Page(date(2026, 1, day)) for day in range(1, 10)}
    assert rig.seen == [None, page[1], page[1], [page[2], page[9]], [page[4]], []]
    assert rig.leftovers() == []


def test_a_run_that_the_chain_has_gone_on_without_stops_rather_than_read_nothing(sync):
    rig, store = sync, sync.app.producer.store

    @rig.job
    async def first() -> int:
        return 7

    @rig.job
    async def second() -> None:
        if rig.once():
            rig.seen.append("stalled")
            wait_until(lambda: chain.status().state == "succeeded")
        rig.seen.append(current().previous)

    chain = rig.app.chain(first.bind(), second.bind()).enqueue()
    rig.start()
    rig.saw("stalled")
    (worker,) = rig.app.admin.processes()
    store.run(release(store.keys, worker.identity, {}))
    rig.saw(7)
    rig.finish()
    assert rig.seen == ["stalled", 7]


def test_a_dead_stage_holds_the_chain_and_retrying_it_resumes_it(rig):
    @rig.job(retry=0)
    async def add(n: int) -> int:
        if n == 2:
            rig.fail_once()
        rig.seen.append(previous := current().previous)
        return n + (previous if isinstance(previous, int) else 0)

    chain = rig.app.chain(add.bind(10), [add.bind(1), add.bind(2)], add.bind(0)).enqueue()
    rig.burst()
    assert (rig.seen, chain.status().state) == ([None, 10], "stalled")
    rig.app.admin.jobs("dead").retry()
    rig.burst()
    assert (rig.seen[2:], chain.status().state, rig.leftovers()) == (
        [10, [11, 12]],
        "succeeded",
        [],
    )


def test_a_result_that_cannot_be_kept_fails_only_a_stage_that_asks_for_it(sync):
    opaque = sync.app.job(lambda: object(), name="opaque")
    asks = sync.app.job(lambda: current().previous, name="asks", retry=0)
    sync.app.chain(opaque.bind(), sync.note.bind("a"), opaque.bind(), asks.bind()).enqueue()
    sync.burst()
    assert (sync.seen, sync.count("dead", name="asks", error="could not be kept")) == (["a"], 1)


def test_a_wide_stage_starts_whole_and_in_order(sync):
    same = sync.app.job(lambda n: n, name="same")
    last = sync.app.job(lambda: sync.seen.append(current().previous), name="last")
    sync.app.chain(sync.note.bind("a"), [same.bind(n) for n in range(1500)], last.bind()).enqueue()
    sync.burst()
    assert (sync.seen, sync.leftovers()) == (["a", list(range(1500))], [])


def test_a_stage_waits_for_what_its_jobs_add(sync):
    adds = sync.app.job(
        lambda: current().batch.add(sync.note.using(delay=0.05).bind("added")).id, name="adds"
    )
    sync.app.chain(adds.bind(), sync.note.bind("next")).enqueue()
    sync.start()
    sync.finish()
    assert sync.seen == ["added", "next"]


def test_a_chain_is_one_member_of_a_batch_and_can_be_enqueued_again(rig):
    chain = rig.app.chain(rig.note.bind("a"), rig.note.bind("b"))

    @rig.job
    async def adds():
        await rig.do(current().batch, "add", chain)
        await rig.do(chain, "enqueue")

    batch = rig.batch(chain, adds.bind(), on_complete=None)
    rig.burst()
    assert (sorted(rig.seen[:6]), rig.seen[6:]) == (list("aaabbb"), ["success"])
    assert (batch.status().total, rig.leftovers()) == (4, [])


def test_a_cancelled_chain_starts_no_further_stage(rig):
    chain = rig.app.chain(rig.held.bind("a"), rig.note.bind("b")).enqueue()
    rig.start()
    rig.saw("a")
    rig.call(chain, "cancel")
    wait_until(lambda: not chain.status().pending)
    rig.finish()
    assert (rig.seen, chain.status().state) == (["a"], "cancelled")


def test_a_mistake_is_named_where_it_is_made(sync):
    call = sync.note.bind("a")
    for stages, message in [
        ((), "needs a stage"),
        ((sync.note,), r"job\.bind"),
        (([call, [call]],), "not a list"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            sync.app.chain(*stages)
