import pytest

from tests.coordination.rig import Rig


@pytest.fixture(params=["sync", "async"])
def colour(request):
    return request.param


@pytest.fixture
def rig(colour, app, redis):
    with Rig(app, redis, is_async=colour == "async") as rig:
        yield rig


@pytest.fixture
def sync(app, redis):
    """A rig for what does not depend on the colour."""
    with Rig(app, redis, is_async=False) as rig:
        yield rig
