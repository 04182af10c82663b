"""An expired job holds and uses nothing."""

import pytest

from sidework import Concurrency, JobFailed, Rate, Unique
from tests.support import wait_until
from tests.support.manual_worker import ManualWorker

SOON = 0.25


def clock(redis):
    seconds, microseconds = redis.time()
    return seconds + microseconds / 1e6


def outlast(redis, seconds=SOON):
    deadline = clock(redis) + seconds
    wait_until(lambda: clock(redis) > deadline)


@pytest.fixture
def make_worker(app):
    """Makes a worker, once the jobs are defined."""
    made = []
    yield lambda: made.append(ManualWorker(app, "manual")) or made[0]
    made[0].close()


def test_expired_jobs_use_no_rate(harness):
    @harness.job(limit=Rate(2, per=300))
    async def job(value: str):
        harness.seen.append(value)

    job.using(expires=1e-6).enqueue_many([("stale",)] * 5)
    job.enqueue_many([("fresh",)] * 3)
    harness.run_burst()
    assert (harness.seen, harness.count_jobs("waiting")) == (["fresh"] * 2, 1)


def test_a_job_that_expires_between_its_claim_and_its_start_refunds_its_rate(app, make_worker):
    job = app.job(lambda: None, name="job", limit=Rate(1, per=300))
    worker = make_worker()
    job.using(expires=60).enqueue(), job.enqueue()
    worker.claimed = worker.exchange({}, 1)
    assert worker.exchange({}, 1) == {}
    assert len(worker.exchange(dict.fromkeys(worker.claimed, "expired"), 1)) == 1


@pytest.mark.parametrize("place", ["queued", "scheduled", "retrying", "waiting"])
def test_an_expired_job_does_not_hold_its_unique_key(app, redis, make_worker, place):
    job = app.job(lambda n: None, name="job", unique=True, limit=Concurrency(1), keep_result=60)
    worker = make_worker()
    if place == "waiting":
        job.enqueue(0)
    first = job.using(expires=SOON).enqueue(1)
    if place != "queued":
        worker.claimed = worker.exchange({}, 2)
    if place in ("scheduled", "retrying"):
        worker.exchange(dict.fromkeys(worker.claimed, place), 0)
    outlast(redis)
    second = job.enqueue(1)
    assert (second.duplicate, first.status(), redis.hlen("sidework:waiting")) == (
        False,
        "expired",
        0,
    )
    assert job.enqueue(1).id == second.id


def test_the_payload_that_an_expired_job_leaves_frees_no_key_and_does_not_run(sync_harness):
    @sync_harness.job(unique=True)
    async def job():
        await sync_harness.record_and_block(str(len(sync_harness.seen)))

    job.using(expires=1e-6).enqueue()
    second = job.enqueue()
    sync_harness.start_worker()
    sync_harness.wait_until_seen("0")
    sync_harness.wait_for_counts(queued=0, running=1)
    assert job.enqueue().id == second.id
    sync_harness.release()
    sync_harness.finish_and_check_keys()
    assert sync_harness.seen == ["0"]


@pytest.mark.parametrize("saved", [False, True])
def test_a_job_that_runs_or_has_saved_progress_keeps_its_key(app, redis, make_worker, saved):
    job = app.job(lambda: None, name="job", unique=True)
    worker = make_worker()
    first = job.using(expires=1).enqueue()
    worker.claimed = worker.exchange({}, 1)
    for state in ("running", "queued") if saved else ():
        worker.exchange(dict.fromkeys(worker.claimed, state), 0)
    outlast(redis, 1)
    worker.promote()
    assert job.enqueue().id == first.id


def test_a_job_that_a_worker_of_the_last_release_may_be_running_keeps_its_key(
    app, redis, make_worker
):
    job = app.job(lambda: None, name="job", unique=True)
    worker = make_worker()
    assert redis.hdel("sidework:worker:manual", "version") == 1
    first = job.using(expires=1e-6).enqueue()
    worker.promote()
    assert job.enqueue().id == first.id


def test_a_debounced_job_has_the_deadline_of_its_last_call(app, redis):
    job = app.job(lambda: None, name="job", unique=Unique(debounce=60))
    first = job.using(expires=1).enqueue()
    assert job.enqueue().id == first.id
    outlast(redis, 1)
    assert job.enqueue().id == first.id


def test_jobs_leave_a_limits_wait_list_as_they_expire(sync_harness):
    @sync_harness.job(limit=[Concurrency(1), Rate(100, per=1)])
    async def job(value: str):
        await sync_harness.record_and_block(value)

    sync_harness.start_worker()
    job.enqueue("first")
    sync_harness.wait_until_seen("first")
    job.using(expires=1).enqueue_many([("stale",)] * 50)
    job.enqueue("last")
    sync_harness.wait_for_counts(queued=0, waiting=1)
    sync_harness.release()
    sync_harness.finish_and_check_keys()
    assert sync_harness.seen == ["first", "last"]


def test_a_batch_and_a_chain_do_not_wait_for_an_expired_job_that_no_worker_takes(sync_harness):
    stale = sync_harness.recording_job.using(queue="elsewhere", expires=SOON).bind("stale")
    batch, chain = (
        sync_harness.make_batch(stale),
        sync_harness.app.chain(stale, sync_harness.recording_job.bind("next")).enqueue(),
    )
    sync_harness.start_worker(queues=["default"])
    sync_harness.wait_until_seen("complete")
    wait_until(lambda: chain.status().state == "failed")
    sync_harness.start_worker(queues=["elsewhere"])
    sync_harness.wait_for_counts(queued=0)
    sync_harness.finish_and_check_keys()
    assert (sync_harness.seen, batch.status().dropped, batch.status().pending) == (
        ["complete"],
        1,
        0,
    )


def test_a_wait_for_a_result_ends_when_the_job_expires_even_with_no_worker(harness):
    handle = harness.recording_job.using(expires=SOON, keep_result=60).enqueue("stale")
    with pytest.raises(JobFailed, match="expired"):
        harness.call(handle, "result")
