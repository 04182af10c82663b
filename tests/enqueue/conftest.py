import asyncio

import pytest


@pytest.fixture
def job(app):
    """A job that takes any plain JSON."""
    return app.job(name="job")(lambda *args, **kwargs: None)


@pytest.fixture(params=[10, 300_000], ids=["small", "large"])
def text(request):
    """An argument, small or large, since large payloads are sent to Redis in another way."""
    return "x" * request.param


@pytest.fixture(params=["sync", "async"])
def push(request):
    """`push(app, *args)` enqueues a job. The test runs once for each driver, sync and async."""
    with asyncio.Runner() as runner:
        if request.param == "sync":
            yield lambda app, *args: app.push("job", args)
        else:
            yield lambda app, *args: runner.run(app.apush("job", args))
