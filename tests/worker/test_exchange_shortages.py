"""The thread that talks to Redis goes on while jobs use up descriptors, threads or memory."""

import errno
import threading

import pytest

from sidework import Worker
from sidework.core import threads
from sidework.storage.recovery import release
from sidework.storage.session import WorkerSession
from sidework.worker.metrics import Metrics
from tests.support import leftovers, wait_until
from tests.support.manual_worker import ManualWorker
from tests.support.payloads import payloads_in, raw_payload
from tests.support.workers import Gate, count_claimed


def test_a_worker_with_no_descriptor_to_spare_keeps_its_connection(app, redis, monkeypatch):
    def refuse(session):
        raise OSError(errno.EMFILE, "Too many open files")

    ran = []
    job = app.job(lambda number: ran.append(number), name="job")
    with Worker(app):
        wait_until(lambda: redis.info("clients")["blocked_clients"])
        with monkeypatch.context() as short:
            short.setattr(WorkerSession, "new_connection", refuse)
            (waiting,) = [client for client in redis.client_list() if "b" in client["flags"]]
            redis.client_kill_filter(_id=waiting["id"])
            job.enqueue(1)
            wait_until(lambda: redis.get("stat:processed") == "1")
        wait_until(lambda: redis.info("clients")["blocked_clients"])
    assert ran == [1]


def test_a_worker_that_can_start_no_thread_reconnects(app, redis, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    with Gate() as gate, Worker(app):
        started = threading.Event()
        app.job(lambda: (started.set(), gate.wait()), name="job").enqueue()
        assert started.wait(10)
        with monkeypatch.context() as short:
            short.setattr(threading.Thread, "start", refuse)
            redis.client_kill_filter(_type="normal", skipme=True)
            gate.set()
            wait_until(lambda: redis.get("stat:processed") == "1")


@pytest.mark.parametrize("error", [MemoryError, RecursionError])
@pytest.mark.parametrize(
    "step",
    [(Metrics, "record"), (WorkerSession, "claimed_jobs"), (WorkerSession, "exchange_command")],
    ids=lambda step: step[1],
)
def test_an_error_of_the_workers_own_repeats_no_job(app, redis, monkeypatch, error, step):
    ran, usual, errors = [], getattr(*step), [error, error]

    def failing(*args):
        if ran and errors:
            raise errors.pop()
        return usual(*args)

    monkeypatch.setattr(*step, failing)
    app.job(lambda number: ran.append(number), name="job").enqueue_many(
        (number,) for number in range(20)
    )
    Worker(app, concurrency=2, burst=True).run()
    assert (errors, sorted(ran), leftovers(redis)) == ([], list(range(20)), [])


def test_a_job_that_no_worker_lives_to_read_ends_in_dead(app, redis):
    redis.lpush("queue:default", raw_payload("job", 1))
    store, deaths = app.producer.store, 0
    while not redis.exists("dead"):
        worker = ManualWorker(
            app, f"worker-{deaths}", isolated=bool(redis.exists("sidework:suspects:default"))
        )
        assert worker.exchange({}, want=1) and deaths < 10
        worker.close()
        store.run(release(store.keys, worker.name, {}, blame_rest=True))
        deaths += 1
    (job,) = payloads_in(redis, "dead")
    assert (job["args"], job["error_class"], "verdict" in job) == (
        [1],
        "sidework.WorkerLost",
        False,
    )


@pytest.mark.parametrize("spare", [20, 120])
def test_jobs_that_do_not_fit_in_memory_run_or_end_in_dead(project, redis, spare):
    project.write(
        f"""
        import psutil, resource

        @app.on("startup")
        def limit_memory():
            most = psutil.Process().memory_info().vms + ({spare} << 20) + THREADS
            resource.setrlimit(resource.RLIMIT_AS, (most, most))

        @app.job(name="job", retry=0)
        def job(number, text):
            record("ran", number)
    """.replace("THREADS", "(30 << 20)" if spare < 100 else "0")
    )
    count = 10 if spare > 100 else 1
    redis.lpush(
        "queue:default",
        *(raw_payload("job", n, "x" * 15_000_000, jid=f"{n:024}") for n in range(count)),
    )
    command = project.start()
    wait_until(
        lambda: (
            int(redis.zcard("dead")) + len(project.values("ran")) >= count
            and not count_claimed(redis)
        ),
        timeout=90,
    )
    assert command.stop() == 0


def test_a_thread_that_has_a_stack_but_no_memory_does_not_hang_its_worker(project, redis):
    jobs = project.write("""
        import psutil, resource, threading

        @app.job
        def use_up_memory():
            thread = threading.Thread()  # The C library keeps its stack for the next thread.
            thread.start()
            thread.join()
            time.sleep(0.05)
            record("about to")
            before = resource.getrlimit(resource.RLIMIT_AS)
            size = psutil.Process().memory_info().vms
            resource.setrlimit(resource.RLIMIT_AS, (size, before[1]))
            time.sleep(0.5)
            resource.setrlimit(resource.RLIMIT_AS, before)

        @app.job
        def plain():
            pass
    """)
    jobs.use_up_memory.enqueue()
    command = project.start()
    project.wait_for("about to")
    jobs.plain.using(delay=0.1).enqueue_many([()] * 5)
    wait_until(lambda: redis.get("stat:processed") == "6")
    assert command.stop() == 0


def test_starting_a_thread_that_dies_at_once_raises(monkeypatch):
    monkeypatch.setattr(threads, "_START_SECONDS", 0.01)
    ran, may_begin = [], threading.Event()

    class Late(threads.WorkerThread):
        def _bootstrap(self):
            may_begin.wait()
            super()._bootstrap()

    thread = Late("late", ran.append, True)
    with pytest.raises(RuntimeError, match="can't start new thread"):
        thread.start()
    may_begin.set()
    wait_until(lambda: thread.ident and not thread.is_alive())
    assert not ran
