"""A worker comes back by itself, with nothing lost or doubled."""

import threading
import time

import pytest

import sidework
from sidework import Worker
from tests.support import wait_until
from tests.support.payloads import payloads_in, raw_payload
from tests.support.workers import Gate, count_claimed, run_burst, wait_idle


@pytest.fixture
def ran():
    return []


@pytest.fixture
def distant(proxy, ran):
    """An app behind the proxy, with one job."""
    app = sidework.App(proxy.url, redis_timeout=1)
    app.job(lambda value: ran.append(value), name="job")
    return app


@pytest.mark.server("--appendonly", "yes", "--appendfsync", "always")
def test_scheduling_fetching_and_the_heartbeat_outlive_a_restart(app, server, redis, ran, caplog):
    job = app.job(lambda value: ran.append(value), name="job")
    with Worker(app):
        job.using(delay=1).enqueue("scheduled")
        redis.delete("processes")
        server.stop()
        wait_until(lambda: "Trying again" in caplog.text)
        server.start()
        wait_until(lambda: ran == ["scheduled"])
        job.enqueue("fresh")
        wait_until(lambda: len(ran) == 2)
        redis.connection_pool.disconnect()
        assert redis.scard("processes") == 1
    assert caplog.text.count("Trying again") == caplog.text.count("Redis is back after") == 1


@pytest.mark.parametrize("waiting", [False, True], ids=["in an exchange", "in a blocking wait"])
def test_a_claim_whose_reply_is_lost_runs_once(distant, proxy, app, redis, ran, waiting):
    swallowed = proxy.swallow_reply(reply=b"precious")
    if not waiting:
        app.push("job", ["precious"])
    with Worker(distant):
        if waiting:
            wait_idle(redis)
            app.push("job", ["precious"])
        wait_until(lambda: redis.get("stat:processed") == "1")
    assert swallowed.is_set() and ran == ["precious"]


def test_a_failure_whose_reply_is_lost_is_stored_once(distant, proxy, redis):
    distant.job(lambda: 1 / 0, name="fails").enqueue()
    swallowed = proxy.swallow_reply(b"ZeroDivisionError")
    run_burst(distant)
    assert swallowed.is_set()
    assert (redis.zcard("retry"), redis.get("stat:failed")) == (1, "1")


def test_repeated_cuts_and_flushes_lose_and_double_nothing(distant, proxy, app, redis, ran):
    swallowed = proxy.swallow_reply(b"judges_from")  # during boot
    with Worker(distant):
        for first in range(0, 10_000, 1000):
            app.enqueue_all(app.bind("job", [index]) for index in range(first, first + 1000))
            wait_until(lambda first=first: len(ran) > first)
            proxy.cut() if first % 3000 else redis.script_flush()
        wait_until(lambda: redis.get("stat:processed") == "10000")
    assert swallowed.is_set() and sorted(ran) == list(range(10_000))


def test_links_that_go_silent_are_replaced(distant, proxy, app, redis, ran):
    with Worker(distant):
        wait_idle(redis)
        proxy.black_hole()
        app.push("job", ["claimed for a link that is gone"])
        wait_until(lambda: redis.get("stat:processed") == "1")
    assert len(ran) == 1


def test_a_stop_on_a_silent_link_still_signs_off(distant, proxy, redis):
    with Worker(distant):
        wait_idle(redis)
        proxy.black_hole()
    assert not redis.exists("processes", "sidework:workers")


def test_a_stop_does_not_wait_for_redis_when_no_acknowledgement_is_pending(distant, proxy):
    with Worker(distant, timeout=60):
        proxy.refuse()
        started = time.monotonic()
    assert time.monotonic() - started < 10


def test_a_stop_waits_for_redis_to_store_what_has_ended(distant, proxy, redis):
    has_run = threading.Event()

    @distant.job
    def cut_connection():
        proxy.refuse()
        has_run.set()

    cut_connection.enqueue()
    distant.on("shutdown")(lambda: threading.Timer(0.3, proxy.restore).start())
    with Worker(distant):
        wait_until(has_run.is_set)
        assert count_claimed(redis) == 1
    assert (redis.get("stat:processed"), count_claimed(redis)) == ("1", 0)


@pytest.mark.parametrize(
    ("refuse", "relent"),
    [
        ("CONFIG SET min-replicas-to-write 1", "CONFIG SET min-replicas-to-write 0"),
        ("SET retry text", "DEL retry"),
    ],
    ids=["all writes", "only that write"],
)
def test_a_refused_failure_is_repeated_calmly_until_it_lands(
    app, redis, caplog, ran, refuse, relent
):
    @app.job
    def job():
        ran.append(True)
        redis.execute_command(refuse)
        raise ValueError

    job.enqueue()
    with Worker(app):
        wait_until(lambda: "Trying again" in caplog.text)
        before = redis.info("stats")["total_connections_received"]
        time.sleep(1)
        assert redis.info("stats")["total_connections_received"] - before < 40
        assert count_claimed(redis) == 1
        redis.execute_command(relent)
        wait_until(lambda: not count_claimed(redis))
    assert ran == [True] and [entry["error_class"] for entry in payloads_in(redis, "retry")] == [
        "ValueError"
    ]
    assert caplog.text.count("Trying again") == 1


def test_a_worker_goes_on_when_all_its_keys_vanish(app, redis, ran):
    gate = Gate()
    job = app.job(lambda value: (ran.append(value), gate.wait()), name="job")
    with Worker(app), gate:
        job.enqueue("before")
        wait_until(lambda: ran)
        redis.flushall()
        job.enqueue("after")
        wait_until(lambda: ran == ["before", "after"] and redis.scard("processes"))


def test_a_server_that_evicts_everything_is_not_hammered(app, redis, ran):
    app.job(lambda value: ran.append(value), name="job")
    with Worker(app):
        redis.config_set("maxmemory-policy", "allkeys-lru", "maxmemory", 1)
        before = redis.info("stats")["total_connections_received"]
        time.sleep(2)
        assert redis.info("stats")["total_connections_received"] - before < 100
        redis.config_set("maxmemory", 0, "maxmemory-policy", "noeviction")
        app.push("job", ["after"])
        wait_until(lambda: ran)


def test_a_full_server_refuses_new_jobs_and_is_drained(app, redis, ran):
    job = app.job(lambda index: (ran.append(index), 1 / index), name="job")
    job.enqueue_many((index,) for index in range(1000))
    redis.zadd("schedule", {raw_payload("job", 1000): time.time() + 0.5})
    redis.config_set("maxmemory", 1)
    with pytest.raises(sidework.Unavailable, match="is full"):
        job.enqueue(-1)
    with Worker(app):
        wait_until(lambda: redis.get("stat:processed") == "1001")
    assert sorted(ran) == list(range(1001)) and redis.zcard("retry") == 1
