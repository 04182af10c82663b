"""A job that uses up or replaces what its worker needs does not disable the worker."""

import sys

import pytest

import sidework
from tests.supervisor.sample_app import write_jobs_with
from tests.support import leftovers, wait_until
from tests.support.payloads import payloads_in

GREEDY = """
import resource, threading

@app.job
def use_up_descriptors():
    record("began")
    limits, files = resource.getrlimit(resource.RLIMIT_NOFILE), []
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, limits[1]))
    try:
        while True:
            files.append(open(os.devnull))
    except OSError:
        time.sleep(0.6)
    for file in files:
        file.close()

@app.job
def use_up_memory():
    record("began")
    import psutil
    limits, blocks = resource.getrlimit(resource.RLIMIT_AS), []
    allowed = psutil.Process().memory_info().vms + (20 << 20)
    resource.setrlimit(resource.RLIMIT_AS, (allowed, limits[1]))
    try:
        while True:
            blocks.append(bytearray(1 << 20))
    except MemoryError:
        time.sleep(0.6)
    del blocks
    resource.setrlimit(resource.RLIMIT_AS, limits)

@app.job
def change_the_process():
    record("began")
    os.chdir("/")
    os.environ.clear()
    sys.setrecursionlimit(30)
    time.sleep(0.3)

@app.job
def use_up_threads():
    threading.stack_size(1 << 46)  # No system has room for another.
    record("began")
"""


@pytest.mark.parametrize("name", ["use_up_descriptors", "use_up_memory", "change_the_process"])
def test_a_job_and_its_neighbour_run_once_through_a_shortage(project, redis, name):
    jobs = write_jobs_with(project, GREEDY + "\n@app.job\ndef neighbour():\n    time.sleep(0.3)\n")
    jobs.neighbour.enqueue(), getattr(jobs, name).enqueue()
    project.burst()
    assert (len(project.events("began")), len(project.events("startup"))) == (1, 1)
    assert (redis.get("stat:processed"), leftovers(redis)) == ("2", [])


def test_a_worker_that_loses_redis_with_no_descriptor_free_runs_its_job_once(project, redis):
    source = """
    import resource

    @app.job
    def take_every_descriptor():
        record("began")
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        print("none is free")
        while not os.path.exists("gate.open"):
            time.sleep(0.01)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    """
    write_jobs_with(project, source).take_every_descriptor.enqueue()
    pool = project.start().wait_for_log("none is free")
    redis.client_kill_filter(_type="normal")
    pool.wait_for_log("cannot be reached")
    project.release()
    wait_until(lambda: redis.get("stat:processed") == "1")
    assert pool.stop() == 0
    assert (len(project.events("began")), leftovers(redis)) == (1, [])


def test_hooks_and_exit_handlers_run_when_no_thread_can_start(project):
    write_jobs_with(project, GREEDY + "import atexit\natexit.register(record, 'exit')", load=False)
    sidework.App().push("jobs.use_up_threads")
    project.burst()
    events = [entry.event for entry in project.events()]
    assert events == ["startup", "began", "quiet", "shutdown", "exit"]


def test_an_error_in_the_watch_loop_interrupts_no_job(project, redis):
    source = """
    @app.job
    def break_the_watch():
        sidework.core.logs.enable = lambda: 1 / 0
        held()
    """
    write_jobs_with(project, source).break_the_watch.enqueue()
    pool = project.start().wait_for_log("ZeroDivisionError")
    project.release()
    project.wait_for("ended")
    assert pool.stop() == 0
    assert (len(project.events("began")), leftovers(redis)) == (1, [])


def test_a_job_that_makes_its_worker_fail_inside_ends_in_dead(project, redis):
    source = """
    @app.job(retry=0)
    def break_fetching():
        from sidework.worker.prefetch import PrefetchBuffer
        PrefetchBuffer.collect_finished = lambda *_: 1 / 0
        time.sleep(0.5)
    """
    write_jobs_with(project, source).break_fetching.enqueue()
    pool = project.start()
    [dead] = wait_until(lambda: payloads_in(redis, "dead"))
    assert dead["error_class"] == "sidework.WorkerLost"
    assert "an error inside sidework" in pool.output and "ZeroDivisionError" in pool.output
    assert "did not start" not in pool.output


PATCHES = {
    "gevent": "import gevent.monkey; gevent.monkey.patch_all()\n",
    "eventlet": "import eventlet; eventlet.monkey_patch()\n",
}


@pytest.mark.parametrize("library", PATCHES)
def test_monkey_patching_is_refused_by_name(project, library):
    source = "import sidework\napp = sidework.App()\n"
    project.write(source, prelude=PATCHES[library], load=False)
    supervised = project.start()
    embedded = project.spawn(
        sys.executable, "-c", "import jobs, sidework; sidework.Worker(jobs.app).run()"
    )
    for command in (supervised, embedded):
        assert command.wait() == 1
        assert f"A worker cannot run after {library}" in command.output


def test_a_startup_hook_cannot_make_its_worker_deaf_to_signals(project):
    source = """
    @app.on("startup")
    def reset_signals():
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    """
    write_jobs_with(project, source)
    project.start().wait_for_log("Ready").workers()[0].terminate()
    project.wait_for("shutdown")
