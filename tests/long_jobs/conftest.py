import pytest

from tests.long_jobs.harness import LongJobHarness


@pytest.fixture(params=["sync", "async"])
def harness(request, app, redis):
    """A `LongJobHarness`. The test runs twice: with sync jobs and calls, then async ones."""
    with LongJobHarness(app, redis, is_async=request.param == "async") as harness:
        yield harness
