"""What only a Cluster has: shards, moving slots, and nodes that fail one at a time."""

import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import sidework
from sidework import Worker
from sidework.storage.client.shards import MAX_SHARDS, MIN_SHARDS, SLOTS, shard, slot_of
from tests.support import wait_until
from tests.support.topologies import HOST, ClusterGroup
from tests.support.workers import Gate, run_burst
from tests.topologies.traffic import (
    BackgroundProducer,
    count_claimed_in,
    queue_lengths,
    recording_job,
)


@pytest.fixture
def group(shared_group):
    return shared_group("cluster")


def by_topic(app, topic):
    return [(each.level, each.text) for each in app.admin.doctor() if each.topic == topic]


@pytest.mark.parametrize("count", [MIN_SHARDS, 24, 96, MAX_SHARDS])
def test_shards_have_slots_of_their_own_and_lie_evenly(count):
    slots = {slot_of(shard(index)) for index in range(count)}
    assert len(slots) == count
    for nodes in (2, 3, 4, 6, 12):
        assert set(Counter(slot * nodes // SLOTS for slot in slots).values()) == {count // nodes}


def test_a_queue_spreads_evenly_one_by_one_and_in_bulk(app, group):
    note, _ = recording_job(app)
    for number in range(120):
        note.enqueue(number)
    assert list(queue_lengths(group).values()) == [10] * MIN_SHARDS
    note.enqueue_many((number,) for number in range(12_000))
    assert all(abs(length - 1010) <= 101 for length in queue_lengths(group).values())
    assert [primary.shards for primary in app.admin.shards()] == [4, 4, 4]


def test_a_long_backlog_on_one_shard_starves_no_other(app):
    note, ran = recording_job(app)
    with app.batch() as batch:
        batch.add_many(note, [("first shard",)] * 20_000)
    for number in range(MIN_SHARDS):
        note.enqueue(number)
    run_burst(app, concurrency=1)
    assert sum(value != "first shard" for value in ran[:10_000]) >= MIN_SHARDS - 1


def test_a_worker_has_three_connections_a_shard_whatever_its_queues(app, group):
    def connections():
        return sum(len(group.client(node).client_list()) for node in group.nodes)

    def waiting():
        return sum(group.client(node).info("clients")["blocked_clients"] for node in group.nodes)

    before = connections()
    with Worker(app, queues=[f"queue-{number}" for number in range(50)], concurrency=100):
        wait_until(lambda: waiting() == MIN_SHARDS)
        assert connections() - before <= 3 * MIN_SHARDS + len(group.nodes)


def test_shards_are_added_under_load_and_keep_pauses_and_unique_keys(app, group, project):
    note, ran = recording_job(app)
    unique = app.job(lambda number: None, name="unique", unique=True, queue="paused")
    ids = [unique.enqueue(number).id for number in range(MIN_SHARDS)]
    app.admin.pause("paused")
    with Worker(app), BackgroundProducer(note) as stream:
        stream.wait_for_more()
        grown = project.cli("shards", "24", "--json")
        assert [primary["shards"] for primary in json.loads(grown.stdout)] == [8, 8, 8]
        later = sidework.App(group.url)
        for _ in range(24):
            later.push("note", ["paused"], queue="paused")
        for number in range(1, 25):
            later.push("note", [-number])
        wait_until(lambda: set(ran) >= {*range(-24, 0)})
        assert len(queue_lengths(group, "paused")) == 24
    run_burst(app)
    assert sorted(ran) == sorted([*range(-24, 0), *stream.accepted]) and not stream.refused
    assert len(group.keys("*stat:processed")) == 24
    assert [unique.enqueue(number).id for number in range(MIN_SHARDS)] == ids
    assert "cannot be lowered" in project.cli("shards", "12").stderr
    assert "at most" in project.cli("shards", "1000").stderr


def test_one_server_has_one_shard_and_cannot_have_more(shared_group):
    admin = sidework.App(shared_group("single").url).admin
    assert [primary.shards for primary in admin.shards()] == [1]
    with pytest.raises(sidework.ArgumentError, match=r"redis\+cluster://"):
        admin.grow(24)


def test_the_doctor_reports_uneven_shards_and_full_coverage():
    with ClusterGroup(primaries=2, down_after=30) as group:
        app = sidework.App(group.url)
        assert by_topic(app, "shards") == [("ok", "12 shards on 2 nodes.")]
        assert by_topic(app, "coverage") == [("ok", "cluster-require-full-coverage is no.")]
        for index in range(3):
            group.move_slot(shard(index).prefix)
        group.client(group.nodes[1]).config_set("cluster-require-full-coverage", "yes")
        ((level, text),) = by_topic(app, "shards")
        assert level == "warning" and "from 3 to 9 each" in text
        (_, (level, text)) = by_topic(app, "coverage")
        assert level == "warning" and text.startswith(f"127.0.0.1:{group.nodes[1].port}: ")


def test_slots_move_under_load_and_no_job_is_lost_or_repeated(caplog):
    with ClusterGroup(down_after=30) as group, Gate() as gate:
        app, starts = sidework.App(group.url), []
        note, ran = recording_job(app)
        long = app.job(
            lambda number: starts.append(number) or gate.wait(), name="long", keep_result=60
        )
        with Worker(app, concurrency=20, timeout=0), Worker(app, concurrency=20, timeout=0):
            handles = [long.enqueue(number) for number in range(MIN_SHARDS)]
            with (
                BackgroundProducer(recording_job(sidework.App(group.url))[0]) as stream,
                app.batch(on_success=note.bind(0)) as batch,
            ):
                batch.add(note.using(delay=0.5).bind(-1))
                for index in (0, 5, 0, 11):
                    group.move_slot(shard(index).prefix, halfway=stream.wait_for_more)
                    group.wait_until_stable()
            gate.set()
            assert all(handle.result(15) for handle in handles)
            wait_until(
                lambda: len(ran) >= len(stream.accepted) + 2 and count_claimed_in(group) == 0
            )
        assert sorted(ran) == [-1, 0, *stream.accepted] and not stream.refused
        assert sorted(starts) == list(range(MIN_SHARDS))
        assert "is gone" not in caplog.text


def test_primaries_fail_over_under_load_and_no_accepted_job_is_lost(caplog):
    with ClusterGroup(replicas=1, down_after=1.5) as group:
        app = sidework.App(group.url)
        _, ran = recording_job(app)
        with Worker(app), Worker(app):
            with BackgroundProducer(recording_job(sidework.App(group.url))[0]) as stream:
                for crash in (False, True):
                    stream.wait_for_more()
                    group.fail_over(group.primary(shard(0).prefix), crash=crash)
                    stream.wait_for_more()
                    group.wait_until_stable()
            wait_until(
                lambda: set(ran) >= stream.accepted.keys() and app.admin.stats().enqueued == 0
            )
            assert len(app.admin.processes()) == 2
        assert "is gone" not in caplog.text


@pytest.mark.parametrize("fault", ["stop", "freeze"])
def test_the_others_work_on_while_the_first_node_is_down(fault):
    with ClusterGroup("--appendonly", "yes", down_after=1) as group:
        app, first = sidework.App(group.url, redis_timeout=0.5), group.primary(shard(0).prefix)
        note, ran = recording_job(app, keep_result=60)
        app.admin.grow(24)
        note.enqueue_many((-number,) for number in range(1, 1001))
        getattr(group, fault)(first)

        app = sidework.App(group.url, redis_timeout=0.5)
        note, ran = recording_job(app, keep_result=60)
        with Worker(app, timeout=0):
            handles = [note.enqueue(number) for number in range(48)]
            wait_until(lambda: set(ran) >= {*range(48)} and len(ran) > 48 + 600)
            assert handles[-1].result(15) is None
            assert note.using(delay=3600).enqueue("never").cancel() == "cancelled"
            with pytest.raises(sidework.Unavailable), app.batch():
                pass
            group.heal()
            wait_until(lambda: len(ran) >= 1048)
        assert sorted(ran) == list(range(-1000, 48))


@pytest.mark.parametrize("fault", ["stop", "freeze"])
def test_enqueue_raises_in_bounded_time_when_every_node_is_down(fault):
    with ClusterGroup(down_after=30) as group:
        apps = [sidework.App(group.url, redis_timeout=0.2) for _ in range(2)]
        apps[0].push("note", [0])
        for node in group.nodes:
            getattr(group, fault)(node)
        for app in apps:
            started = time.monotonic()
            with pytest.raises(sidework.Unavailable):
                recording_job(app)[0].enqueue_many([(0,)] * 1000)
            assert time.monotonic() - started < 6


def test_a_result_is_waited_for_while_its_slot_moves():
    with ClusterGroup(down_after=30) as group, ThreadPoolExecutor(1) as pool:
        app = sidework.App(group.url)
        job = app.job(lambda: 7, name="job", keep_result=60)
        handles = [job.enqueue() for _ in range(2 * MIN_SHARDS)]
        run_burst(app)
        keys, answers = shard(5), []
        source = group.primary(keys.prefix)
        handle = next(
            each for each in handles if group.execute(source, "EXISTS", keys("result", each.id))
        )

        def redirects():
            return group.client(source).info("errorstats").get("errorstat_ASK", {}).get("count", 0)

        def ask_meanwhile():
            target = next(node for node in group.primaries() if node is not source)
            group.execute(
                source, "MIGRATE", HOST, target.port, keys("result", handle.id), 0, 10_000
            )
            answers.append(answer := pool.submit(handle.result, 10))
            wait_until(lambda: answer.done() or redirects() > 4)

        group.move_slot(keys.prefix, halfway=ask_meanwhile)
        assert answers[0].result() == 7
