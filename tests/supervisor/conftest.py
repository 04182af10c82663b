import pytest

from tests.supervisor.sample_app import JOBS


@pytest.fixture
def jobs(project):
    return project.write(JOBS)
