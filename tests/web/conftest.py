import os
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from sidework import web
from tests.support import wait_until
from tests.web.browser import CHROMIUM
from tests.web.serving import allow_anyone, serve_asgi, serve_wsgi


def pytest_collection_modifyitems(config, items):
    """Deselects the browser tests if Chromium is not installed, except in CI, where they fail."""
    if not CHROMIUM and not os.environ.get("CI"):
        config.hook.pytest_deselected(
            items=[item for item in items if item.get_closest_marker("browser")]
        )
        items[:] = [item for item in items if not item.get_closest_marker("browser")]


@pytest.fixture
def stack():
    """An `ExitStack` that is closed when the test ends."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def connect_to(stack):
    """`connect_to(url)` returns an HTTP client with that base URL."""

    def connect_to(url):
        return stack.enter_context(
            httpx.Client(base_url=url, follow_redirects=True, timeout=30, trust_env=False)
        )

    return connect_to


@pytest.fixture
def mount(app, stack, connect_to):
    """`mount(kind, **options)` serves a dashboard, "asgi" or "wsgi", and returns a client of it."""

    def mount(kind="asgi", of=app, **options):
        served = (
            serve_asgi(web.asgi(of, **options))
            if kind == "asgi"
            else serve_wsgi(web.wsgi(of, **options))
        )
        return connect_to(stack.enter_context(served))

    return mount


@pytest.fixture
def client(mount):
    """An HTTP client of a dashboard that lets anyone in."""
    return mount(auth=allow_anyone)


@pytest.fixture
def shop(project):
    """The module shop.py, with a real worker and jobs in every state."""
    shop = project.write(Path(__file__).with_name("shop.py").read_text(), prelude="")
    shop.pool = project.start("-t", "0.1", *shop.QUEUES).wait_ready()
    shop.stock()
    wait_until(shop.has_settled)
    return shop
