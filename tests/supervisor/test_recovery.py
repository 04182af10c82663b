import os
import sys
import time
from contextlib import suppress
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTSTP

import psutil
import pytest

from tests.supervisor.sample_app import write_jobs_with
from tests.support import leftovers, wait_until
from tests.support.payloads import payloads_in, queued_payloads
from tests.support.workers import age_heartbeat, end_grace_period, has_exited


@pytest.mark.parametrize("processes", [1, 2])
def test_the_jobs_of_a_killed_worker_start_again_within_2_seconds(project, jobs, redis, processes):
    pool = project.start("-p", processes).wait_for_log("Ready", processes)
    handle = jobs.held.enqueue()
    worker, killed = project.wait_for("began")[0].pid, time.time()
    os.kill(worker, SIGKILL)
    again = project.wait_for("began", 2)[1]
    assert again.time - killed < 2 and again.attempt == 1
    pool.wait_for_log(f"Worker {worker} was killed by SIGKILL")
    pool.wait_for_log(f"It was running: job=jobs.held jid={handle.id}")
    project.release()
    assert pool.stop() == 0
    assert (len(project.events("ended")), leftovers(redis)) == (1, [])


@pytest.mark.parametrize("rescuer", ["was up", "starts afterwards"])
def test_the_jobs_of_a_killed_pool_start_again_within_10_seconds(project, jobs, rescuer):
    handle = jobs.held.enqueue()
    doomed = project.start()
    project.wait_for("began")
    pool = project.start().wait_ready() if rescuer == "was up" else None
    doomed.kill()
    killed = time.time()
    pool = pool or project.start()
    assert project.wait_for("began", 2)[1].time - killed < 10
    pool.wait_for_log(f"job=jobs.held jid={handle.id}")


def test_burst_waits_for_the_jobs_of_a_pool_that_has_just_died(project, jobs, redis):
    jobs.held.enqueue()
    doomed = project.start()
    project.wait_for("began")
    doomed.kill()
    project.release()
    project.burst()
    assert (len(project.events("ended")), leftovers(redis)) == (1, [])


def test_a_frozen_host_is_recovered_and_fenced_within_45_seconds_and_busy_workers_never_are(
    project, redis
):
    """The one test that waits for a whole lease."""
    source = """
    @app.job(queue="frozen")
    def fails_when_thawed():
        first = not os.path.exists("ran")
        open("ran", "w").close()
        record("contested")
        hold("thawed" if first else "gate")
        if first:
            raise RuntimeError("too late")

    @app.job(queue="blocked")
    async def blocks_the_loop():
        held()
    """
    jobs = write_jobs_with(project, source)
    jobs.hog.using(queue="hog").enqueue(), jobs.blocks_the_loop.enqueue()
    project.start("-q", "hog"), project.start("-q", "blocked")
    project.wait_for("began", 2)
    jobs.fails_when_thawed.enqueue()
    frozen = project.start("-q", "frozen")
    project.wait_for("contested")
    rescuer = project.start("-q", "frozen", "-q", "hog", "-q", "blocked").wait_ready()
    frozen.signal(SIGSTOP, group=True)
    stopped = time.time()

    assert 20 < project.wait_for("contested", 2, timeout=50)[1].time - stopped < 45
    project.release("thawed")
    frozen.signal(SIGCONT, group=True)
    assert frozen.stop() == 0
    assert len(project.events("began")) == 2
    assert (redis.zcard("retry"), queued_payloads(redis, "frozen")) == (0, [])
    project.release()
    assert rescuer.stop() == 0
    assert len(project.events("contested")) == 2


def test_a_worker_that_holds_the_gil_and_has_lost_its_connections_is_not_considered_dead(
    project, jobs, redis
):
    jobs.hog.enqueue()
    busy = project.start()
    project.wait_for("began")
    [identity] = busy.identities()
    time.sleep(0.1)  # For the job to take the GIL.
    redis.client_kill_filter(_type="pubsub"), redis.client_kill_filter(_type="normal", skipme=True)
    redis.script_flush()
    end_grace_period(redis, project.start())
    first_beat = redis.zscore("sidework:workers", identity)
    wait_until(lambda: redis.zscore("sidework:workers", identity) > first_beat + 6)
    assert len(project.events("began")) == 1


@pytest.mark.server("--appendonly", "yes", "--appendfsync", "always")
def test_a_worker_that_dies_while_redis_is_away_is_released_when_it_is_back(project, jobs, server):
    jobs.held.enqueue()
    pool = project.start()
    worker = project.wait_for("began")[0].pid
    server.stop()
    os.kill(worker, SIGKILL)
    pool.wait_for_log("Trying again until it answers").wait_for_log("was killed")
    server.start()
    project.wait_for("began", 2, timeout=5)


@pytest.mark.server("--appendonly", "yes", "--appendfsync", "always")
def test_no_worker_is_considered_dead_because_redis_was_silent(project, jobs, server, redis):
    jobs.held.enqueue()
    slow = project.start()
    project.wait_for("began")
    [identity], survivor = slow.identities(), project.start().wait_ready()
    slow.signal(SIGSTOP, group=True)
    survivor.signal(SIGSTOP, group=True)
    age_heartbeat(redis, identity, 60)
    server.stop(), server.start()
    redis.connection_pool.disconnect()
    survivor.signal(SIGCONT, group=True)
    survivor.wait_for_log("Redis is back")
    back = redis.time()[0]
    wait_until(lambda: redis.zrange("sidework:workers", -1, -1, withscores=True)[0][1] > back + 5)
    slow.signal(SIGCONT, group=True)
    slow.wait_for_log("Redis is back")
    assert len(project.events("began")) == 1


def test_wrong_clocks_cause_no_false_recovery_and_no_early_or_late_run(project, redis):
    source = """
    real_time = time.time
    if skew := float(os.environ.get("SKEW", 0)):
        time.time = lambda: real_time() + skew
        time.time_ns = lambda: int(time.time() * 1e9)

    @app.job
    def stamp():
        record("stamp", real_time())

    @app.job(limit=sidework.Rate(1, per=1))
    def limited():
        record("limited", real_time())

    @app.job
    def beat():
        record("beat", real_time())

    app.periodic(beat.bind(), 1)
    """
    jobs, start = write_jobs_with(project, source), time.time()
    jobs.held.enqueue()
    project.start(env={"SKEW": "-600"})
    project.wait_for("began")
    end_grace_period(redis, project.start(env={"SKEW": "600"}))
    jobs.limited.enqueue_many([()] * 3)
    enqueue = (
        "import jobs; jobs.record('sent', jobs.real_time()); jobs.stamp.using(delay=2).enqueue()"
    )
    project.spawn(sys.executable, "-c", enqueue, env={"SKEW": "-600"})
    assert 2 <= project.wait_for("stamp")[0].value - project.values("sent")[0] < 5
    limited = [entry.value for entry in project.wait_for("limited", 3)]
    assert 1.5 < limited[2] - limited[0] < 5
    assert len(project.wait_for("beat", 2)) <= time.time() - start + 1
    assert len(project.events("began")) == 1


POISON = """
@app.job
def poison(neighbours=0):
    while len(os.listdir("busy")) < neighbours and not isolated():
        time.sleep(0.01)
    record("poison")
    for name in os.listdir("busy"):
        os.unlink(f"busy/{name}")
    if os.environ.get("WHOLE_POOL"):
        os.killpg(0, signal.SIGKILL)
    os.kill(os.getpid(), signal.SIGKILL)

@app.job(retry=0)
def bystander(number):
    open(f"busy/{number}", "w").close()
    while not isolated():
        time.sleep(0.01)
    record("bystander", number)

def isolated():
    with open("events.jsonl") as events:
        return events.read().count('"poison"') >= 3

poison.on_dead(lambda job, error: record("on_dead", type(error).__name__))
app.on("dead")(lambda job, error: record("dead", job.name))
os.makedirs(os.path.join(os.path.dirname(__file__), "busy"), exist_ok=True)
"""


def enqueue_poison(project, neighbours=5):
    jobs = write_jobs_with(project, POISON)
    for number in range(neighbours):
        jobs.bystander.enqueue(number)
    jobs.poison.enqueue(neighbours)


def assert_only_the_poison_died(project, redis, neighbours=5):
    [dead] = payloads_in(redis, "dead")
    assert (dead["class"], dead["error_class"]) == ("jobs.poison", "sidework.WorkerLost")
    assert len(project.events("poison")) == 4
    assert (project.values("on_dead"), project.values("dead")) == (["WorkerLost"], ["jobs.poison"])
    assert set(project.values("bystander")) == set(range(neighbours))
    assert leftovers(redis) == ["dead"]


def test_a_poison_job_is_isolated_and_its_neighbours_finish(project, redis):
    enqueue_poison(project)
    pool = project.start()
    wait_until(lambda: redis.zcard("dead") and len(set(project.values("bystander"))) == 5)
    wait_until(lambda: len(pool.workers()) == 1)
    assert pool.stop() == 0
    assert_only_the_poison_died(project, redis)


@pytest.mark.parametrize(("processes", "neighbours"), [(1, 5), (1, 0), (2, 0)])
def test_burst_sees_a_poison_job_through_to_dead(project, redis, processes, neighbours):
    enqueue_poison(project, neighbours)
    project.burst("-p", processes)
    assert_only_the_poison_died(project, redis, neighbours)


@pytest.mark.parametrize("worker", ["pool", "embedded"])
def test_deaths_that_no_supervisor_saw_count_too(project, redis, worker):
    def start():
        if worker == "pool":
            return project.start("--burst", env={"WHOLE_POOL": "1"})
        return project.spawn(
            sys.executable,
            "-c",
            "import jobs, sidework; sidework.Worker(jobs.app, burst=True).run()",
        )

    enqueue_poison(project)
    survivor = project.start("-q", "other")
    end_grace_period(redis, survivor)
    for _ in range(4):
        assert start().wait() == -SIGKILL
        for identity in set(redis.zrange("sidework:workers", 0, -1)) - set(survivor.identities()):
            age_heartbeat(redis, identity, 6)
        wait_until(lambda: redis.zcard("sidework:workers") == 1)
    assert (start().wait(), survivor.stop()) == (0, 0)
    assert_only_the_poison_died(project, redis)


@pytest.mark.parametrize("victim", ["worker", "pool"])
def test_a_death_while_stopping_counts_against_no_job(project, jobs, redis, victim):
    jobs.held.enqueue()
    before = queued_payloads(redis)
    pool = project.start()
    worker = project.wait_for("began")[0].pid
    [identity] = pool.identities()
    pool.signal(SIGTSTP)
    wait_until(lambda: redis.hget(identity, "quiet") == "true")
    if victim == "worker":
        os.kill(worker, SIGKILL)
    else:
        pool.kill()
        age_heartbeat(redis, identity, 6)
        end_grace_period(redis, project.start("-q", "other"))
    assert wait_until(lambda: queued_payloads(redis)) == before


OFFSPRING = """
import multiprocessing, subprocess

@app.job
def parent(name):
    if os.path.exists(name):
        return record("again")
    open(name, "w").close()
    fork = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])
    fork.start()
    bare = subprocess.Popen(["/bin/sleep", "600"], env={})
    orphan = subprocess.check_output("sleep 600 > /dev/null & echo $!", shell=True)
    daemon = subprocess.Popen(["sleep", "600"], start_new_session=True)
    record("started", [fork.pid, bare.pid, int(orphan), daemon.pid])
    hold()
"""


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux can tell whose an orphan was")
def test_the_subprocesses_of_a_killed_worker_end_with_it_and_no_others_do(project):
    write_jobs_with(project, OFFSPRING).parent.enqueue_many([("first",), ("second",)])
    project.start("-p", 2, "-c", 1)
    victim, neighbour = project.wait_for("started", 2)
    *doomed, daemon = map(psutil.Process, victim.value)
    spared = [daemon, *map(psutil.Process, neighbour.value)]
    try:
        os.kill(victim.pid, SIGKILL)
        project.wait_for("again")
        wait_until(lambda: all(map(has_exited, doomed)))
        assert not any(map(has_exited, spared))
    finally:
        for process in doomed + spared:
            with suppress(psutil.NoSuchProcess):
                process.kill()


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux signals a parent's death")
def test_without_its_supervisor_a_worker_that_holds_the_gil_ends_within_its_lease_and_others_finish(
    project,
):
    source = """
    @app.job
    def hog_later():
        record("began", "hog_later")
        while not sidework.current().stopping:
            time.sleep(0.01)
        hold_the_gil_forever()
    """
    jobs = write_jobs_with(project, source)
    names = ["hog", "hog_later", "held"]
    pools = [project.start("-q", name, "-t", 60) for name in names]
    for name in names:
        getattr(jobs, name).using(queue=name).enqueue()
    workers = {
        entry.value or "held": psutil.Process(entry.pid) for entry in project.wait_for("began", 3)
    }
    for pool in pools:
        pool.signal(SIGKILL)
    wait_until(lambda: has_exited(workers["hog"]) and has_exited(workers["hog_later"]), timeout=25)
    time.sleep(1)  # Were the third to end in the same way, it would have by now.
    project.release()
    wait_until(lambda: has_exited(workers["held"]))
    assert len(project.events("ended")) == 1
