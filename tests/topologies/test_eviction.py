"""Servers that evict keys when they are full."""

import asyncio
import json

import pytest

from sidework import App, Concurrency, Unavailable, Worker
from sidework.storage import outbox
from tests.support import wait_until
from tests.support.keys import seconds_left
from tests.support.workers import run_burst


def evict_all_that_can_be(redis):
    redis.set("cached", "value", ex=3600)
    redis.config_set("maxmemory", 1)
    wait_until(lambda: not any(db["expires"] for db in redis.info("keyspace").values()))
    redis.config_set("maxmemory", 0)


def deliver(app, id="row"):
    store, entry = app.producer.store, (b'{"queue":"default"}', b'{"args":[1]}')
    row = outbox.unpack(outbox.pack(store, [entry]))
    return store.run(outbox.deliver(store, id, row))


@pytest.fixture
def evicting(group):
    """Sets every node's policy."""

    def set_policy(policy):
        for node in group.nodes:
            group.client(node).config_set("maxmemory-policy", policy)

    yield set_policy
    set_policy("noeviction")


@pytest.mark.parametrize("policy", ["allkeys-lru", "allkeys-random"])
def test_producers_and_workers_refuse_it_before_any_write(group, app, evicting, policy):
    evicting(policy)
    job = app.job(lambda text: None, name="job")
    for attempt in (
        lambda: job.enqueue("small"),
        lambda: job.enqueue("x" * 100_000),
        lambda: job.enqueue_many([("a",), ("b",)]),
        lambda: asyncio.run(job.aenqueue("async")),
        lambda: deliver(app),
        lambda: run_burst(app),
    ):
        with pytest.raises(Unavailable, match=f"{policy}.*noeviction.*allow_eviction=true"):
            attempt()
    assert group.keys() == []
    assert app.admin.stats().processes == 0
    assert {each.level for each in app.admin.doctor() if each.topic == "eviction"} == {"problem"}

    allowed, ran = App(f"{group.url}?allow_eviction=true"), []
    allowed.job(lambda text: ran.append(text), name="job").enqueue("allowed")
    run_burst(allowed)
    assert ran == ["allowed"]
    evicting("volatile-lru")
    assert job.enqueue("cured").id


def test_a_producer_notices_a_change_of_policy(app, evicting):
    def is_refused():
        try:
            app.push("job")
        except Unavailable as error:
            return "allkeys-lfu" in str(error)

    assert not is_refused()
    evicting("allkeys-lfu")
    wait_until(is_refused)


@pytest.mark.server("--maxmemory-policy", "volatile-lru")
@pytest.mark.parametrize("size", [10, 100_000])
def test_a_resend_after_an_eviction_makes_no_second_job(proxy, redis, size):
    def evict_once_stored(_):
        if stored := redis.llen("queue:default") == 1:
            evict_all_that_can_be(redis)
        return stored

    swallowed = proxy.swallow_reply(reply=evict_once_stored)
    App(proxy.url).push("job", ["x" * size])
    assert swallowed.is_set()
    assert [len(json.loads(raw)["args"][0]) for raw in redis.lrange("queue:default", 0, -1)] == [
        size
    ]


@pytest.mark.server("--maxmemory-policy", "volatile-ttl")
def test_an_outbox_row_is_stored_once_through_evictions(server, redis):
    app = App(server.url)
    for _ in range(2):
        _, shards = deliver(app)
        evict_all_that_can_be(redis)
    assert seconds_left(redis, "sidework:delivered:row") > 29 * 86400
    app.producer.store.run(outbox.forget({"row": shards}))
    evict_all_that_can_be(redis)
    deliver(app)
    assert (redis.llen("queue:default"), redis.get("sidework:delivered:row")) == (1, "")
    assert 0 < seconds_left(redis, "sidework:delivered:row") <= 300


def test_producer_ids_and_markers_are_deleted_when_due_by_producers_and_by_workers(server, redis):
    app = App(server.url)
    app.job(lambda: None, name="job").enqueue()
    for number in range(20):
        deliver(app, f"old {number}")
    old = redis.keys("sidework:lane:*") + redis.keys("sidework:delivered:*")
    assert sorted(redis.zrange("sidework:expiries", 0, -1)) == sorted(old)
    redis.zadd("sidework:expiries", dict.fromkeys(old, 1))
    deliver(app, "new")
    assert redis.exists(*old) == len(old) - 8
    redis.delete("queue:default")
    run_burst(app)
    assert redis.exists(*old) == 0
    assert redis.exists("sidework:delivered:new")


@pytest.mark.server("--maxmemory", "8mb", "--maxmemory-policy", "volatile-ttl")
def test_every_job_runs_once_on_a_server_that_a_cache_keeps_full(server, redis, caplog):
    app, ran, failed = App(server.url), [], set()

    def work(number):
        redis.set(f"cached {number} {len(failed)}", "x" * 100_000, ex=10**9)  # Evicted after ours.
        if number % 10 == 0 and number not in failed:
            failed.add(number)
            raise ValueError
        ran.append(number)

    options = {"backoff": lambda *_: 0, "keep_result": 60}
    member = app.job(work, name="member", limit=Concurrency(3), **options)
    unique = app.job(work, name="unique", unique=True, **options)
    with Worker(app), Worker(app):
        with app.batch(on_success=member.bind(301)) as batch:
            batch.add_many(member, zip(range(150)))
        unique.enqueue_many(zip(range(150, 301)))
        wait_until(lambda: len(ran) >= 302, 30)
    assert sorted(ran) == list(range(302))
    assert redis.info("stats")["evicted_keys"] > 200
    assert "is gone" not in caplog.text
