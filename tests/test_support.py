"""Other tests pass for the wrong reason if a fault is not injected or a leak is not seen."""

import sys
import time

import psutil
import pytest
from redis import ConnectionError, Redis, TimeoutError
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support import Project, wait_until


@pytest.fixture
def client(proxy):
    with Redis.from_url(
        proxy.url, protocol=2, retry=Retry(NoBackoff(), 0), socket_timeout=1
    ) as client:
        client.ping()
        yield client


def test_the_proxy_counts_and_delays_round_trips(proxy, client):
    proxy.round_trips, proxy.delay = 0, 0.05
    started = time.monotonic()
    client.ping()
    client.pipeline().incr("n").incr("n").execute()
    assert time.monotonic() - started >= 0.1
    assert proxy.round_trips == 2


def test_the_proxy_cuts_refuses_and_restores(proxy, client, redis):
    proxy.cut()
    wait_until(lambda: len(redis.client_list()) == 1)
    proxy.refuse()
    with pytest.raises(ConnectionError, match="refused"):
        client.ping()
    proxy.restore()
    assert client.ping()


def test_a_black_hole_tells_neither_end(proxy, client, redis):
    proxy.black_hole()
    with pytest.raises(TimeoutError):
        client.incr("n")
    assert len(redis.client_list()) == 2
    assert client.incr("n") == 1


def test_a_swallowed_reply_hides_a_write_that_landed(proxy, client):
    swallowed = proxy.swallow_reply(b"counter")
    increment = client.register_script("return redis.call('INCR', KEYS[1])")
    with pytest.raises(ConnectionError):
        increment(["counter"])
    assert swallowed.is_set()
    assert increment(["counter"]) == 2


def test_recorded_events_and_gates_cross_processes(project):
    project.write(
        "record('held', 1); hold(); record('passed', extra=2)",
        prelude="from recorder import *\n",
        load=False,
    )
    command = project.spawn(sys.executable, "jobs.py")
    assert project.wait_for("held")[0].pid == command.pid
    project.release()
    assert command.wait() == 0
    assert project.values("held") == [1]
    assert project.events("passed")[0].extra == 2


def test_a_process_left_behind_is_killed_and_fails_the_test(server, tmp_path):
    daemon = """
import os, time, setproctitle
if os.fork() == 0:
    os.setsid()
    setproctitle.setproctitle("daemon")
    print(os.getpid(), "is up")
    time.sleep(60)
"""
    with (
        pytest.raises(AssertionError, match="left behind"),
        Project(tmp_path, server.url) as project,
    ):
        command = project.spawn(sys.executable, "-c", daemon)
        command.wait()
        wait_until(lambda: "is up" in command.output)
        orphan = psutil.Process(int(command.output.split()[0]))
    wait_until(lambda: not orphan.is_running() or orphan.status() == psutil.STATUS_ZOMBIE)
