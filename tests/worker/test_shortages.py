"""A job cannot disable its worker's slots, threads or event loop."""

import asyncio
import functools
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import sidework
from sidework.core.threads import ThreadPool, WorkerThread
from sidework.worker import executor, failure_hooks, pool
from tests.support import wait_until
from tests.support.payloads import payloads_in
from tests.support.workers import Gate, count_claimed, define_job, run_burst


def fail():
    raise ValueError("no luck")


def test_jobs_that_hang_in_to_thread_stop_neither_hooks_nor_later_jobs(app, redis):
    hooked, ran = [], []
    app.on("error")(lambda job, error: hooked.append(job.id))

    @app.job(timeout=0.3, retry=0)
    async def hang():
        await asyncio.to_thread(gate.wait)

    @app.job
    async def later():
        await asyncio.to_thread(ran.append, 1)

    with Gate() as gate, sidework.Worker(app, concurrency=45):
        hang.enqueue_many([()] * 45)
        wait_until(lambda: redis.zcard("dead") == 45)
        later.enqueue()
        wait_until(lambda: ran)
    assert len(set(hooked)) == 45


def test_a_pool_keeps_to_its_limit_apart_from_cancelled_calls():
    pool, started = ThreadPool("test", 2), []
    with Gate() as gate:
        calls = [pool.submit(lambda n=n: (started.append(n), gate.wait())) for n in range(5)]
        wait_until(lambda: len(started) == 2)
        calls[0].cancel()
        wait_until(lambda: len(started) == 3)
        assert [call.running() for call in calls] == [True, True, True, False, False]
    assert [call.result(10) for call in calls] == [(None, True)] * 5
    pool.shutdown()


def test_full_capacity_returns_after_a_shortage_of_threads(app, redis, monkeypatch, caplog):
    running = []

    def refuse(thread):
        raise RuntimeError("can't start new thread")

    job = app.job(lambda: (running.append(1), gate.wait()), name="job")
    with sidework.Worker(app, concurrency=4), Gate() as gate:
        with monkeypatch.context() as patch:
            patch.setattr(WorkerThread, "start", refuse)
            job.enqueue_many([()] * 4)
            wait_until(lambda: running and "No thread" in caplog.text)
            assert len(running) == 1
            redis.config_resetstat()  # A job that is requeued is pushed on its queue.
            wait_until(lambda: "cmdstat_rpush" in redis.info("commandstats"))
        wait_until(lambda: len(running) == 4)
    assert redis.get("stat:processed") == "4" and not redis.exists("retry", "dead")


def broken(*args, **kwargs):
    raise SystemExit


async def stop_loop(loop):
    loop.stop()


async def close_loop(loop):
    loop.stop()
    loop.close()


async def cancel_all(loop):
    for task in asyncio.all_tasks():
        task.cancel()
    await asyncio.sleep(0)


async def replace_factory(loop):
    loop.set_task_factory(broken)


async def replace_handler(loop):
    loop.set_exception_handler(broken)
    loop.call_soon(fail)
    await asyncio.sleep(0)


async def replace_executor(loop):
    with ThreadPoolExecutor(1) as pool:
        loop.set_default_executor(pool)


async def end_executor(loop):
    await loop.shutdown_default_executor()


async def lower_recursion_limit(loop):
    sys.setrecursionlimit(20)


async def run_out_of_memory(loop):
    raise MemoryError


@pytest.mark.parametrize(
    "harm",
    [
        stop_loop,
        close_loop,
        cancel_all,
        replace_factory,
        replace_handler,
        replace_executor,
        end_executor,
        lower_recursion_limit,
        run_out_of_memory,
    ],
)
def test_the_next_job_finds_the_loop_as_it_was(app, redis, harm):
    seen, limit = [], sys.getrecursionlimit()

    @app.job(retry=0)
    async def first():
        await harm(asyncio.get_running_loop())

    @app.job(retry=0)
    async def second():
        await asyncio.create_task(asyncio.to_thread(int))
        seen.append((asyncio.get_running_loop().get_exception_handler(), sys.getrecursionlimit()))

    first.enqueue()
    second.enqueue()
    run_burst(app, concurrency=1)
    sys.setrecursionlimit(limit)
    assert seen == [(None, 1000 if harm is lower_recursion_limit else limit)]
    assert redis.get("stat:processed") == "2"


def test_a_job_that_cancels_all_tasks_cancels_only_its_own(app, redis):
    events, cancelled = [], []
    app.on("startup")(lambda: events.extend([asyncio.Event(), asyncio.Event()]))

    @app.job
    async def neighbour():
        async with asyncio.TaskGroup() as group:
            group.create_task(events[1].wait())
            events[0].set()

    @app.job
    async def clean_up():
        await events[0].wait()
        own = asyncio.create_task(asyncio.sleep(3600))
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        cancelled.append(others == {own})
        events[1].set()

    neighbour.enqueue(), clean_up.enqueue()
    run_burst(app, concurrency=2)
    assert cancelled == [True] and not redis.exists("retry", "dead")


@pytest.mark.parametrize("hook_mode", ["sync", "async"])
def test_a_hook_that_hangs_costs_no_slot(app, redis, monkeypatch, caplog, mode, hook_mode):
    monkeypatch.setattr(failure_hooks, "HOOK_SECONDS", 0.1)
    called = []

    async def hang(job, error):
        await asyncio.sleep(3600)

    app.on("error")(hang if hook_mode == "async" else lambda job, error: gate.wait())
    app.on("dead")(lambda job, error: called.append(job.id))
    define_job(app, mode, fail, retry=0).enqueue_many([(), ()])
    with Gate() as gate:
        run_burst(app, concurrency=1)
    assert redis.zcard("dead") == len(set(called)) == len(called) == 2
    assert "goes on without it" in caplog.text


@pytest.mark.parametrize(("module", "name"), [(executor, "_fail"), (pool, "parse")])
def test_an_internal_error_sends_the_job_to_dead_whole(app, redis, monkeypatch, mode, module, name):
    def out_of_memory(*args):
        raise MemoryError

    define_job(app, mode, fail).enqueue_many([()] * 3)
    stored = redis.lrange("queue:default", 0, -1)
    monkeypatch.setattr(module, name, out_of_memory)
    run_burst(app, concurrency=1)
    assert {each["jid"] for each in payloads_in(redis, "dead")} == {
        json.loads(r)["jid"] for r in stored
    }
    assert not count_claimed(redis)


def test_a_timeout_cancels_an_async_def_under_a_sync_decorator(app, redis):
    unwound = threading.Event()

    async def body():
        try:
            await asyncio.sleep(3600)
        finally:
            unwound.set()

    app.job(functools.wraps(body)(lambda: body()), name="job", timeout=0.1, retry=0).enqueue()
    run_burst(app)
    assert (
        unwound.is_set() and payloads_in(redis, "dead")[0]["error_class"] == "sidework.JobTimeout"
    )


def test_timeouts_hooks_and_unknown_jobs_need_no_free_descriptor(project, redis):
    source = """
    import resource
    files = []

    @app.job
    def use_up():
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        try:
            while True:
                files.append(open(os.devnull))
        except OSError:
            pass

    @app.job(timeout=0.1, retry=0)
    def spin():
        while True:
            time.sleep(0.01)

    @app.on("dead")
    async def free(job, error):
        while files:
            files.pop().close()
        record("dead", type(error).__name__)
    """
    project.write(source, load=False)
    for name in ("use_up", "spinn", "spin"):
        sidework.App().push(f"jobs.{name}")
    project.burst("-c", "1")
    assert project.values("dead") == ["JobTimeout"]
    assert "Did you mean 'jobs.spin'" in payloads_in(redis, "retry")[0]["error_message"]


def test_a_supervised_worker_outlives_a_real_shortage_of_threads(project, redis):
    source = """
    import threading

    @app.job
    def take_threads():
        threading.stack_size(2**60)  # No system has the address space for such a stack.
        record("taken")
        hold("shortage")
        threading.stack_size(0)

    @app.job
    def wait():
        record("started")
        hold()
    """
    jobs = project.write(source)
    jobs.take_threads.enqueue()
    worker = project.start("-c", "4")
    project.wait_for("taken")
    jobs.wait.enqueue_many([()] * 4)
    worker.wait_for_log("No thread")
    project.release("shortage")
    project.wait_for("started", 4)
    project.release()
    assert worker.stop() == 0
    assert len({event.pid for event in project.events()}) == 1
    assert redis.get("stat:processed") == "5"
