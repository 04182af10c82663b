"""Long jobs under real workers and signals."""

import signal
from itertools import pairwise

import pytest

from tests.support import wait_until

SYNC = """
@app.job(retry=0, keep_result=60)
def walk(count: int) -> int:
    job = sidework.current()
    job.step("begin", record, "begun")
    for n in job.each(range(count)):
        record("item", n)
        time.sleep(0 if os.path.exists("gate.open") else 0.01)
    return job.attempt
"""
ASYNC = (
    SYNC.replace("def ", "async def ")
    .replace("job.step", "await job.astep")
    .replace("for n in job.each", "async for n in job.aeach")
    .replace("time.sleep", "await asyncio.sleep")
)
COUNT = 3000


@pytest.fixture(params=[SYNC, ASYNC], ids=["sync", "async"])
def handle(request, project):
    return project.write(request.param).walk.enqueue(COUNT)


def wait_for_more(project, count):
    project.wait_for("item", len(project.events("item")) + count)


def test_a_job_with_no_retries_survives_three_deploys_of_changed_code(project, handle):
    for _ in range(3):
        workers = project.start("-t", "10")
        wait_for_more(project, 5)
        assert workers.stop() == 0
        assert handle.status() == "queued"
        source = (project.path / "jobs.py").read_text()
        project.write(source.replace("current()\n", "current()\n    len('edited')\n"), prelude="")
    project.release()
    project.burst()
    assert (handle.result(0), project.values("item")) == (1, list(range(COUNT)))
    assert len(project.events("begun")) == 1


def test_a_kill_repeats_under_a_second_of_work_and_progress_is_no_poison(project, handle, redis):
    workers = project.start()
    for _ in range(4):
        wait_for_more(project, 110)
        (worker,) = workers.workers()
        worker.kill()
        wait_until(lambda worker=worker: project.events("item")[-1].pid != worker.pid)
    project.release()
    assert handle.result(30) == 1
    items = project.values("item")
    setbacks = [before - after for before, after in pairwise(items) if after != before + 1]
    assert set(items) == set(range(COUNT))
    assert all(0 <= setback < 100 for setback in setbacks)  # An item takes 10 ms.
    assert len(project.events("begun")) == 1


def test_a_worker_that_was_considered_dead_cannot_overwrite_the_state(project, handle, redis):
    frozen = project.start()
    wait_until(lambda: (redis.hget(f"it-{handle.id}", "c") or "").isdigit())
    frozen.signal(signal.SIGSTOP, group=True)
    (worker,) = frozen.workers()
    worker.suspend()
    (identity,) = redis.zrange("sidework:workers", 0, -1)
    redis.zadd("sidework:workers", {identity: 0})  # Its lease has run out.
    successor = project.start()
    wait_until(lambda: project.events("item")[-1].pid != worker.pid)
    assert successor.stop() == 0
    redis.sadd("paused", "default")
    state = redis.hgetall(f"it-{handle.id}")

    project.release()
    worker.resume()
    frozen.signal(signal.SIGCONT, group=True)
    wait_until(lambda: redis.zscore("sidework:workers", identity))
    assert frozen.stop() == 0
    assert (redis.hgetall(f"it-{handle.id}"), handle.status(), redis.llen("queue:default")) == (
        state,
        "queued",
        1,
    )


def test_a_cancelled_job_does_not_come_back_when_its_worker_dies(project, redis):
    jobs = project.write("""
        @app.job(keep_result=60)
        def stuck():
            sidework.current().step("begin", int)
            record("started")
            hold()
    """)
    handle, workers = jobs.stuck.enqueue(), project.start()
    project.wait_for("started")
    assert handle.cancel() == "stopping"
    workers.workers()[0].kill()
    wait_until(lambda: handle.status() == "cancelled")
    assert (len(project.events("started")), redis.keys("it-*")) == (1, [])
