"""A cancel finds its job while entries move, and a scan reads a bounded amount at a time."""

import json
import time

import pytest

import sidework
from sidework.storage import cancel, locations
from sidework.storage.features import resumable
from sidework.storage.plans import Command
from tests.support import wait_until
from tests.support.payloads import raw_payload


def watched(app, plan, between):
    """Run a plan, and call `between` with each reply."""

    def steps():
        resume, reply = plan.send, None
        while True:
            try:
                request = resume(reply)
            except StopIteration as end:
                return end.value
            try:
                resume, reply = plan.send, (yield request)
            except sidework.Error as error:
                resume, reply = plan.throw, error
            else:
                if isinstance(request, Command):
                    between(reply)

    return app.producer.store.run(steps())


@pytest.mark.parametrize("requeued", [0, 50])
def test_a_queued_job_is_found_while_those_behind_it_are_deleted(app, redis, requeued):
    def change(reply):
        if isinstance(reply, list) and len(reply) == 1 and b":" in str(reply[0]).encode():
            redis.ltrim("queue:default", 100, -1)
            for _ in range(requeued):
                redis.rpush("queue:default", raw_payload("other"))

    redis.sadd("queues", "default")
    redis.rpush("queue:default", *(raw_payload("other", jid=f"<{n}>") for n in range(4000)))
    assert watched(app, locations.find(app.producer.store.keys, "<2001>", ["queued"]), change)
    assert redis.llen("queue:default") < 4000


def test_a_debounced_job_is_found_while_calls_replace_it(app, redis):
    @app.job(unique=sidework.Unique(key=lambda: 0, debounce=3600, max_wait=7200))
    def index(version: int): ...

    redis.zadd(
        "schedule", {raw_payload("other", jid=str(n)): time.time() + 3600 for n in range(5000)}
    )
    handle, calls = index.enqueue(0), []

    def replace(reply):
        calls.append(reply)
        if reply != b"cancelled":
            index.enqueue(len(calls))

    keys = app.producer.store.keys
    assert watched(app, locations.find(keys, handle.id, ["scheduled"]), replace)
    assert watched(app, cancel.cancel(keys, handle.id), replace) == "cancelled"
    assert (redis.zcard("schedule"), len(calls) < 6) == (5000, True)


def test_the_entry_of_a_canceller_that_dies_has_no_ttl_and_is_removed_in_time(app, redis):
    with pytest.raises(ZeroDivisionError):
        watched(app, cancel.cancel(app.producer.store.keys, "abc"), lambda reply: 1 / 0)
    due = redis.zscore("sidework:timers", "cancel abc")
    assert app.handle("other").cancel() == "unknown"
    assert (redis.ttl("sidework:cancels"), redis.zscore("sidework:timers", "cancel abc")) == (
        -1,
        due,
    )
    redis.zadd("sidework:timers", {"cancel abc": 1})
    with sidework.Worker(app):
        wait_until(lambda: not redis.exists("sidework:cancels"))


def test_large_steps_are_loaded_a_few_at_a_time(app, redis):
    stored = {f"step:{n}": b"x" * (600_000 if n < 30 else 1) for n in range(2000)}
    redis.hset("it-abc", mapping=stored)
    sizes = []
    plan = resumable.load(app.producer.store.keys, "abc")
    assert watched(app, plan, lambda reply: sizes.append(sum(map(len, reply[1])))) == stored
    assert max(sizes) < 4_000_000


def rubys_cancel(redis, jid):
    """What `cancel!` does in Sidekiq 7.3 and 8."""
    redis.hsetnx(f"it-{jid}", "cancelled", int(time.time()))
    redis.expire(f"it-{jid}", 30 * 86400, nx=True)


@pytest.mark.parametrize("when", ["queued", "retrying", "in a loop", "in a step"])
def test_sidekiqs_cancel_stops_our_job(harness, when):
    @harness.job
    async def work():
        job = harness.current()
        if when == "in a step":
            await job.astep("one", rubys_cancel, harness.redis, job.id)
        async for n in job.aeach(range(10**9)):
            harness.seen.append(n)
            if n == 1:
                rubys_cancel(harness.redis, job.id)
                assert when == "in a loop"
            time.sleep(0.001)

    handle = work.enqueue()
    if when == "queued":
        rubys_cancel(harness.redis, handle.id)
    assert (harness.run_to_end(handle), harness.redis.keys("it-*")) == ("cancelled", [])
    assert harness.seen == {"queued": [], "retrying": [0, 1], "in a step": []}.get(
        when, harness.seen
    )


@pytest.mark.parametrize(
    ("sign", "outcome"), [("state", "stopping"), ("work", "stopping"), ("none", "unknown")]
)
def test_our_cancel_tells_a_job_that_ruby_runs(app, redis, sign, outcome):
    redis.sadd("processes", "host:1:a")
    if sign == "state":
        redis.hset("it-abc", mapping={"ex": 1, "c": 4, "rt": 0})
    elif sign == "work":
        redis.hset("host:1:a:work", "t", json.dumps({"payload": '{"class":"A","jid":"abc"}'}))
    assert app.handle("abc").cancel() == outcome
    stored = redis.hgetall("it-abc")
    assert (stored["c"], stored["cancelled"].isdigit()) == (
        "4" if sign == "state" else "null",
        True,
    )
    assert redis.ttl("it-abc") > 0


def test_a_dead_job_is_not_told_to_stop(app, redis):
    redis.sadd("processes", "host:1:a")
    redis.zadd("dead", {raw_payload("A", jid="abc"): time.time()})
    assert (app.handle("abc").cancel(), redis.exists("it-abc")) == ("unknown", 0)
