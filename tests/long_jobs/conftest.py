import pytest

from tests.long_jobs.rig import Rig


@pytest.fixture(params=["sync", "async"])
def rig(request, app, redis):
    with Rig(app, redis, is_async=request.param == "async") as rig:
        yield rig
