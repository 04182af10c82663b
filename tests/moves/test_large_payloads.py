"""Large payloads go round Lua, both ways, and must fare like any others."""

import json

import pytest

from sidework import Concurrency, Worker
from tests.support.manual_worker import ManualWorker

TEXT = 'a "line"\n' * 4000


def numbers(raws):
    payloads = [json.loads(raw) for raw in raws]
    assert all(payload["args"][1] == TEXT for payload in payloads)
    return [payload["args"][0] for payload in payloads]


def queued(redis):
    return numbers(reversed(redis.lrange("queue:default", 0, -1)))


@pytest.fixture
def job(app):
    return app.job(name="job")(lambda number, text: None)


@pytest.fixture
def worker(app, job):
    """It has run one large job, so it expects more."""
    worker = ManualWorker(app, "worker")
    job.enqueue(0, TEXT)
    worker.claimed = worker.exchange({}, want=1)
    worker.claimed = worker.exchange(dict.fromkeys(worker.claimed, "succeeded"), want=0)
    yield worker
    worker.close()


@pytest.fixture
def handles(job, worker, redis):
    """Of three jobs that the worker has claimed unread."""
    handles = [job.enqueue(number, TEXT) for number in (1, 2, 3)]
    worker.claimed = worker.exchange({}, want=5)
    assert (numbers(worker.claimed.values()), len(redis.keys("sidework:aside:*"))) == ([1, 2, 3], 3)
    return handles


@pytest.mark.parametrize(
    "ending", ["succeeded", "retrying", "scheduled", "dead", "queued", "unstarted", "expired"]
)
def test_every_end_moves_the_payload_itself(worker, handles, redis, ending):
    worker.exchange(dict.fromkeys(worker.claimed, ending), want=0)
    places = [
        redis.lrange("queue:default", 0, -1),
        *(redis.zrange(key, 0, -1) for key in ("retry", "schedule", "dead")),
    ]
    stored = sorted(number for raws in places for number in numbers(raws))
    assert stored == ([] if ending in ("succeeded", "expired") else [1, 2, 3])
    assert redis.keys("sidework:aside:*") == []


@pytest.mark.parametrize("how", ["recovery", "lost reply"])
def test_claims_that_are_taken_away_go_back_in_order(worker, handles, redis, how):
    worker.claimed = {}
    worker.recover([]) if how == "recovery" else worker.register()
    assert (queued(redis), redis.keys("sidework:aside:*")) == ([1, 2, 3], [])


def test_an_operator_sees_and_cancels_the_job_itself(app, worker, handles, redis):
    assert sorted(entry.id for entry in app.admin.jobs("running").page().entries) == sorted(
        h.id for h in handles
    )
    assert handles[1].cancel() == "stopping"
    worker.exchange(dict.fromkeys(reversed(worker.claimed), "queued"), want=0)
    assert (queued(redis), redis.keys("sidework:aside:*")) == ([1, 3], [])


def test_a_job_with_ties_is_claimed_in_plain_sight(job, worker, redis):
    job.enqueue(1, TEXT)
    handle = job.using(keep_result=60).enqueue(2, TEXT)
    assert (worker.exchange({}, want=5), queued(redis)) == ({}, [1, 2])
    assert (numbers(worker.exchange({}, want=5).values()), handle.status()) == ([1, 2], "running")


def test_a_limit_sees_each_job_as_it_is_claimed(app, worker):
    limited = app.job(name="limited", limit=Concurrency(1))(lambda number, text: None)
    worker.heartbeat()
    limited.enqueue_many([(1, TEXT), (2, TEXT)])
    assert numbers(worker.exchange({}, want=5).values()) == [1]


def test_a_user_who_may_not_sort_claims_as_usual(job, worker, redis):
    redis.execute_command("ACL", "SETUSER", "default", "-sort")
    job.enqueue(1, TEXT)
    assert (numbers(worker.exchange({}, want=5).values()), redis.keys("sidework:aside:*")) == (
        [1],
        [],
    )


def test_a_large_payload_that_is_no_json_goes_to_dead_as_it_is(app, job, redis):
    redis.lpush("queue:default", raw := '{"class":"job","args":[1,"%s]}' % ("x" * 50_000))
    Worker(app, burst=True).run()
    assert redis.zrange("dead", 0, -1) == [raw]


@pytest.mark.parametrize("tail", ["", ',"tags":["late"]', ',"other":{"args":[]}'])
def test_fields_after_large_arguments_are_no_part_of_them(app, redis, tail):
    ran = []
    job = app.job(name="job")(lambda number, text: ran.append((number, text)))
    job.using(meta={"created_at": 1, "args": []}).enqueue(1, TEXT)
    job.enqueue(2, TEXT)
    job.enqueue(3, text=TEXT)
    redis.lpush("queue:default", *(raw[:-1] + tail + "}" for raw in redis.rpop("queue:default", 3)))
    Worker(app, burst=True).run()
    assert sorted(ran) == [(1, TEXT), (2, TEXT), (3, TEXT)]
