import pytest

import sidework


@pytest.fixture
def app():
    """With no server: its URL leads nowhere."""
    return sidework.App()


@pytest.fixture
def sidework_app(app):
    return app


@pytest.fixture
def jobs(sidework_jobs):
    return sidework_jobs
