"""What a plain URL does about replicas."""

import asyncio
import time
from itertools import count

import pytest

from sidework import App, Unavailable
from sidework.devserver.server import HOST
from tests.support import wait_until
from tests.support.topologies import ClusterGroup, Group

QUICK = ("--repl-ping-replica-period", "1")


def without(*commands):
    return [word for command in commands for word in ("--rename-command", command, "")]


def calls(client, command):
    return client.info("commandstats").get(f"cmdstat_{command}", {}).get("calls", 0)


def attach(group, primary, replica):
    group.client(primary).set("something", "to replicate")
    group.execute(replica, "REPLICAOF", HOST, primary.port)
    wait_until(lambda: group.client(primary).info("replication").get("slave0", {}).get("offset"))


@pytest.mark.parametrize("missing", [(), ("ROLE",)], ids=["by ROLE", "by INFO"])
def test_a_replica_is_waited_for_from_when_it_attaches_until_it_goes(missing):
    with Group(*QUICK, *without(*missing)) as group:
        primary, replica = group.nodes[0], group._add_node()
        app, client = App(primary.url, redis_timeout=0.3), group.client(primary)
        app.push("note", ["alone"])
        attach(group, primary, replica)  # It takes over a second, as replicas report that often.
        wait_until(lambda: app.push("note", ["noticed"]) and calls(client, "wait") > 1)
        for _ in range(20):
            asyncio.run(app.apush("note", ["copied"]))
            assert group.client(replica).llen("queue:default") == client.llen("queue:default")

        group.freeze(replica)
        with pytest.raises(Unavailable, match="only 0 of its 1 replicas"):
            App(primary.url, redis_timeout=0.3).push("note", ["in doubt"])
        App(f"{primary.url}?wait_for_replicas=false").push("note", ["at its own risk"])

        group.stop(replica)
        app.push("note", ["alone again"])
        waits, length = calls(client, "wait"), client.llen("queue:default")
        app.push("note", ["with no wait"])
        assert (calls(client, "wait"), client.llen("queue:default")) == (waits, length + 1)


def test_a_server_with_no_replica_is_asked_once_a_second_in_no_round_trip_of_its_own(proxy, redis):
    app, started = App(proxy.url), time.monotonic()
    app.push("note", [0])
    proxy.round_trips = 0
    for number in count(1):
        app.push("note", [number])
        if number % 50 == 0 and calls(redis, "role") > 1:
            break
    assert proxy.round_trips == number
    assert calls(redis, "role") <= 2 + time.monotonic() - started
    assert calls(redis, "wait") == 1


def test_a_replica_that_loads_its_first_copy_is_not_waited_for():
    with Group(*QUICK) as group:
        primary = group.nodes[0]
        slowly = ("--key-load-delay", "20000", "--loading-process-events-interval-bytes", "1024")
        replica, client = group._add_node(*slowly), group.client(primary)
        client.mset({f"key {number}": number for number in range(3000)})
        group.execute(replica, "REPLICAOF", HOST, primary.port)
        wait_until(lambda: client.info("replication").get("slave0", {}).get("state") == "online")
        for number in range(5):
            App(primary.url).push("note", [number])
        assert client.llen("queue:default") == 5
        assert group.client(replica).info("persistence")["loading"] == 1


@pytest.mark.parametrize(
    "missing", [("WAIT",), ("ROLE", "INFO"), ("WAIT", "ROLE", "INFO")], ids=str
)
@pytest.mark.parametrize("how", ["renamed", "denied"])
def test_a_server_that_cannot_wait_is_used_unless_the_url_insists(missing, how):
    with Group(*without(*missing * (how == "renamed"))) as group:
        client = group.client(group.primary())
        if how == "denied":
            group.execute(
                group.primary(), "ACL", "SETUSER", "default", *(f"-{name}" for name in missing)
            )
        App(group.url).push("note", [1])
        with pytest.raises(Unavailable, match="cannot wait for replicas"):
            App(f"{group.url}?wait_for_replicas=true").push("note", [2])
        assert client.llen("queue:default") == 1


@pytest.mark.parametrize("denied", [["-wait"], ["-role"], ["-role", "-info"]], ids=str)
def test_a_command_that_is_withdrawn_later_fails_no_enqueue(replicated_cluster, denied):
    group = replicated_cluster
    primary, app = group.nodes[0], App(group.url)
    app.push("note", [1])
    group.execute(primary, "ACL", "SETUSER", "default", *denied)
    app.push("note", [2])
    App(group.url).push("note", [3])
    group.execute(primary, "ACL", "SETUSER", "default", "+@all")
    assert sum(map(group.client(primary).llen, group.keys("*queue:default"))) == 3
    group.flush()


@pytest.fixture(scope="module")
def replicated_cluster():
    with ClusterGroup(primaries=1, replicas=1, down_after=30) as group:
        yield group
