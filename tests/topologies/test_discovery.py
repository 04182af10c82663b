"""URLs that list only some of the Sentinels, or some of a Cluster's nodes."""

import json
import time
from contextlib import suppress
from itertools import count

import pytest
from redis import RedisError

import sidework
from sidework.devserver.server import HOST, free_port
from tests.support import wait_until
from tests.support.topologies import ELECTION_TIMEOUT, ClusterGroup, SentinelGroup


def stored(group, node):
    queues = group.client(node).keys("*queue:default")
    raws = [raw for key in queues for raw in group.client(node).lrange(key, 0, -1)]
    return sorted(json.loads(raw)["args"][0] for raw in raws)


def enqueue_through_a_failover(group, url, begin, new):
    """Returns the numbers that were accepted. Each is enqueued by an App of its own."""
    accepted, promoted, deadline = [], False, time.monotonic() + ELECTION_TIMEOUT
    for number in count():
        assert time.monotonic() < deadline, "No job has reached the new primary"
        if number == 5:
            begin()
        with suppress(sidework.Unavailable):
            sidework.App(url).push("note", [number])
            accepted.append(number)
        with suppress(RedisError):  # A promotion closes its connections.
            if promoted and number in stored(group, new):
                break
            promoted = group.execute(new, "ROLE")[0] == "master"
    return accepted


def restart_with(group, sentinel, edit):
    """Restart a Sentinel with an edited configuration."""
    group.stop(sentinel)
    config = sentinel.directory / "server.conf"
    config.write_text(edit(config.read_text()))
    group.start(sentinel)


@pytest.mark.parametrize("others", ["in reach", "with another password"])
def test_a_failover_led_by_an_unlisted_sentinel_loses_no_job(others):
    with SentinelGroup(down_after=30) as group:
        listed, *unlisted = group.sentinels
        new, url = group.nodes[1], group.url_of([listed])
        if others == "with another password":
            group.execute(listed, "ACL", "SETUSER", "app", "on", ">secret", "+@all")
            url += "?sentinel_username=app&sentinel_password=secret"
            wait_until(lambda: "ok" in group.execute(listed, "SENTINEL", "REPLICAS", "jobs")[0])

        def begin():
            group._wait(
                lambda: group.execute(unlisted[0], "SENTINEL", "FAILOVER", "jobs"), "a failover"
            )

        accepted = enqueue_through_a_failover(group, url, begin, new)
        assert len(accepted) > 5
        assert set(accepted) <= set(stored(group, new))


def test_stale_ignorant_and_dead_sentinels_stop_no_enqueue():
    with SentinelGroup(down_after=30) as group:
        first, second, _ = group.sentinels
        primary, replica = group.nodes
        stale = f"sentinel known-sentinel jobs {HOST} {free_port()} {'a' * 40}\n"
        restart_with(group, second, lambda config: config + stale)
        group.execute(first, "SENTINEL", "REMOVE", "jobs")
        url = group.url_of([first, second])
        early = sidework.App(url)
        early.push("note", [1])

        group.stop(replica)
        wait_until(lambda: sidework.App(url).push("note", [2]))
        with pytest.raises(sidework.Unavailable, match="no service named"):
            sidework.App(group.url_of([first])).push("note", [0])

        group.stop(second)
        early.push("note", [3])  # It has heard of the third.
        assert stored(group, primary) == [1, 2, 3]


def test_one_sentinel_that_has_lost_the_others_confirms_nothing():
    with SentinelGroup(down_after=30) as group:
        alone, *others = group.sentinels
        for node in (*others, group.nodes[1]):
            group.stop(node)
        aliases = f"{HOST}:{alone.port},localhost:{alone.port}"
        app = sidework.App(f"redis+sentinel://{aliases}/jobs", redis_timeout=0.3)
        with pytest.raises(sidework.Unavailable, match="a replica is missing"):
            app.push("note", [1])


def test_a_cluster_is_found_past_bad_seeds_and_a_takeover_loses_no_job(start_server):
    with ClusterGroup(primaries=1, replicas=2, down_after=30) as group:
        _, other, new = group.nodes
        full = start_server("--maxclients", "1")
        (occupant := sidework.App(full.url)).admin.stats()
        url = group.url_of([full, start_server(), other])

        def begin():
            group.execute(new, "CLUSTER", "FAILOVER", "TAKEOVER")

        accepted = enqueue_through_a_failover(group, url, begin, new)
        assert accepted[:5] == list(range(5))
        assert set(accepted) <= set(stored(group, new))
        assert occupant.admin.stats().processes == 0
