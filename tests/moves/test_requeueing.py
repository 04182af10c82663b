from sidework import Rate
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
