import os
import random
import signal
import time
from collections import Counter
from contextlib import suppress
from signal import (
    SIGHUP,
    SIGINT,
    SIGKILL,
    SIGQUIT,
    SIGSTOP,
    SIGTERM,
    SIGTSTP,
    SIGTTIN,
    SIGUSR1,
    SIGUSR2,
)

import psutil
import pytest

from tests.supervisor.sample_app import SLOW_IMPORT, write_jobs_with
from tests.support import leftovers, wait_until
from tests.support.payloads import queued_payloads
from tests.support.project import SIDEWORK
from tests.support.workers import has_exited

LIFE = ["startup", "quiet", "shutdown"]


def send(pool, number, to):
    if to == "worker":
        pool.workers()[0].send_signal(number)
    else:
        pool.signal(number, group=to == "group")


def hooks(project, pid):
    return [entry.event for entry in project.events() if entry.event in LIFE and entry.pid == pid]


@pytest.mark.parametrize(
    ("number", "to"),
    [(SIGTERM, "supervisor"), (SIGTERM, "group"), (SIGINT, "supervisor"), (SIGINT, "group")],
)
def test_stop_lets_running_jobs_finish_and_starts_no_more(project, jobs, redis, number, to):
    jobs.held.enqueue(1), jobs.aheld.enqueue(2), jobs.quick.enqueue(3)
    pool = project.start("-c", 2)
    worker = project.wait_for("began", 2)[0].pid
    send(pool, number, to)
    project.wait_for("quiet")
    project.release()
    assert pool.wait() == 0
    assert sorted(project.values("ended")) == [1, 2]
    assert [job["args"] for job in queued_payloads(redis)] == [[3]]
    assert leftovers(redis) == ["queue:default"]
    assert hooks(project, worker) == LIFE


def test_unfinished_jobs_go_back_to_the_front_unchanged_at_every_deploy(project, jobs, redis):
    jobs.held.enqueue(1), jobs.aheld.enqueue(2), jobs.quick.enqueue(3)
    before = redis.lrange("queue:default", 0, -1)
    for deploy in (1, 2, 3):
        pool = project.start("-c", 2, "-t", 0.1)
        project.wait_for("began", 2 * deploy)
        assert pool.stop() == 0
        after = redis.lrange("queue:default", 0, -1)
        assert (after[0], sorted(after)) == (before[0], sorted(before))
    project.release()
    project.burst()
    assert {entry.attempt for entry in project.events("began")} == {1}
    assert sorted(project.values("ended")) == [1, 2]


def test_a_second_ctrl_c_skips_the_wait_but_an_echo_does_not(project, jobs, redis):
    jobs.held.enqueue()
    pool = project.start("-t", 100)
    project.wait_for("began")
    pool.signal(SIGINT, group=True)
    pool.signal(SIGINT)
    project.wait_for("quiet")
    time.sleep(1.2)
    assert not project.events("shutdown")
    pool.signal(SIGINT, group=True)
    assert pool.wait() == 0
    assert len(queued_payloads(redis)) == 1


@pytest.mark.parametrize(
    ("number", "to"), [(SIGTSTP, "supervisor"), (SIGTSTP, "group"), (SIGUSR1, "worker")]
)
def test_quiet_finishes_what_runs_and_stays_up(project, jobs, redis, number, to):
    jobs.held.enqueue()
    pool = project.start()
    worker = project.wait_for("began")[0].pid
    send(pool, number, to)
    wait_until(lambda: redis.hget(pool.identities()[0], "quiet") == "true")
    jobs.quick.enqueue()
    project.release()
    wait_until(lambda: redis.get("stat:processed") == "1")
    assert [each.pid for each in pool.workers()] == [worker]
    send(pool, number, to)
    assert pool.stop() == 0
    assert len(queued_payloads(redis)) == 1
    assert hooks(project, worker) == LIFE


@pytest.mark.parametrize("to", ["supervisor", "group"])
def test_drain_finishes_what_was_queued_with_no_deadline(project, redis, to):
    jobs = write_jobs_with(project, "@app.job\ndef forever():\n    forever.enqueue()")
    jobs.held.enqueue(), jobs.forever.enqueue(), jobs.quick.enqueue("now")
    jobs.quick.using(delay=600).enqueue("later")
    pool = project.start("-c", 1, "-t", 0)
    project.wait_for("began")
    send(pool, SIGQUIT, to)
    pool.wait_for_log("Draining")
    project.release()
    assert pool.wait() == 0
    assert (len(project.events("ended")), project.values("quick")) == (1, ["now"])
    assert [job["class"] for job in queued_payloads(redis)] == ["jobs.forever"]


def test_term_cuts_a_drain_short(project, jobs, redis):
    jobs.held.enqueue()
    pool = project.start("-t", 0)
    project.wait_for("began")
    pool.signal(SIGQUIT)
    assert pool.wait_for_log("Draining").stop() == 0
    assert len(queued_payloads(redis)) == 1


def test_a_drain_outlasts_the_death_of_its_worker(project, jobs, redis):
    jobs.held.enqueue(), jobs.quick.enqueue()
    pool = project.start("-c", 1)
    worker = project.wait_for("began")[0].pid
    pool.signal(SIGQUIT)
    pool.wait_for_log("Draining")
    os.kill(worker, SIGKILL)
    project.release()
    assert pool.wait() == 0
    assert (len(project.events("ended")), len(project.events("quick")), leftovers(redis)) == (
        1,
        1,
        [],
    )


@pytest.mark.parametrize("signals", [(SIGTSTP, SIGQUIT), (SIGQUIT, SIGTSTP)])
def test_quiet_and_drain_together_finish_what_runs_and_exit(project, jobs, redis, signals):
    jobs.held.enqueue(), jobs.quick.enqueue()
    pool = project.start("-c", 1, "-t", 0)
    project.wait_for("began")
    pool.signal(signals[0])
    pool.wait_for_log("Quiet" if signals[0] == SIGTSTP else "Draining")
    pool.signal(signals[1])
    project.wait_for("quiet")
    project.release()
    assert pool.wait() == 0
    assert (len(project.events("ended")), len(queued_payloads(redis))) == (1, 1)


@pytest.mark.parametrize("number", [SIGTERM, SIGINT, SIGQUIT, SIGHUP])
def test_a_worker_that_is_signalled_alone_finishes_its_job_and_is_replaced(project, jobs, number):
    jobs.held.enqueue()
    pool = project.start()
    worker = project.wait_for("began")[0].pid
    os.kill(worker, number)
    pool.wait_for_log("Draining" if number == SIGQUIT else "Quiet")
    project.release()
    project.wait_for("startup", 2)
    wait_until(lambda: not psutil.pid_exists(worker))
    jobs.quick.enqueue()
    assert project.wait_for("quick")[0].pid != worker
    assert (len(project.events("began")), len(project.events("ended"))) == (1, 1)
    assert hooks(project, worker) == LIFE


@pytest.mark.parametrize("to", ["supervisor", "group", "worker"])
def test_ttin_logs_each_thread_and_task_with_its_job(project, jobs, to):
    handles = {"held": jobs.held.enqueue(), "aheld": jobs.aheld.enqueue()}
    pool = project.start()
    project.wait_for("began", 2)
    send(pool, SIGTTIN, to)
    for name, handle in handles.items():
        pool.wait_for_log(f"job=jobs.{name} jid={handle.id}").wait_for_log(f":in {name}: ")
    project.release()
    assert pool.stop() == 0
    assert pool.output.count("Thread MainThread") == 1


def test_ttin_works_while_a_job_holds_the_gil(project, jobs):
    handle = jobs.hog.enqueue()
    pool = project.start()
    project.wait_for("began")
    wait_until(lambda: pool.signal(SIGTTIN) or "in hold_the_gil:" in pool.output)
    pool.wait_for_log(f"runs job=jobs.hog jid={handle.id}")


def test_ttin_shows_where_an_import_hangs(project):
    write_jobs_with(project, SLOW_IMPORT)
    pool = project.start()
    project.wait_for("importing")
    pool.signal(SIGTTIN)
    pool.wait_for_log('hold("import")')


@pytest.mark.parametrize("to", ["supervisor", "group"])
def test_usr2_reopens_the_log_in_every_process(project, jobs, to):
    log = project.path / "log" / "sidework.log"
    pool = project.start("-L", "log/sidework.log").wait_ready()
    wait_until(lambda: "Ready" in log.read_text())
    log.rename(project.path / "old.log")
    send(pool, SIGUSR2, to)
    for process in (psutil.Process(pool.pid), *pool.workers()):
        wait_until(
            lambda process=process: (
                {file.path for file in process.open_files() if file.fd == 1} == {str(log)}
            )
        )
    handle = jobs.quick.enqueue()
    wait_until(lambda: handle.id in log.read_text())
    assert pool.output == ""


def test_hup_rolls_onto_new_code_and_cuts_no_job_short(project, jobs):
    jobs.held.enqueue()
    pool = project.start("-p", 2, "-t", 0).wait_for_log("Ready", 2)
    project.wait_for("began")
    old = pool.workers()
    jobs = write_jobs_with(project, "@app.job\ndef new():\n    record('new')")
    pool.signal(SIGHUP, group=True)
    project.wait_for("quiet", 2)
    life = [entry.event for entry in project.events() if entry.event in ("startup", "quiet")]
    assert life[:3] == ["startup"] * 3
    project.release()
    wait_until(lambda: not set(old) & set(pool.workers()))
    jobs.new.enqueue()
    project.wait_for("new")
    assert (len(pool.workers()), len(project.events("startup"))) == (2, 4)
    assert (len(project.events("began")), len(project.events("ended"))) == (1, 1)


@pytest.mark.parametrize("hups", [1, 2])
def test_old_workers_go_on_if_the_new_code_does_not_boot(project, jobs, hups):
    pool = project.start().wait_for_log("Ready")
    [old] = pool.workers()
    write_jobs_with(project, SLOW_IMPORT + "raise RuntimeError('bad deploy')", load=False)
    for count in range(1, hups + 1):
        pool.signal(SIGHUP)
        project.wait_for("importing", count)
    project.release("import")
    pool.wait_for_log("RuntimeError: bad deploy").wait_for_log("the old workers keep running")
    jobs.quick.enqueue()
    assert project.wait_for("quick")[0].pid == old.pid
    assert not project.events("quiet")


def test_hup_follows_a_release_symlink(project):
    for release in ("one", "two"):
        write_jobs_with(project, f"record('release', {release!r})", load=False)
        (project.path / release).mkdir()
        (project.path / "jobs.py").rename(project.path / release / "jobs.py")
    current = project.path / "current"
    current.symlink_to("one")
    pool = project.spawn(
        "sh",
        "-c",
        'cd current && exec "$0" run jobs:app',
        SIDEWORK,
        env={"PYTHONPATH": str(project.path)},
    )
    pool.wait_for_log("Ready")
    current.unlink(), current.symlink_to("two")
    pool.signal(SIGHUP)
    assert [entry.value for entry in project.wait_for("release", 2)] == ["one", "two"]


def test_hup_brings_a_quiet_pool_back_to_work(project, jobs):
    pool = project.start().wait_for_log("Ready")
    pool.signal(SIGTSTP)
    project.wait_for("quiet")
    jobs.quick.enqueue()
    pool.signal(SIGHUP)
    assert project.wait_for("quick")[0].pid == project.events("startup")[1].pid


@pytest.mark.parametrize("to", ["supervisor", "group"])
def test_term_during_the_import_is_obeyed_at_once(project, redis, to):
    write_jobs_with(project, SLOW_IMPORT).quick.enqueue()
    pool = project.start("-t", 100)
    project.wait_for("importing")
    send(pool, SIGTERM, to)
    assert pool.wait() == 0
    assert (len(queued_payloads(redis)), project.events("startup")) == (1, [])


@pytest.mark.parametrize("number", [SIGTSTP, SIGQUIT, SIGTTIN, SIGUSR2, SIGHUP])
@pytest.mark.parametrize("moment", ["supervisor loads", "app loads"])
def test_a_signal_during_boot_is_kept(project, redis, number, moment):
    write_jobs_with(project, SLOW_IMPORT).quick.enqueue()
    pool = project.start()
    wait_until(
        lambda: heeds_signals(pool) if moment == "supervisor loads" else project.events("importing")
    )
    pool.signal(number, group=True)
    project.release("import")
    if number == SIGTSTP:
        project.wait_for("quiet")
        pool.wait_ready()
    else:
        project.wait_for("quick")
    assert (pool.wait() if number == SIGQUIT else pool.stop()) == 0
    assert len(queued_payloads(redis)) == (number == SIGTSTP)


def heeds_signals(pool):
    """Whether Python has got as far as sidework's first line."""
    if psutil.LINUX:
        with open(f"/proc/{pool.pid}/status") as status:
            masks = [
                int(line.split()[1], 16) for line in status if line.startswith(("SigBlk", "SigCgt"))
            ]
        return any(mask >> (SIGTERM - 1) & 1 for mask in masks)
    return pool.workers()


def test_term_at_random_moments_under_load_loses_and_repeats_nothing(project, jobs, redis):
    chance, sent = random.Random(3), 0
    for _ in range(12):
        more = 5000 - redis.llen("queue:default")
        sent += jobs.quick.enqueue_many((number,) for number in range(sent, sent + more))
        pool = project.start("-p", 2, "--log-level", "warning")
        done = redis.get("stat:processed")
        if chance.random() < 0.5:
            wait_until(lambda done=done: redis.get("stat:processed") != done)
        else:
            wait_until(lambda pool=pool: heeds_signals(pool))
            time.sleep(chance.uniform(0, 0.5))
        pool.signal(SIGTERM, group=chance.random() < 0.5)
        assert (pool.wait(), pool.output) == (0, "")
        assert leftovers(redis) in ([], ["queue:default"])
    assert Counter(
        project.values("quick") + [job["args"][0] for job in queued_payloads(redis)]
    ) == Counter(range(sent))


@pytest.mark.parametrize("seed", [1, 2])
def test_any_run_of_signals_leaves_a_whole_pool_and_each_job_run_once(project, redis, seed):
    jobs = write_jobs_with(
        project, "@app.job\ndef brief(number):\n    time.sleep(0.02)\n    quick(number)"
    )
    jobs.brief.enqueue_many((number,) for number in range(1000))
    pool, chance = project.start("-p", 2, "-c", 3).wait_for_log("Ready", 2), random.Random(seed)
    harmless = [SIGHUP, SIGTSTP, SIGTTIN, SIGUSR2]
    for _ in range(40):
        if chance.random() < 0.5:
            pool.signal(chance.choice(harmless), group=chance.random() < 0.5)
        elif workers := pool.workers():
            with suppress(psutil.NoSuchProcess):
                chance.choice(workers).send_signal(chance.choice([*harmless, SIGTERM, SIGQUIT]))
        time.sleep(chance.expovariate(15))
    pool.signal(SIGHUP)
    project.wait_for("quick", 1000, timeout=30)
    wait_until(lambda: [redis.hget(each, "quiet") for each in pool.identities()] == ["false"] * 2)
    assert pool.stop() == 0
    assert (sorted(project.values("quick")), leftovers(redis)) == (list(range(1000)), [])
    assert " ERROR " not in pool.output
    for started in project.events("startup"):
        assert hooks(project, started.pid) == LIFE


STUBBORN = """
import threading

@app.job
def asleep():
    record("began")
    time.sleep(600)

@app.job
def deaf():
    record("began")
    while True:
        try:
            hold()
        except BaseException:
            pass

@app.job
async def blocking():
    record("began")
    time.sleep(600)

@app.job
def litter():
    threading.Thread(target=time.sleep, args=[600], daemon=False).start()
    app.on("shutdown")(lambda: time.sleep(600))
    held()
"""


@pytest.mark.parametrize("name", ["asleep", "deaf", "blocking", "litter", "hog"])
def test_exit_comes_by_the_deadline_whatever_a_job_does(project, redis, name):
    getattr(write_jobs_with(project, STUBBORN), name).enqueue()
    before = queued_payloads(redis)
    pool = project.start("-t", 0.1)
    project.wait_for("began")
    assert pool.stop(timeout=6) == 0
    assert (queued_payloads(redis), leftovers(redis)) == (before, ["queue:default"])


def test_exit_comes_by_the_deadline_with_a_frozen_worker_that_was_sent_many_orders(
    project, jobs, redis
):
    jobs.held.enqueue()
    pool = project.start("-t", 0)
    os.kill(project.wait_for("began")[0].pid, SIGSTOP)
    for _ in range(1000):
        pool.signal(SIGUSR2)
        time.sleep(0.0005)
    assert pool.stop(timeout=6) == 0
    assert len(queued_payloads(redis)) == 1


@pytest.mark.parametrize("fault", [SIGKILL, SIGSTOP], ids=["down", "paused"])
def test_exit_comes_by_the_deadline_without_redis(project, jobs, server, fault):
    jobs.held.enqueue(), jobs.held.enqueue(gate="early")
    pool = project.start("-t", 0.5)
    project.wait_for("began", 2)
    server.process.send_signal(fault)
    project.release("early")
    assert pool.stop(timeout=6) == 0
    assert "The next worker to reach it recovers" in pool.output


CHILDREN = """
import multiprocessing, subprocess

@app.job
def spawn(number):
    process = subprocess.Popen(["sleep", "600"])
    process.send_signal(number)
    record("status", process.wait())

@app.job
def fork(number):
    process = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])
    process.start()
    os.kill(process.pid, number)
    process.join()
    record("status", process.exitcode)

@app.job
def fork_and_leave(how):
    if pid := os.fork():
        record("status", os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    elif how != "return":
        raise SystemExit(3) if how == "exit" else ValueError("in the child")

@app.job
def wait_on_child():
    process = subprocess.Popen(["sleep", "600"])
    record("child", process.pid)
    process.wait()
"""


def test_what_a_job_starts_has_ordinary_signal_handling(project):
    jobs = write_jobs_with(project, CHILDREN)
    numbers = [signal.SIGTERM.value, signal.SIGHUP.value, signal.SIGUSR1.value]
    for number in numbers:
        jobs.spawn.enqueue(number), jobs.fork.enqueue(number)
    project.burst("-c", 1)
    assert project.values("status") == [-number for number in numbers for _ in range(2)]
    assert len(project.events("startup")) == 1


def test_a_forked_child_that_leaves_its_job_exits_and_does_not_pass_for_the_worker(project, redis):
    jobs = write_jobs_with(
        project, CHILDREN + "app.on('error')(lambda job, error: record('error'))"
    )
    for how in ("return", "exit", "raise"):
        jobs.fork_and_leave.enqueue(how)
    assert "ValueError: in the child" in project.burst("-c", 1).output
    assert (project.values("status"), project.events("error"), leftovers(redis)) == (
        [0, 3, 1],
        [],
        [],
    )


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_process_pool_that_jobs_share_ends_with_the_worker(project, method):
    source = """
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

    executors = []

    @app.job
    def compute(method):
        executors.append(ProcessPoolExecutor(2, multiprocessing.get_context(method)))
        record("child", executors[0].submit(os.getpid).result())
        ThreadPoolExecutor().submit(time.sleep, 600)
    """
    write_jobs_with(project, source).compute.enqueue(method)
    pool = project.start()
    child = psutil.Process(project.wait_for("child")[0].value)
    assert pool.stop() == 0
    wait_until(lambda: has_exited(child))


def test_the_subprocess_of_a_job_that_is_cut_off_ends_with_it(project, redis):
    write_jobs_with(project, CHILDREN).wait_on_child.enqueue()
    pool = project.start("-t", 0)
    child = psutil.Process(project.wait_for("child")[0].value)
    assert pool.stop() == 0
    wait_until(lambda: has_exited(child))
    assert [job.get("retry_count") for job in queued_payloads(redis)] == [None]
    assert leftovers(redis) == ["queue:default"]
