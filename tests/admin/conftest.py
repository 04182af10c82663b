import pytest

from sidework.admin import Admin


@pytest.fixture
def admin(server):
    return Admin(server.url)
