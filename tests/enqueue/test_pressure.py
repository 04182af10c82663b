"""Enqueueing through interrupts, crowds of threads, shortages and very large outbox rows."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from sidework import App, Unavailable
from sidework.storage import outbox
from sidework.storage.client.connection import MAX_IDLE
from sidework.storage.enqueue import CHUNK_BYTES, CHUNK_JOBS, TIED_CHUNK_JOBS
from tests.support import wait_until
from tests.support.payloads import queued_args


def run(project, source):
    project.write(source, load=False)
    assert project.spawn(sys.executable, "jobs.py").wait() == 0


def test_interrupts_at_any_point_crash_nothing_and_lose_or_double_no_job(project, redis, tmp_path):
    source = f"""
        import json, random, signal

        def interrupt(*_):
            global armed
            if armed:
                armed = False
                raise KeyboardInterrupt

        signal.signal(signal.SIGALRM, interrupt)
        app.push("job", [0])
        accepted, number, armed = [0], 0, False
        for _ in range(1500):
            try:
                armed = True
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 1e-3))
                while armed:
                    app.push("job", [number := number + 1])
                    accepted.append(number)
            except KeyboardInterrupt:
                pass
        assert app.admin.stats().processes == 0
        with open({str(tmp_path / "accepted")!r}, "w") as file:
            json.dump(accepted, file)
        """
    run(project, source)
    stored = [number for (number,) in queued_args(redis)]
    assert len(stored) == len(set(stored))
    assert set(json.loads((tmp_path / "accepted").read_text())) <= set(stored)


def test_a_crowd_of_threads_leaves_few_connections_open(server, redis):
    app, crowd = App(server.url, redis_timeout=20), 3 * MAX_IDLE
    app.push("job", [0])
    redis.client_pause(20_000, all=False)
    with ThreadPoolExecutor(crowd) as threads:
        pushes = [threads.submit(app.push, "job", [number]) for number in range(crowd)]
        wait_until(lambda: redis.info("clients")["blocked_clients"] == crowd)
        redis.client_unpause()
    assert all(push.result().id for push in pushes)
    wait_until(lambda: redis.info("clients")["connected_clients"] == MAX_IDLE + 1)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_running_out_of_descriptors_is_named_and_passes(project, redis, mode):
    source = f"""
        import contextlib, resource

        def push(app):
            if {mode == "sync"}:
                return app.push("job", [1])
            return runner.run(app.apush("job", [1]))

        runner = asyncio.Runner()
        runner.run(asyncio.sleep(0))
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
        apps = []  # If the first were collected, that would free a descriptor.
        for _ in range(2):  # Before and after the scripts have been read.
            app, held = sidework.App(os.environ["REDIS_URL"].replace("127.0.0.1", "localhost")), []
            apps.append(app)
            with contextlib.suppress(OSError):
                while True:
                    held.append(os.dup(0))
            try:
                push(app)
            except sidework.Unavailable as error:
                assert "This process lacks" in str(error), error
                assert "Too many open files" in str(error), error
            else:
                raise AssertionError("It was stored")
            for descriptor in held:
                os.close(descriptor)
            push(app)
        """
    run(project, source)
    assert queued_args(redis) == [[1], [1]]


def test_running_out_of_threads_is_named_and_passes(project, redis):
    source = """
        import threading

        app = sidework.App(os.environ["REDIS_URL"].replace("127.0.0.1", "localhost"))
        usual = threading.stack_size(1 << 60)
        try:
            asyncio.run(app.apush("job", [1]))
        except sidework.Unavailable as error:
            assert "This process lacks" in str(error) and "start new thread" in str(error), error
        threading.stack_size(usual)
        asyncio.run(app.apush("job", [2]))
        """
    run(project, source)
    assert queued_args(redis) == [[2]]


def test_jobs_with_ties_are_stored_in_smaller_calls(app, redis):
    job = app.job(lambda number: None, name="job", keep_result=60)
    job.enqueue(0)
    redis.config_resetstat()
    job.enqueue_many(zip(range(2 * TIED_CHUNK_JOBS)))
    assert redis.info("commandstats")["cmdstat_evalsha"]["calls"] >= 2
    assert redis.llen("queue:default") == 2 * TIED_CHUNK_JOBS + 1


def row_of(store, count, size):
    raws = [json.dumps({"args": [number], "pad": "x" * size}).encode() for number in range(count)]
    return outbox.unpack(outbox.pack(store, [(b'{"queue":"default"}', raw) for raw in raws]))


def delivery(store, row, sent, stop_after=None):
    """The plan for a row. It notes each call's words, and can end early as a crash would."""
    plan = outbox.deliver(store, "row", row)
    resume, reply = plan.send, None
    while len(sent) != stop_after:
        try:
            command = resume(reply)
        except StopIteration:
            return
        try:
            resume, reply = plan.send, (yield command)
            sent.append(command.words)
        except Unavailable as error:
            resume, reply = plan.throw, error


@pytest.mark.parametrize(("count", "size"), [(9000, 1), (20, 300_000)])
def test_a_large_outbox_row_is_stored_once_in_bounded_calls(app, redis, count, size):
    store, sent = app.producer.store, []
    row = row_of(store, count, size)
    store.run(delivery(store, row, [], stop_after=2))
    assert 0 < redis.llen("queue:default") < count
    assert redis.type("sidework:delivered:row") == "hash"  # Which release 0.1.0 leaves alone.
    for _ in range(2):
        store.run(delivery(store, row, sent))
    assert queued_args(redis) == [[number] for number in range(count)]
    assert max(map(len, sent)) <= CHUNK_JOBS + 10
    assert max(sum(len(str(word)) for word in words) for words in sent) <= CHUNK_BYTES


def test_a_delivery_that_fails_is_tried_again_in_smaller_calls(app, redis):
    store = app.producer.store
    row = row_of(store, 50, 20_000)
    store.run(outbox.recall(store, "other"))
    redis.config_set("maxmemory", redis.info("memory")["used_memory"] + 700_000)
    with pytest.raises(Unavailable, match="is full"):
        store.run(outbox.deliver(store, "row", row))
    assert redis.llen("queue:default") == 0
    taken = []
    for _ in range(20):
        with suppress(Unavailable):
            store.run(outbox.deliver(store, "row", row))
        taken += queued_args(redis)
        redis.delete("queue:default")
    assert taken == [[number] for number in range(50)]
