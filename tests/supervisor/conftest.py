import pytest

from tests.supervisor.common import JOBS


@pytest.fixture
def jobs(project):
    return project.write(JOBS)
