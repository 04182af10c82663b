"""pytest fixtures for testing an app's jobs.

pytest loads this plugin in every project, so each fixture imports what it needs only when used.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from .app import App
    from .testing import Jobs, Server
    from .worker.embedded import Worker


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add the sidework_app setting."""
    parser.addini("sidework_app", "The App that the sidework fixtures work on, as MODULE:APP.")


def pytest_configure(config: pytest.Config) -> None:
    """Register the sidework_worker marker."""
    config.addinivalue_line(
        "markers", "sidework_worker(**options): options for the sidework_worker fixture"
    )


def pytest_runtest_call(item: pytest.Item) -> None:
    """Fail a test that has the sidework_worker marker but does not use the fixture.

    A marker on a class or a module is allowed, since it may be meant for other tests there.
    """
    marked = any(marker.name == "sidework_worker" for marker in item.own_markers)
    request = getattr(item, "_request", None)
    if marked and request and "sidework_worker" not in request.fixturenames:
        pytest.fail("This marker needs the sidework_worker fixture. Request it.", pytrace=False)


@pytest.fixture
def sidework_app(pytestconfig: pytest.Config) -> "App":
    """The App under test. Name it in the sidework_app setting, or override this fixture."""
    from .worker.loading import load_app

    path = pytestconfig.getini("sidework_app")
    if not path:
        pytest.fail(
            'Say which App to test: set sidework_app = "myproject.jobs:app" among the pytest '
            "settings, or define a sidework_app fixture that returns it.",
            pytrace=False,
        )
    return load_app(path)


@pytest.fixture
def sidework_jobs(sidework_app: "App", request: pytest.FixtureRequest) -> "Iterator[Jobs]":
    """A `Jobs` that records what the app enqueues, and runs it on drain(). It needs no Redis."""
    from .testing import Jobs

    if "sidework_server" in request.fixturenames:
        # A project may make this fixture autouse. A test that asks for a server still gets one.
        yield _DisabledJobs()  # type: ignore[misc]
        return
    with Jobs(sidework_app) as jobs:
        yield jobs


@pytest.fixture
def sidework_server(sidework_app: "App", monkeypatch: pytest.MonkeyPatch) -> "Iterator[Server]":
    """A real, empty server that the app and $REDIS_URL point at."""
    from .testing import Server

    with Server(sidework_app) as server:
        monkeypatch.setenv("REDIS_URL", server.url)
        yield server


@pytest.fixture
def sidework_worker(
    sidework_app: "App", sidework_server: "Server", request: pytest.FixtureRequest
) -> "Iterator[Worker]":
    """A worker that runs in the background on sidework_server.

    Set its options with `@pytest.mark.sidework_worker(...)`.
    """
    from .worker.embedded import Worker

    marker = request.node.get_closest_marker("sidework_worker")
    if marker and marker.args:
        pytest.fail('Give the marker keywords, such as queues=["mail"].', pytrace=False)
    options: dict[str, Any] = {"timeout": 2}
    if marker:
        options.update(marker.kwargs)
    with Worker(sidework_app, **options) as worker:
        yield worker


class _DisabledJobs:
    """The value of sidework_jobs in a test that uses a real server."""

    def __getattr__(self, name: str) -> None:
        raise AttributeError(
            f"sidework_jobs has no {name} in a test that uses a real server. Use one or the other."
        )
