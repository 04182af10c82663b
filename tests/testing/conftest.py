import pytest

import sidework


@pytest.fixture
def app():
    """An app with no server: its URL leads nowhere."""
    return sidework.App()


@pytest.fixture
def sidework_app(app):
    """Tells the pytest plugin which app to use."""
    return app


@pytest.fixture
def jobs(sidework_jobs):
    """A short name for the plugin's `sidework_jobs`."""
    return sidework_jobs
