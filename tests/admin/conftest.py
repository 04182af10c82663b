import pytest

from sidework.admin import Admin


@pytest.fixture
def admin(server):
    """The admin API on the test's server, with no app."""
    return Admin(server.url)
