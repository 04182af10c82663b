import pytest

from tests.coordination.harness import CoordinationHarness


@pytest.fixture(params=["sync", "async"])
def harness(request, app, redis):
    """A `CoordinationHarness`. The test runs twice: with sync jobs and calls, then async ones."""
    with CoordinationHarness(app, redis, is_async=request.param == "async") as harness:
        yield harness


@pytest.fixture
def sync_harness(app, redis):
    """A `CoordinationHarness` for a test in which sync and async would make no difference."""
    with CoordinationHarness(app, redis, is_async=False) as harness:
        yield harness
