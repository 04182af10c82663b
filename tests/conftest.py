"""The fixtures that all tests share."""

import os
import signal
from contextlib import ExitStack

import pytest

import sidework
from sidework.devserver.server import LocalServer
from tests.support import Project, Proxy, connect

NOWHERE = "unix:///nonexistent/this-test-needs-the-server-fixture.sock"


def pytest_configure():
    os.environ["REDIS_URL"] = NOWHERE  # for an App made while tests are collected
    # Servers and workers have sessions of their own, so only our teardown can end them.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A shell starts a background job with SIGINT ignored, which the commands would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch):
    """Keeps every test away from the developer's own Redis and settings."""
    monkeypatch.setenv("REDIS_URL", NOWHERE)
    for name in os.environ.keys() - {"SIDEWORK_SERVER", "SIDEWORK_CACHE"}:
        if name.startswith("SIDEWORK_") or name in ("DYNO", "NOTIFY_SOCKET", "SENTRY_DSN"):
            monkeypatch.delenv(name)


@pytest.fixture
def start_server():
    """`start_server(*args)` returns a new server, which is killed when the test ends."""

    def kill(server):  # a polite stop waits for the server's next tick, up to 100 ms
        server.process.kill()
        server.process.wait()

    def start(*args):
        server = stack.enter_context(LocalServer(*args))
        stack.callback(kill, server)
        return server

    with ExitStack() as stack:
        yield start


@pytest.fixture
def server(request, start_server, monkeypatch):
    """The test's own server, which REDIS_URL names.

    Configure it with `@pytest.mark.server("--maxmemory", "5mb")`.
    """
    marker = request.node.get_closest_marker("server")
    server = start_server(*(marker.args if marker else ()))
    monkeypatch.setenv("REDIS_URL", server.url)
    return server


@pytest.fixture
def redis(server):
    """A redis-py client whose replies are text."""
    with connect(server.url) as client:
        yield client


@pytest.fixture
def raw_redis(server):
    """A redis-py client whose replies are bytes."""
    with connect(server.url, decode_responses=False) as client:
        yield client


@pytest.fixture
def app(server):
    """An app on the test's server."""
    return sidework.App(server.url)


@pytest.fixture
def proxy(server):
    """A `Proxy` in front of the test's server."""
    with Proxy(server.port) as proxy:
        yield proxy


@pytest.fixture
def project(server, tmp_path):
    """An empty `Project` on the test's server."""
    with Project(tmp_path, server.url) as project:
        yield project


@pytest.fixture(params=["sync", "async"])
def mode(request):
    """Runs the test twice, with "sync" and with "async"."""
    return request.param
