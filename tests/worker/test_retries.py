import json
from datetime import UTC, datetime, timedelta

import pytest

import sidework
from tests.support import wait_until
from tests.support.payloads import (
    backtrace_lines,
    make_due,
    payloads_in,
    raw_payload,
    seconds_until_due,
    server_time,
)
from tests.support.workers import count_claimed, define_job, run_burst


def fail(*args):
    raise ValueError("no luck")


def test_a_failure_waits_in_retry_with_sidekiqs_fields(app, redis, mode):
    handle = define_job(app, mode, fail, queue="mail").enqueue(1)
    run_burst(app)
    (first,) = payloads_in(redis, "retry")
    expected = {"jid": handle.id, "queue": "mail", "args": [1], "retry_count": 0}
    assert (
        first.items()
        >= (expected | {"error_class": "ValueError", "error_message": "no luck"}).items()
    )
    assert isinstance(first["failed_at"], float) and "retried_at" not in first
    assert backtrace_lines(first)[0].endswith('in fail: raise ValueError("no luck")')

    make_due(redis, "retry")
    run_burst(app)
    (second,) = payloads_in(redis, "retry")
    assert (second["retry_count"], second["failed_at"]) == (1, first["failed_at"])
    assert second["retried_at"] > second["enqueued_at"] > first["enqueued_at"]
    assert redis.mget("stat:processed", "stat:failed") == ["2", "2"]
    assert count_claimed(redis) == 0


def test_delays_are_sidekiqs_and_end_after_25_retries(app, redis):
    app.job(fail, name="job")
    redis.lpush(
        "queue:default",
        *(raw_payload("job", retry=True, retry_count=n, failed_at=1.0) for n in range(25)),
    )
    before = server_time(redis)
    run_burst(app)
    after = server_time(redis)
    due = {
        json.loads(raw)["retry_count"]: score
        for raw, score in redis.zrange("retry", 0, -1, withscores=True)
    }
    assert sorted(due) == list(range(1, 25))
    for count, score in due.items():
        assert before <= score - count**4 - 15 <= after + 10 * (count + 1)
    assert [entry["retry_count"] for entry in payloads_in(redis, "dead")] == [25]


@pytest.mark.parametrize("retry", [0, 3])
def test_a_job_runs_once_more_than_its_retries_and_then_is_dead(app, redis, mode, retry):
    attempts, asked, deaths = [], [], []

    def body():
        attempts.append(sidework.current().attempt)
        fail()

    job = define_job(
        app,
        mode,
        body,
        retry=retry,
        backoff=lambda attempt, error: asked.append((attempt, str(error))) or 0,
    )
    job.on_dead(lambda context, error: deaths.append((context.id, context.attempt, str(error))))
    handle = job.enqueue()
    run_burst(app)
    assert attempts == list(range(1, retry + 2))
    assert asked == [(attempt, "no luck") for attempt in attempts[:-1]]
    assert deaths == [(handle.id, retry + 1, "no luck")]
    assert [entry["retry_count"] for entry in payloads_in(redis, "dead")] == [retry]
    assert not redis.exists("retry")


@pytest.mark.parametrize("delay", [500, timedelta(seconds=500)])
def test_backoff_sets_the_delay(app, redis, delay):
    app.job(fail, backoff=lambda attempt, error: delay).enqueue()
    run_burst(app)
    assert 490 < seconds_until_due(redis, "retry")[0] <= 500


@pytest.mark.parametrize(
    "backoff", [lambda *_: 1 / 0, lambda *_: "soon", lambda *_: float("nan"), lambda *_: None]
)
def test_a_broken_backoff_is_logged_and_the_default_applies(app, redis, caplog, backoff):
    app.job(fail, backoff=backoff).enqueue()
    run_burst(app)
    assert 10 < seconds_until_due(redis, "retry")[0] <= 25
    assert payloads_in(redis, "retry")[0]["error_class"] == "ValueError"
    assert "backoff failed" in caplog.text


def test_snooze_costs_no_attempt_and_is_no_failure(app, redis, mode):
    attempts, errors = [], []

    def body():
        attempts.append(sidework.current().attempt)
        if len(attempts) < 3:
            raise sidework.Snooze(0 if len(attempts) == 1 else timedelta(minutes=5))

    app.on("error")(lambda context, error: errors.append(error))
    define_job(app, mode, body, retry=0).enqueue()
    run_burst(app)
    assert 290 < seconds_until_due(redis, "schedule")[0] <= 300
    assert (
        not {"retry_count", "enqueued_at", "error_class"} & payloads_in(redis, "schedule")[0].keys()
    )
    make_due(redis, "schedule")
    run_burst(app)
    assert (attempts, errors) == ([1, 1, 1], [])
    assert not redis.exists("schedule", "retry", "dead", "stat:failed")


def test_give_up_goes_to_dead_at_once_with_its_cause(app, redis, mode):
    def body():
        try:
            fail()
        except ValueError as error:
            raise sidework.GiveUp("card is stolen") from error

    define_job(app, mode, body).enqueue()
    run_burst(app)
    (entry,) = payloads_in(redis, "dead")
    assert (entry["error_class"], entry["error_message"]) == ("sidework.GiveUp", "card is stolen")
    assert "Caused by ValueError: no luck" in backtrace_lines(entry)


def test_an_expired_job_is_dropped_unrun(app, redis, mode):
    ran = []
    job = define_job(app, mode, lambda word: ran.append(word))
    job.using(expires=0.01).enqueue("stale")
    job.using(expires=datetime.now(UTC) + timedelta(seconds=0.2)).enqueue("stale too")
    job.using(expires=60).enqueue("fresh")
    expired = server_time(redis) + 0.2
    wait_until(lambda: server_time(redis) > expired)
    run_burst(app)
    assert ran == ["fresh"]
    assert not redis.exists("queue:default", "retry", "dead") and count_claimed(redis) == 0


def test_sidekiqs_retry_options_are_obeyed(app, redis):
    app.job(fail, name="job")
    redis.lpush(
        "queue:default",
        raw_payload("job", "dropped", retry=False),
        raw_payload("job", "not buried", retry=0, dead=False),
        raw_payload("job", "moved", retry_queue="slow"),
        raw_payload(
            "job",
            "out of time",
            retry_for=60,
            retry_count=0,
            failed_at=int(server_time(redis) - 100) * 1000,
        ),
    )
    run_burst(app)
    assert [(entry["args"], entry["queue"]) for entry in payloads_in(redis, "retry")] == [
        (["moved"], "slow")
    ]
    assert [entry["args"] for entry in payloads_in(redis, "dead")] == [["out of time"]]


def test_equal_jobs_without_an_id_stay_two(app, redis):
    app.job(fail, name="job")
    redis.lpush("queue:default", *['{"class":"job","args":[]}'] * 2)
    run_burst(app)
    assert len({entry["jid"] for entry in payloads_in(redis, "retry")}) == 2


def test_arguments_and_unknown_fields_keep_their_bytes_through_every_move(app, redis):
    args = (
        '[9223372036854775809, [], {}, 1.0, 1e-07, "\\u00e9", '
        '{"queue":"x","enqueued_at":1,"retry_count":9}]'
    )
    extra = '"extra":{"big": 1180591620717411303424, "none": []}'
    seen = []

    @app.job(name="job", retry=1, backoff=lambda *_: 0)
    def job(*given):
        seen.append(list(given))
        raise sidework.Snooze(0) if len(seen) == 1 else ValueError()

    redis.zadd("schedule", {f'{{"args":{args},{extra},"class":"job","jid":"1"}}': 1})
    run_burst(app)
    (raw,) = redis.zrange("dead", 0, -1)
    assert args in raw and extra in raw
    assert seen == [json.loads(args)] * 3


def test_dead_keeps_180_days_and_any_number(app, redis):
    day = 86400
    redis.zadd(
        "dead",
        {"old": server_time(redis) - 181 * day}
        | dict.fromkeys(range(10_050), server_time(redis) - 179 * day),
    )
    run_burst(app)
    assert redis.zcard("dead") == 10_050 and redis.zscore("dead", "old") is None


def test_dead_can_be_capped(server, redis):
    redis.zadd("dead", {age: server_time(redis) - age for age in (1, 2, 3, 4)})
    run_burst(sidework.App(max_dead=2))
    assert redis.zrange("dead", 0, -1) == ["2", "1"]
