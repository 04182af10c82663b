import pytest

import sidework
from tests.support import Project
from tests.support.topologies import ClusterGroup, Group, SentinelGroup

KINDS = {"single": Group, "sentinel": SentinelGroup, "cluster": ClusterGroup}


@pytest.fixture(scope="package")
def shared():
    """`shared(layout)` returns an empty group of servers, which later tests use too.

    Tests that break nodes start their own.
    """
    groups = {}

    def get(layout):
        if layout not in groups:
            options = (
                {} if layout == "single" else {"down_after": 30}
            )  # No failover on a loaded machine.
            groups[layout] = KINDS[layout](**options).__enter__()
        groups[layout].flush()
        return groups[layout]

    yield get
    for group in groups.values():
        group.__exit__()


@pytest.fixture(params=KINDS)
def group(request, shared):
    return shared(request.param)


@pytest.fixture
def app(group):
    return sidework.App(group.url)


@pytest.fixture
def project(group, tmp_path, monkeypatch):
    monkeypatch.setenv("REDIS_URL", group.url)
    with Project(tmp_path, group.url) as project:
        yield project
