from sidework import Concurrency, Rate
from tests.support.manual_worker import ManualWorker


def test_a_job_that_is_requeued_does_not_use_up_a_rate(app):
    job = app.job(name="job", limit=Rate(2, per=3600))(lambda: None)
    worker = ManualWorker(app, "worker")
    job.enqueue_many([()] * 3)
    for _ in range(3):
        worker.claimed = worker.exchange(dict.fromkeys(worker.claimed, "unstarted"), want=3)
        assert len(worker.claimed) == 2
    assert worker.exchange(dict.fromkeys(worker.claimed, "succeeded"), want=3) == {}
    assert app.admin.stats().states["waiting"] == 1
    worker.close()


def test_a_copied_job_that_was_requeued_with_its_limit_leaves_no_payload_behind(app, redis):
    job = app.job(name="job", limit=Concurrency(1))(lambda: None)
    worker = ManualWorker(app, "worker")
    original = job.using(delay=3600).enqueue()
    (raw,) = redis.zrange("schedule", 0, -1)
    redis.lpush("queue:default", raw.replace(original.id, "0" * 24))  # As another client might.
    worker.claimed = worker.exchange({}, want=1)
    worker.exchange(dict.fromkeys(worker.claimed, "unstarted"), want=0)
    assert redis.hkeys("sidework:admitted") == ["0" * 24]

    original.cancel()  # With no tracked job left, the features are not told of the next claim.
    worker.claimed = worker.exchange({}, want=1)
    worker.exchange(dict.fromkeys(worker.claimed, "succeeded"), want=0)
    assert redis.keys("sidework:admitted*") + redis.keys("sidework:holders:*") == []
    worker.close()
