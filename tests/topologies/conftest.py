import pytest

import sidework
from tests.support import Project
from tests.support.topologies import ClusterGroup, Group, SentinelGroup

GROUP_CLASSES = {"single": Group, "sentinel": SentinelGroup, "cluster": ClusterGroup}


@pytest.fixture(scope="package")
def shared_group():
    """`shared_group(layout)` returns an empty group of servers, which later tests use too.

    Tests that break nodes start their own.
    """
    groups = {}

    def get(layout):
        if layout not in groups:
            # A long `down_after` keeps a loaded machine from causing a failover.
            options = {} if layout == "single" else {"down_after": 30}
            groups[layout] = GROUP_CLASSES[layout](**options).__enter__()
        groups[layout].flush()
        return groups[layout]

    yield get
    for group in groups.values():
        group.__exit__()


@pytest.fixture(params=GROUP_CLASSES)
def group(request, shared_group):
    """An empty group. The test runs on a single server, under Sentinel and on a Cluster."""
    return shared_group(request.param)


@pytest.fixture
def app(group):
    """An app on the test's group of servers."""
    return sidework.App(group.url)


@pytest.fixture
def project(group, tmp_path, monkeypatch):
    """An empty `Project` on the test's group of servers."""
    monkeypatch.setenv("REDIS_URL", group.url)
    with Project(tmp_path, group.url) as project:
        yield project
