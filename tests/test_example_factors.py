import json
import re
import signal
import sys
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import urlencode

import pytest

from tests.support import wait_until

EXAMPLE = Path(__file__).parents[1] / "examples" / "factors"


class Recorder(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.received.append((self.path, json.loads(body or "null")))
        self.send_response_only(self.server.status)
        self.send_header("Location", self.server.location)
        self.end_headers()

    do_GET = do_POST


@contextmanager
def listening():
    with HTTPServer(("127.0.0.1", 0), Recorder) as listener:
        listener.host = f"127.0.0.1:{listener.server_port}"
        listener.url = listener.location = f"http://{listener.host}/"
        listener.status = 204
        listener.received = []
        threading.Thread(target=listener.serve_forever, args=[0.01], daemon=True).start()
        yield listener
        listener.shutdown()


@pytest.fixture
def receiver(monkeypatch):
    with listening() as listener:
        monkeypatch.setenv("ALLOWED_HOSTS", listener.host)
        yield listener


@pytest.fixture
def stranger():
    """A listener that is not on the allow-list."""
    with listening() as listener:
        yield listener


@pytest.fixture
def ask(project, receiver):
    """Starts the service; `ask(number, url)` returns the status of its answer."""
    service = project.spawn(sys.executable, EXAMPLE / "service.py", env={"PORT": "0"})
    address = wait_until(lambda: re.search(r"Listening on (.+)\n", service.output))[1]

    def ask(number, url):
        with closing(HTTPConnection(address, timeout=30)) as connection:
            connection.request(
                "GET", "/compute_factors?" + urlencode({"number": number, "post_back_url": url})
            )
            return connection.getresponse().status

    return ask


@pytest.fixture
def start_workers(project, receiver, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    monkeypatch.setenv("PIDFILE", str(project.path / "workers.pid"))
    monkeypatch.setenv("NUMBER_OF_WORKERS", "1")
    return lambda **env: project.spawn(EXAMPLE / "start-workers", env=env)


def test_the_demo_shows_a_retry_and_a_recovery(project):
    demo = project.spawn(sys.executable, EXAMPLE / "demo.py")
    assert demo.wait(100) == 0
    assert "360 = 2 * 2 * 2 * 3 * 3 * 5" in demo.output
    assert re.search(r"(?s)1001 refused.*1001 = 7 \* 11 \* 13", demo.output)
    assert re.search(r"(?s)kill -9.*started the job again.* = 39999983 \* 40000003", demo.output)


def test_a_request_is_accepted_with_no_worker_and_answered_later(ask, receiver, start_workers):
    assert ask(84, receiver.url + "done?id=7") == 202
    start_workers()
    assert wait_until(lambda: receiver.received) == [
        ("/done?id=7", {"number": 84, "factors": [2, 2, 3, 7]})
    ]


def test_a_bad_request_enqueues_nothing(ask, receiver, stranger, redis):
    for number in ["", "0", "-4", "1.5", "six", 10**16]:
        assert ask(number, receiver.url) == 400, number
    for url in [
        "",
        "http://[",
        stranger.url,
        f"http://{receiver.host}@{stranger.host}/",
        f"ftp://{receiver.host}/",
        f"{receiver.url}a b",
    ]:
        assert ask(6, url) == 400, url
    assert redis.llen("queue:default") == 0


def test_the_service_says_when_redis_is_away(ask, receiver, server):
    server.stop()
    assert ask(6, receiver.url) == 503


def test_a_redirect_is_not_followed(ask, receiver, stranger, start_workers, redis):
    receiver.status, receiver.location = 302, stranger.url
    ask(6, receiver.url)
    start_workers()
    wait_until(lambda: redis.zcard("dead"))
    assert len(receiver.received) == 1
    assert stranger.received == []


def test_workers_check_the_allow_list_again(ask, receiver, start_workers, redis):
    ask(6, receiver.url)
    start_workers(ALLOWED_HOSTS="")
    wait_until(lambda: redis.zcard("dead"))
    assert receiver.received == []


def test_the_pool_has_the_size_asked_for_and_stops_on_quit(project, start_workers):
    pool = start_workers(NUMBER_OF_WORKERS="3")
    pool.wait_ready(3)
    assert len(pool.workers()) == 3
    assert int((project.path / "workers.pid").read_text()) == pool.pid
    pool.signal(signal.SIGQUIT)
    assert pool.wait() == 0
