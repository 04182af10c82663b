import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta

import pytest

from sidework import ArgumentError, Concurrency, Unique
from tests.support import leftovers, wait_until


def test_a_duplicate_returns_the_holders_handle_until_the_job_has_finished(harness):
    @harness.job(unique=True, keep_result=60)
    async def report(name: str) -> str:
        await harness.record_and_block(name)
        return name.upper()

    first, second = harness.call(report, "enqueue", "a"), harness.call(report, "enqueue", "a")
    assert (first.duplicate, second.duplicate, second.id) == (False, True, first.id)
    harness.start_worker()
    harness.wait_until_seen("a")
    assert harness.call(report, "enqueue", "a").id == first.id
    harness.release()
    assert second.result(15) == "A"
    assert not harness.call(report, "enqueue", "a").duplicate
    harness.finish_and_check_keys()
    assert harness.seen == ["a", "a"]


def test_arguments_are_the_same_however_they_are_passed(app):
    @dataclass
    class Box:
        tags: set[str]

    @app.job(unique=True)
    def job(a: float, b: dict[str, int] | None = None, *rest: Box, flag: bool = False): ...

    groups = [
        [
            job.bind(1),
            job.bind(a=1),
            job.bind(1.0, None),
            job.bind(1, flag=False),
            job.using(queue="low").bind(1),
        ],
        [job.bind(1, {"x": 1, "y": 2}), job.bind(b={"y": 2, "x": 1}, a=1)],
        [job.bind(1, None, Box(set("abcdef"))), job.bind(1, None, Box(set("fedcba")))],
        [job.bind(1, flag=True)],
        [job.bind(2)],
    ]
    ids = [{call.enqueue().id for call in group} for group in groups]
    assert [len(each) for each in ids] == [1] * 5
    assert len(set.union(*ids)) == 5


@pytest.mark.parametrize(
    "key",
    [
        lambda user: user,
        lambda text, user: user,
        lambda u, t: u,
        lambda *args: args[0],
        lambda user, **_: user,
    ],
    ids=["some", "reordered", "renamed", "star", "keywords"],
)
def test_a_key_function_takes_the_jobs_arguments(app, key):
    @app.job(unique=Unique(key=key))
    def mail(user: int, text: str = ""): ...

    handles = [
        mail.enqueue(1, "a"),
        mail.enqueue(text="b", user=1),
        mail.enqueue(1),
        mail.enqueue(2, "a"),
    ]
    assert [each.duplicate for each in handles] == [False, True, True, False]


@pytest.mark.parametrize(
    ("key", "stored"), [(lambda: "all", 1), (str, 2)], ids=["constant", "builtin"]
)
def test_a_key_function_may_take_nothing_or_be_a_builtin(app, key, stored):
    job = app.job(lambda user: None, name="job", unique=Unique(key=key))
    assert job.enqueue_many([(1,), (2,), (1,)]) == stored


def test_two_jobs_do_not_share_keys(app):
    jobs = [app.job(lambda n: None, name=name, unique=True) for name in "ab"]
    assert [job.enqueue(1).duplicate for job in jobs] == [False, False]


def test_of_many_producers_at_once_one_wins(app, redis):
    job = app.job(lambda: None, name="job", unique=True)
    with ThreadPoolExecutor(8) as pool:
        handles = list(pool.map(lambda _: job.enqueue(), range(100)))
    assert (
        len({each.id for each in handles}) == [each.duplicate for each in handles].count(False) == 1
    )
    assert redis.llen("queue:default") == 1


def test_bulk_enqueues_count_only_new_jobs(harness):
    job = harness.app.job(lambda n: None, name="job", unique=True)
    assert harness.call(job, "enqueue_many", [(n % 1200,) for n in range(2500)]) == 1200
    assert harness.call(harness.app, "enqueue_all", [job.bind(1), job.bind(-1)]) == 1


def test_the_key_is_held_while_the_job_is_scheduled_or_retrying(harness):
    @harness.job(unique=True, backoff=lambda attempt, error: 600)
    async def job(n: int):
        raise ValueError

    job.using(delay=600).enqueue(1)
    job.enqueue(2)
    harness.run_burst()
    assert harness.count_jobs("retry") == 1
    assert job.enqueue(1).duplicate and job.enqueue(2).duplicate


def test_until_started_lets_one_more_wait_while_one_runs(harness):
    @harness.job(unique=Unique(until="started"))
    async def job():
        await harness.record_and_block("run")

    first = job.enqueue()
    assert job.enqueue().duplicate
    harness.start_worker(concurrency=1)
    harness.wait_until_seen("run")
    second = job.enqueue()
    assert second.id != first.id
    assert job.enqueue().id == second.id
    harness.release()
    harness.finish_and_check_keys()
    assert harness.seen == ["run", "run"]


def test_until_started_holds_while_the_job_waits_for_a_limit_that_its_producer_did_not_know(
    sync_harness,
):
    unique, limit = Unique(until="started"), Concurrency(1, name="one")
    old = type(sync_harness.app)().job(lambda: None, name="job", unique=unique)
    sync_harness.app.job(lambda: None, name="job", unique=unique, limit=limit)

    @sync_harness.job(limit=limit)
    async def holder():
        await sync_harness.record_and_block("holder")

    holder.enqueue()
    old.enqueue()
    sync_harness.start_worker()
    sync_harness.wait_for_counts(waiting=1)
    assert old.enqueue().duplicate


def test_with_debounce_the_last_call_wins_after_a_quiet_time(harness):
    @harness.job(unique=Unique(key=lambda doc: doc, debounce=0.2), keep_result=60)
    async def index(doc: int, version: int) -> tuple[int, float]:
        harness.seen.append(version)
        return version, time.time()

    handles = [harness.call(index, "enqueue", 1, version) for version in range(3)]
    time.sleep(0.1)
    last_call = time.time()
    handles.append(harness.call(index, "enqueue", 1, 2**70))
    assert [(each.id, each.duplicate) for each in handles] == [
        (handles[0].id, n > 0) for n in range(4)
    ]
    harness.start_worker()
    version, ran = handles[0].result(15)
    assert version == 2**70
    assert ran >= last_call + 0.2
    harness.finish_and_check_keys()
    assert harness.seen == [2**70]


def test_calls_that_never_pause_do_not_keep_a_debounced_job_from_running(sync_harness):
    job = sync_harness.app.job(
        lambda n: sync_harness.seen.append(n),
        name="job",
        unique=Unique(key=lambda: 0, debounce=0.1),
    )
    sync_harness.start_worker()
    calls = []
    wait_until(lambda: calls.append(job.enqueue(len(calls))) or len(sync_harness.seen) >= 2)
    sync_harness.finish_and_check_keys()
    assert max(sync_harness.seen) == len(calls) - 1
    assert len(sync_harness.seen) == len({each.id for each in calls})


@pytest.mark.parametrize(("max_wait", "bound"), [(None, 6000), (timedelta(minutes=15), 900)])
def test_a_debounced_job_is_due_by_its_longest_wait(app, redis, max_wait, bound):
    job = app.job(
        lambda n: None, name="job", unique=Unique(key=lambda: 0, debounce=600, max_wait=max_wait)
    )
    job.enqueue(0)
    ((raw, due),) = redis.zrange("schedule", 0, -1, withscores=True)
    redis.zincrby(
        "schedule", 100 - bound, raw
    )  # As if the first call had come 100 s short of the bound ago.
    job.enqueue(1), job.enqueue(2)
    ((raw, new_due),) = redis.zrange("schedule", 0, -1, withscores=True)
    assert (json.loads(raw)["args"], new_due) == ([2], pytest.approx(due - 500, abs=0.001))


@pytest.mark.parametrize(("until", "runs"), [(None, ["old", "new"]), ("finished", ["old"])])
def test_a_debounced_call_that_comes_once_the_job_is_due(sync_harness, until, runs):
    @sync_harness.job(unique=Unique(key=lambda: 0, debounce=0.01, until=until))
    async def job(value: str):
        await sync_harness.record_and_block(value)

    job.enqueue("old")
    sync_harness.start_worker()
    sync_harness.wait_until_seen("old")
    assert job.enqueue("new").duplicate == (until == "finished")
    sync_harness.release()
    sync_harness.finish_and_check_keys()
    assert sync_harness.seen == runs


def test_a_debounced_job_can_be_cancelled_after_it_was_replaced(sync_harness):
    job = sync_harness.app.job(
        lambda n: None, name="job", unique=Unique(key=lambda: 0, debounce=600)
    )
    handle = job.enqueue(1)
    job.enqueue(2)
    assert handle.cancel() == "cancelled"
    assert leftovers(sync_harness.redis) == []


def test_a_dead_job_that_is_retried_while_its_key_is_held_stays_dead_and_says_why(harness):
    @harness.job(unique=True, retry=0)
    async def job():
        raise ValueError

    dead = job.enqueue()
    harness.run_burst()
    holder = job.enqueue()
    outcome = harness.call(harness.app.admin.jobs("dead"), "retry")
    assert (outcome.moved, harness.count_jobs("dead")) == (0, 1)
    assert holder.id in outcome.reasons[dead.id]
    harness.run_burst()
    assert harness.app.admin.jobs("dead").retry().moved == 1, "of two with one key"
    assert job.enqueue().duplicate


def test_deleting_a_dead_job_leaves_its_successors_lock(sync_harness):
    job = sync_harness.app.job(lambda: 1 / 0, name="job", unique=True, retry=0)
    job.enqueue()
    sync_harness.run_burst()
    holder = job.enqueue()
    sync_harness.app.admin.jobs("dead").delete()
    assert job.enqueue().id == holder.id


def test_a_push_by_name_is_not_unique(sync_harness):
    job = sync_harness.app.job(lambda: sync_harness.seen.append("run"), name="job", unique=True)
    holder = job.using(delay=600).enqueue()
    assert not sync_harness.app.push("job").duplicate
    sync_harness.start_worker()
    wait_until(lambda: sync_harness.seen and not sync_harness.count_jobs("running"))
    assert job.enqueue().id == holder.id
    assert json.loads(sync_harness.redis.zrange("schedule", 0, 0)[0])["jid"] == holder.id


def test_a_unique_job_is_refused_in_a_batch_or_chain(sync_harness):
    job = sync_harness.app.job(lambda: None, name="job", unique=True)
    with sync_harness.app.batch() as batch:
        for attempt in (
            lambda: batch.add(job.bind()),
            lambda: batch.add_many(job, [()]),
            lambda: sync_harness.app.batch(on_success=job.bind()),
            lambda: sync_harness.app.chain(sync_harness.recording_job.bind("a"), [job.bind()]),
        ):
            with pytest.raises(ArgumentError, match="job is unique"):
                attempt()
    assert leftovers(sync_harness.redis) == []


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda job: job(unique=Unique), "must be True or Unique"),
        (lambda job: job(unique=Unique(key="n")), "must be a function"),
        (lambda job: job(unique=Unique(until="start")), "Did you mean 'started'"),
        (lambda job: job(unique=Unique(debounce=0)), "above zero"),
        (lambda job: job(unique=Unique(debounce=5, max_wait=4)), "at least debounce"),
        (lambda job: job(unique=Unique(max_wait=4)), "Give debounce too"),
        (lambda job: job(unique=Unique(key=lambda a, b: a)), r"the job takes \(n\)"),
        (lambda job: job(unique=Unique(key=lambda n: object())).enqueue(1), "A key must be"),
        (lambda job: job(unique=Unique(debounce=1)).using(delay=5), "Leave out delay"),
    ],
)
def test_a_mistake_is_named_where_it_is_made(app, make, message):
    with pytest.raises(ArgumentError, match=message):
        make(lambda **options: app.job(lambda n: None, name="job", **options))
