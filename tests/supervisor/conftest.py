import pytest

from tests.supervisor.sample_app import JOBS


@pytest.fixture
def jobs(project):
    """The sample app's module, written into the project."""
    return project.write(JOBS)
