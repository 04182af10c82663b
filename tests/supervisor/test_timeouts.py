import os
import time
from signal import SIGCONT, SIGSTOP

import pytest

from tests.supervisor.sample_app import write_jobs_with
from tests.support import leftovers, wait_until
from tests.support.payloads import backtrace_text, payloads_in

TIMED = """
import socket

timed = app.job(timeout=0.2, retry=0)

@timed
def spins():
    hold("never")

@timed
async def waits():
    await ahold("never")

@timed
def swallows_and_returns():
    try:
        hold("never")
    except Exception:
        pass

@timed
async def aswallows_and_returns():
    try:
        await ahold("never")
    except asyncio.CancelledError:
        pass

@timed
def reads():
    ours, theirs = socket.socketpair()
    ours.recv(1)

@timed
async def blocks_the_loop():
    time.sleep(600)

@timed
def holds_the_gil():
    hold_the_gil_forever()

@timed
def swallows():
    while True:
        try:
            hold("never")
        except Exception:
            pass

@timed
async def aswallows():
    while True:
        try:
            await ahold("never")
        except asyncio.CancelledError:
            pass

@app.job(timeout=0.2, retry=1, backoff=lambda attempt, error: 0)
def stuck_once():
    first_is_alive = os.path.exists("first") and is_alive(open("first").read())
    record("run", sidework.current().attempt, first_is_alive=first_is_alive)
    if not os.path.exists("first"):
        with open("first", "w") as file:
            file.write(str(os.getpid()))
        time.sleep(600)

@app.job(timeout=0.2, backoff=lambda attempt, error: 600, limit=sidework.Concurrency(1))
def stuck_deep():
    def descend(depth):
        descend(depth - 1) if depth else time.sleep(600)
    descend(300)

def is_alive(pid):
    import psutil
    return psutil.pid_exists(int(pid))

@app.job(timeout=1, retry=0)
def patient():
    held()

app.on("error")(lambda job, error: record("error", type(error).__name__))
"""


@pytest.fixture
def jobs(project):
    return write_jobs_with(project, TIMED)


@pytest.mark.parametrize(
    "name", ["spins", "waits", "swallows_and_returns", "aswallows_and_returns"]
)
def test_a_timeout_fails_the_job_and_frees_its_slot_in_the_same_process(project, jobs, redis, name):
    getattr(jobs, name).enqueue(), jobs.quick.enqueue()
    project.burst("-c", 1)
    [dead] = payloads_in(redis, "dead")
    assert dead["error_class"] == "sidework.JobTimeout" and "0.2 s" in dead["error_message"]
    assert "swallows" in name or f"in {name}" in backtrace_text(dead)
    assert (len(project.events("quick")), len(project.events("startup"))) == (1, 1)


@pytest.mark.parametrize(
    "name", ["reads", "blocks_the_loop", "holds_the_gil", "swallows", "aswallows"]
)
def test_a_job_that_outlives_its_timeout_costs_its_process_and_leaves_its_stack(
    project, jobs, redis, name
):
    getattr(jobs, name).enqueue(), jobs.quick.enqueue()
    project.burst("-c", 1, "-t", 100)
    [dead] = payloads_in(redis, "dead")
    assert dead["error_class"] == "sidework.JobTimeout" and f"in {name}" in backtrace_text(dead)
    assert project.values("error") == ["JobTimeout"]
    assert (len(project.events("quick")), leftovers(redis)) == (1, ["dead"])


def test_a_job_that_is_stuck_in_a_deep_stack_frees_its_limit(project, jobs, app, redis):
    app.push("jobs.stuck_deep")  # Its worker adds the limit, at the end of the payload.
    project.burst("-c", 1, "-t", 100)
    assert (redis.zcard("retry"), redis.keys("sidework:holders:*")) == (1, [])


def test_more_stuck_jobs_than_slots_do_not_stop_the_pool(project, jobs, redis):
    for _ in range(3):
        jobs.reads.enqueue()
    jobs.quick.enqueue()
    project.start("-c", 2)
    project.wait_for("quick")
    wait_until(lambda: redis.zcard("dead") == 3)
    assert {job["error_class"] for job in payloads_in(redis, "dead")} == {"sidework.JobTimeout"}


def test_neighbours_of_a_stuck_job_finish_and_its_retry_waits_for_the_process_to_end(
    project, jobs, redis
):
    jobs.held.enqueue(), jobs.stuck_once.enqueue()
    project.start()
    old = project.wait_for("quiet")[0].pid
    jobs.quick.enqueue()
    assert project.wait_for("quick")[0].pid != old
    assert project.values("run") == [1]
    project.release()
    retry = project.wait_for("run", 2)[1]
    assert (retry.value, retry.first_is_alive) == (2, False)
    assert [entry.pid for entry in project.events("began") + project.events("ended")] == [old, old]


def test_a_neighbour_that_needs_longer_than_the_shutdown_timeout_goes_back_at_no_cost(
    project, jobs, redis
):
    jobs.held.enqueue(), jobs.reads.enqueue()
    project.start("-t", 0.1)
    assert [entry.attempt for entry in project.wait_for("began", 2)] == [1, 1]
    assert [job["class"] for job in wait_until(lambda: payloads_in(redis, "dead"))] == [
        "jobs.reads"
    ]


def test_a_timeout_that_passes_while_the_worker_is_frozen_does_not_cost_the_process(
    project, jobs, redis
):
    jobs.patient.enqueue()
    pool = project.start()
    worker = project.wait_for("began")[0].pid
    os.kill(worker, SIGSTOP)
    time.sleep(3.5)
    os.kill(worker, SIGCONT)
    wait_until(lambda: redis.zcard("dead"))
    jobs.quick.enqueue()
    assert project.wait_for("quick")[0].pid == worker
    assert "stuck" not in pool.output
