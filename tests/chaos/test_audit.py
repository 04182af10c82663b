"""A passing chaos run means something only if the audit can fail."""

import pytest

from tests.chaos import rules
from tests.chaos.__main__ import parse
from tests.chaos.audit import Audit
from tests.chaos.history import Fault, History
from tests.chaos.records import Enqueued, Marked, Run
from tests.chaos.slow_calls import SlowCall
from tests.chaos.trial import Trial


@pytest.mark.parametrize(
    ("sabotage", "fault", "problem"),
    [
        ("acknowledge-early", "kill_worker", "lost"),
        ("forget-claims", "drop_connections", "runs repeated with no fault"),
    ],
)
def test_a_sabotaged_worker_is_caught(tmp_path, sabotage, fault, problem):
    options = parse(["--jobs", "2000", "--rate", "400", "--sabotage", sabotage, "--only", fault])
    assert problem in Trial(options, tmp_path).run().problems


def run(start, end, *, pid=1, name="sync", number=1, attempt=1, outcome="ok", marks=()):
    marks = tuple(Marked(0, start, what, value) for what, value in marks)
    return Run(
        "ash",
        pid,
        name,
        number,
        f"jid {number}",
        attempt,
        start,
        end,
        outcome if end else None,
        marks,
    )


def problems(runs, *faults, enqueues=()):
    return set(Audit(enqueues, runs, History(faults), []).problems)


def kill(moment, pid=1, host="ash"):
    return Fault("kill", "kill", host, {pid}, moment, moment)


def stall(start, end, effect="stall"):
    return Fault(effect, effect, "ash", None, start, end)


def term(start):
    return Fault("TERM", "deploy", "ash", {1}, start, start + 2, deadline=start + 1)


@pytest.mark.parametrize(
    ("faults", "explained"),
    [
        ([], False),
        ([kill(11.005)], True),
        ([kill(11.005, pid=3)], False),
        ([kill(11.005, host="birch")], False),
        ([kill(15)], False),
        ([stall(10.5, 14.5), kill(15)], True),
        ([stall(10.5, 14.5)], False),
        ([stall(10.5, 45, "fence")], True),
        ([stall(13, 45, "fence")], False),
        ([term(10.5)], False),
        ([term(10.5), stall(10.9, 14)], True),
    ],
)
def test_a_repeat_needs_a_fault_that_kept_its_end_from_redis(faults, explained):
    found = problems([run(10, 11), run(60, 61, pid=2)], *faults)
    assert found == (set() if explained else {"runs repeated with no fault"})


def test_a_job_is_lost_only_if_its_enqueue_returned():
    assert problems([], enqueues=[Enqueued("sync", [1])]) == {"lost"}
    assert problems([run(10, None)], kill(11), enqueues=[Enqueued("sync", [1])]) == {"lost"}
    assert not problems(
        [], Fault("kill Redis", "stall", end=1), enqueues=[Enqueued("sync", [1], raised=True)]
    )


def test_an_interruption_may_not_cost_an_attempt():
    runs = [run(10, 12, outcome="Interrupted"), run(13, 14, pid=2, attempt=2)]
    assert problems(runs, term(10.5)) == {"spent an attempt without failing"}


def test_a_skipped_item_is_caught():
    items = [("item", item) for item in range(rules.ITEMS) if item != 7]
    assert problems([run(10, 11, name="cursor", marks=items)]) == {"items skipped"}


def test_a_saved_step_may_not_run_again_even_after_a_kill():
    first = run(10, None, name="steps", marks=[("step", "reserve"), ("saved", "reserve")])
    second = run(12, 13, pid=2, name="steps", marks=[("step", name) for name in rules.STEPS])
    assert problems([first, second], kill(10.1)) == {"a saved step ran again"}


def test_only_a_fenced_run_may_exceed_a_limit():
    runs = [
        run(10 + number, 50, name="limited", number=number, marks=[("key", 0)])
        for number in (1, 2, 3)
    ]
    assert problems(runs, stall(11.5, 12)) == {"over 2 limited at once"}
    assert not problems(runs, stall(11.1, 11.2, "fence"))


def test_too_many_starts_in_a_period_are_caught():
    runs = [run(10, 11, name="rated", number=number + 1) for number in range(rules.RATE + 1)]
    assert problems(runs) == {"over the rate"}


def test_an_expired_job_may_be_dropped_but_may_not_start():
    enqueues = [Enqueued("expiring", [1], 10, 10, optional=True)]
    assert not problems([], enqueues=enqueues)
    assert problems([run(14, 15, name="expiring")], enqueues=enqueues) == {
        "started after it had expired"
    }


def test_a_job_that_ended_its_process_by_a_timeout_may_not_run_again():
    runs = [run(10, None, name="stuck"), run(14, None, name="stuck", pid=2)]
    assert problems(runs) == {"ran again after its timeout"}


def progress_problems(runs, *faults, calls=(), size=0):
    enqueues = [Enqueued("sync", [1], 0, 0, size_in_bytes=size), Enqueued("sync", [], 30, 30)]
    audit = Audit(enqueues, runs, History(faults), [])
    audit.check_progress({1: 30}, calls)
    return set(audit.problems)


@pytest.mark.parametrize(
    ("faults", "explained"),
    [
        ([], False),
        ([stall(11, 28, "harmless")], False),
        ([stall(11, 28)], True),
        ([term(12)], True),
    ],
)
def test_a_worker_that_starts_nothing_needs_a_fault(faults, explained):
    assert progress_problems([run(10, 11)], *faults) == (
        set() if explained else {"a worker made no progress"}
    )


@pytest.mark.parametrize(
    ("seconds", "size", "allowed"),
    [(0.06, 0, False), (0.12, 7_000_000, True), (0.5, 7_000_000, False)],
)
def test_a_call_may_be_long_only_by_the_time_to_move_one_payload(seconds, size, allowed):
    found = progress_problems(
        [run(29, 30)], calls=[SlowCall(10, 11, seconds, "EVALSHA")], size=size
    )
    assert found == (set() if allowed else {"a call to Redis was too long"})


def test_a_callback_may_not_come_early():
    enqueue = Enqueued("batch", [1, 2], after={2: [1]})
    assert problems([run(10, 12), run(11, 13, number=2)], enqueues=[enqueue]) == {
        "started before what it waits for"
    }


@pytest.mark.parametrize(
    ("ticks", "problem"), [([1, 2, 2, 3], "tick doubled"), ([1, 2, 4], "tick missed")]
)
def test_each_tick_has_one_job(ticks, problem):
    runs = [
        run(10, 11, name="tick", number=0, marks=[("tick", tick * rules.TICK)]) for tick in ticks
    ]
    for index, each in enumerate(runs):
        each.jid = str(index)
    assert problems(runs) == {problem}
