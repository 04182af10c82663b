"""Deploys that add, rename or change a job, and bytes that are not a valid job."""

import json

import pytest

import sidework
from tests.support.payloads import (
    make_due,
    payloads_in,
    raw_payload,
    seconds_until_due,
    server_time,
)
from tests.support.workers import run_burst

GARBAGE = [
    b"",
    b"\xff\x00\xfe",
    b"not json",
    b"null",
    b'["class"]',
    b"{}",
    b'{"kind":"class"}',
    b'{"class":"job","args":[',
    b'{"class":"job","enqueued_at":1.0,"args":[',
]
MALFORMED = [
    b'{"class":"job"}',
    b'{"class":7,"args":[]}',
    b'{"class":"job","args":{}}',
    b'{"class":"job","args":"text"}',
    b'{"class":"job","args":[NaN]}',
    b'{"class":"job","args":["\xff"]}',
    b'{"class":"job","args":'
    + b"[" * 10**6
    + b"]" * 10**6
    + b"}",  # Python 3.15 can read 100,000 levels.
]


def test_an_unknown_job_waits_for_a_worker_that_knows_it_at_no_cost(server, redis):
    old, new, attempts, errors = sidework.App(), sidework.App(), [], []
    old.on("error")(lambda context, error: errors.append(error))
    old.job(lambda: None, name="send_mail")
    new.job(
        lambda: attempts.append(sidework.current().attempt), name="send_mails", retry=0
    ).enqueue()
    for _ in range(3):
        run_burst(old)
        (entry,) = payloads_in(redis, "retry")
        assert (
            entry["error_class"] == "sidework.UnknownJob"
            and "Did you mean 'send_mail'" in entry["error_message"]
        )
        assert (entry["queue"], entry["retry_count"], type(entry["failed_at"])) == (
            "default",
            0,
            float,
        )
        make_due(redis, "retry")
    run_burst(new)
    assert (attempts, errors) == ([1], [])
    assert not redis.exists("retry", "dead", "stat:failed")


@pytest.mark.parametrize(
    "call",
    [{"args": [1, 2]}, {"args": []}, {"args": ["one"]}, {"args": [1], "kwargs": {"urgent": True}}],
    ids=str,
)
def test_arguments_that_do_not_fit_wait_likewise(app, redis, call):
    @app.job(name="job")
    def job(number: int):
        raise AssertionError

    app.push("job", **call, retry=0)
    run_burst(app)
    assert [entry["error_class"] for entry in payloads_in(redis, "retry")] == [
        "sidework.UnknownJob"
    ]


def test_being_unknown_neither_uses_nor_refunds_attempts(app, redis):
    redis.lpush("queue:default", raw_payload("job", retry_count=2, failed_at=1.0, retried_at=2.0))
    run_burst(app)
    attempts = []
    app.job(lambda: attempts.append(sidework.current().attempt), name="job")
    make_due(redis, "retry")
    run_burst(app)
    assert attempts == [4]


def test_an_unknown_job_is_offered_hourly_and_dies_after_20_days(app, redis):
    deaths = []
    app.on("dead")(lambda context, error: deaths.append((context.name, type(error))))
    for days in (19.9, 20.1):
        redis.lpush(
            "queue:default",
            raw_payload(f"aged {days}", unknown_since=server_time(redis) - days * 86400),
        )
    run_burst(app)
    assert [entry["class"] for entry in payloads_in(redis, "retry")] == ["aged 19.9"]
    assert 60 < seconds_until_due(redis, "retry")[0] <= 3600
    assert [entry["class"] for entry in payloads_in(redis, "dead")] == ["aged 20.1"]
    assert deaths == [("aged 20.1", sidework.UnknownJob)]


def test_a_former_name_runs_as_an_alias(app):
    names = []
    app.job(lambda: names.append(sidework.current().name), name="new", aliases=["old"])
    app.push("old")
    run_burst(app)
    assert names == ["new"]


def test_garbage_in_a_queue_goes_to_dead_untouched(app, raw_redis):
    ran = []
    job = app.job(lambda *args: ran.append(args), name="job")
    raw_redis.lpush("queue:default", *GARBAGE, *MALFORMED)
    job.enqueue("after")
    run_burst(app, concurrency=1)
    assert sorted(raw_redis.zrange("dead", 0, -1)) == sorted(GARBAGE + MALFORMED)
    assert ran == [("after",)]


@pytest.mark.parametrize("key", ["schedule", "retry"])
def test_garbage_that_falls_due_goes_to_dead_untouched(app, raw_redis, key):
    ran = []
    app.job(lambda *args: ran.append(args), name="job")
    raw_redis.zadd(key, dict.fromkeys(GARBAGE, 1) | {raw_payload("job", "after") + "\n": 2})
    run_burst(app)
    assert sorted(raw_redis.zrange("dead", 0, -1)) == sorted(GARBAGE)
    assert ran == [("after",)]


def test_fields_of_the_wrong_type_lose_no_job(app, redis):
    def job(*args):
        assert sidework.current().attempt >= 1 and isinstance(sidework.current().meta, dict)
        raise ValueError

    app.job(job, name="job")
    names = (
        "jid queue retry retry_count retry_for retry_queue "
        "failed_at dead meta expires_at crashes uncounted"
    )
    cases = [(name, value) for name in names.split() for value in (None, "", [1], {"a": 1})]
    redis.lpush(
        "queue:default",
        *(raw_payload("job", index, **dict([case])) for index, case in enumerate(cases)),
    )
    run_burst(app)
    stored = [json.loads(raw) for raw in redis.zrange("retry", 0, -1)]
    assert sorted(entry["args"][0] for entry in stored) == list(range(len(cases)))
    assert {entry["error_class"] for entry in stored} == {"ValueError"}
