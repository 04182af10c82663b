"""Failovers under Sentinel, and what `enqueue` promises about replicas."""

import asyncio
import time

import pytest

import sidework
from sidework import Worker
from sidework.devserver.server import HOST
from tests.support import wait_until
from tests.support.topologies import Group, SentinelGroup
from tests.support.workers import Gate
from tests.topologies.traffic import BackgroundProducer, count_claimed_in, recording_job

FOLLOWS_WITHIN = 3


@pytest.mark.parametrize("crash", [False, True], ids=["manual", "crash"])
def test_all_follow_a_failover_under_load_with_the_first_sentinel_down(crash, caplog):
    with SentinelGroup(down_after=1) as group, Gate() as gate:
        app, starts = sidework.App(group.url), []
        _, ran = recording_job(app)
        long = app.job(lambda: starts.append(True) or gate.wait(), name="long")
        group.stop(group.sentinels[0])
        with Worker(app, timeout=0), Worker(app, timeout=0):
            long.enqueue()
            wait_until(lambda: starts)
            with BackgroundProducer(recording_job(sidework.App(group.url))[0]) as stream:
                stream.wait_for_more()
                old = group.fail_over(crash=crash)
                promoted = time.monotonic()
                stream.wait_for_more()
                (new,) = (node for node in group.nodes if node is not old)
                wait_until(lambda: group.client(new).pubsub_shardnumsub("sidework:news")[0][1] == 2)
                assert time.monotonic() - promoted < FOLLOWS_WITHIN
            wait_until(lambda: set(ran) >= stream.accepted.keys())
            assert len(sidework.App(group.url).admin.processes()) == 2
            gate.set()
            wait_until(lambda: count_claimed_in(group) == 0)
        assert len(starts) == 1
        assert "is gone" not in caplog.text


def test_a_deposed_primary_accepts_no_job_though_it_still_takes_writes():
    with SentinelGroup(down_after=30) as group:
        app, old = sidework.App(group.url), group.primary()
        note, _ = recording_job(app)
        note.enqueue(0)
        app.admin._store.topology._trusted_until = float(
            "inf"
        )  # As in the second after the promotion.
        group.fail_over()
        asyncio.run(note.aenqueue(1))
        assert group.execute(old, "ROLE")[0] == "master"
        assert [group.client(node).llen("queue:default") for node in group.nodes] == [2, 2]


def test_enqueue_waits_for_a_connected_replica_and_for_no_other():
    with SentinelGroup(down_after=30) as group:
        note, _ = recording_job(sidework.App(group.url, redis_timeout=0.3))
        careless, _ = recording_job(sidework.App(f"{group.url}?wait_for_replicas=false"))
        primary, replica = group.nodes
        for number in range(20):
            note.enqueue(number)
            assert group.client(replica).llen("queue:default") == number + 1

        group.freeze(replica)
        with pytest.raises(sidework.Unavailable, match="only 0 of its 1 replicas"):
            note.enqueue("in doubt")
        careless.enqueue("at its own risk")

        group.stop(replica)
        wait_until(lambda: group.execute(primary, "ROLE")[2] == [])
        recording_job(sidework.App(group.url))[0].enqueue("the Sentinels confirm the primary")
        assert group.client(primary).llen("queue:default") == 23

        for sentinel in group.sentinels:
            group.stop(sentinel)
        with pytest.raises(sidework.Unavailable, match="a replica is missing"):
            note.enqueue("nobody does")
        careless.enqueue("the last known primary serves on")


def test_a_plain_url_can_wait_for_replicas_too():
    with Group("--repl-ping-replica-period", "1") as one, Group() as other:
        note, _ = recording_job(
            sidework.App(f"{one.url}?wait_for_replicas=true", redis_timeout=0.3)
        )
        with pytest.raises(sidework.Unavailable, match="a replica is missing"):
            note.enqueue(1)
        other.execute(other.primary(), "REPLICAOF", HOST, one.primary().port)
        wait_until(lambda: any(int(link[2]) for link in one.execute(one.primary(), "ROLE")[2]))
        note.enqueue(2)
        assert other.client(other.primary()).llen("queue:default") == 2


def test_no_worker_is_considered_dead_after_an_outage_longer_than_its_heartbeat(caplog):
    with SentinelGroup(down_after=6) as group, Gate() as gate:
        app, starts = sidework.App(group.url), []
        long = app.job(lambda number: starts.append(number) or gate.wait(), name="long")
        with Worker(app, concurrency=1, timeout=0), Worker(app, concurrency=1, timeout=0):
            long.enqueue_many([(1,), (2,)])
            old, replica = group.nodes
            wait_until(
                lambda: len(starts) == 2 and group.client(replica).llen("queue:default") == 0
            )
            group.freeze(old)
            gate.set()  # Their ends are sent into the silence.
            group.wait_for_promotion(old)
            wait_until(lambda: group.client(replica).get("stat:processed") == "2")
        assert sorted(starts) == [1, 2]
        assert "is gone" not in caplog.text
