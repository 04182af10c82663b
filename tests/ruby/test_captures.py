"""Against what Sidekiq 7 and 8 were seen to write. These need no Ruby."""

import json
import re
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

import sidework
from tests.support import wait_until
from tests.support.payloads import backtrace_lines, make_due, payloads_in, raw_payload
from tests.support.workers import Gate, run_burst

CAPTURES = json.loads(Path(__file__).with_name("captures.json").read_text())
WRAPPER = "Sidekiq::ActiveJob::Wrapper"


def put(redis, name):
    """Store a capture where it was found. Returns its payload or its fields."""
    capture = CAPTURES[name]
    key = capture["key"]
    if capture["type"] == "hash":
        redis.hset(key, mapping=capture["fields"])
        return capture["fields"]
    if capture["type"] == "list":
        redis.sadd("queues", key.removeprefix("queue:"))
        redis.lpush(key, capture["raw"])
    else:
        redis.zadd(key, {capture["raw"]: time.time() + 3600})
    return json.loads(capture["raw"])


def test_fresh_and_scheduled_jobs_run(app, redis):
    ran = []
    app.job(lambda *args: ran.append(args), name="OkJob")
    put(redis, "8.1.7-fresh-job")
    put(redis, "8.1.7-scheduled-job")
    make_due(redis, "schedule")
    run_burst(app, concurrency=1)
    assert ran == [(1, "two", {"k": [3.5, None, True]}), (42,)]


def test_a_job_that_failed_in_ruby_goes_on_counting_here(app, redis):
    attempts = []

    def fail():
        raise OSError

    def deeper():
        fail()

    @app.job(name="FailJob", backoff=lambda attempt, error: 0)
    def job(number: int):
        attempts.append(sidework.current().attempt)
        deeper()

    before, theirs = (
        put(redis, "8.1.7-retry-after-1-failure"),
        json.loads(CAPTURES["8.1.7-dead-job"]["raw"]),
    )
    make_due(redis, "retry")
    run_burst(app)
    (ours,) = payloads_in(redis, "dead")
    assert (attempts, ours.keys(), len(backtrace_lines(ours))) == (
        [2, 3],
        theirs.keys(),
        before["backtrace"],
    )
    for field in ("jid", "args", "tags", "retry", "retry_count", "created_at"):
        assert ours[field] == theirs[field]
    # A float means seconds to every version. An integer means milliseconds to 8.
    assert (ours["failed_at"], type(ours["retried_at"])) == (before["failed_at"] / 1000, float)


def test_an_active_job_runs(app, redis):
    ran = []

    @app.job(name="Mail", aliases=["MailJob"], queue="mail")
    def mail(number: int, symbol: str, options: dict[str, int], at: datetime, a: int = 0):
        ran.append((number, symbol, options, at, a))

    put(redis, "8.1.7-activejob-job")
    run_burst(app)
    assert ran == [(1, "sym", {"s": 1}, datetime(2024, 1, 2, tzinfo=UTC), 2)]


@pytest.mark.parametrize(
    "inner",
    [
        "text",
        {"job_class": "Job"},
        {"job_class": "", "arguments": []},
        {"job_class": "Job", "arguments": [1, 2]},
        {
            "job_class": "Job",
            "arguments": [
                {"_aj_serialized": "ActiveJob::Serializers::DurationSerializer", "value": []}
            ],
        },
        {
            "job_class": "Job",
            "arguments": [
                {
                    "_aj_serialized": "ActiveJob::Serializers::X",
                    "value": 1,
                    "_aj_ruby2_keywords": [],
                }
            ]
            * 2,
        },
    ],
)
def test_a_wrapper_that_cannot_be_run_waits_in_retry_as_it_was(app, redis, inner):
    app.job(lambda value: None, name="Job")
    redis.lpush("queue:default", raw_payload(WRAPPER, inner))
    run_burst(app)
    (entry,) = payloads_in(redis, "retry")
    assert (entry["class"], entry["args"], entry["error_class"]) == (
        WRAPPER,
        [inner],
        "sidework.UnknownJob",
    )


def test_a_job_with_the_wrappers_own_name_gets_it_whole(app, redis):
    ran = []
    app.job(lambda inner: ran.append(inner["job_class"]), name=WRAPPER, queue="mail")
    put(redis, "8.1.7-activejob-job")
    run_burst(app)
    assert ran == ["MailJob"]


@pytest.mark.parametrize("version", ["7.3.9", "8.1.7"])
def test_an_iteration_goes_on_at_sidekiqs_cursor(app, redis, version):
    done, key = [], CAPTURES[f"{version}-iteration-state"]["key"]
    app.job(lambda: done.extend(sidework.current().each(range(12))), name="IterJob")
    put(redis, f"{version}-iteration-state")
    redis.lpush("queue:default", raw_payload("IterJob", jid=key.removeprefix("it-")))
    run_burst(app)
    assert (done, redis.exists(key)) == ([10, 11], 0)


@pytest.mark.parametrize("version", ["7.3.9", "8.1.7"])
def test_we_describe_a_worker_with_every_field_that_sidekiq_does(app, redis, version):
    def shape(value):
        if isinstance(value, dict):
            return {name: shape(each) for name, each in value.items()}
        return [shape(each) for each in value] if isinstance(value, list) else type(value)

    theirs = CAPTURES[f"{version}-process-hash"]["fields"]
    with sidework.Worker(app, queues={"default": 2, "low": 1}), Gate() as gate:
        app.job(lambda: gate.wait(), name="slow").enqueue()
        (key,) = wait_until(lambda: redis.keys("*:work"))
        ours, (work,) = redis.hgetall(key.removesuffix(":work")), redis.hvals(key)
    assert ours.keys() >= theirs.keys()
    assert shape(json.loads(ours["info"])).items() >= shape(json.loads(theirs["info"])).items()
    their_work, _ = CAPTURES["8.1.7-work-hash"]["fields"].values()
    assert shape(json.loads(work)).items() >= shape(json.loads(their_work)).items()


def test_our_admin_reads_their_processes_and_jobs(app, redis):
    for version in ("7.3.9", "8.1.7"):
        redis.sadd(
            "processes", json.loads(put(redis, f"{version}-process-hash")["info"])["identity"]
        )
    put(redis, "8.1.7-work-hash")
    shown = {each.version: each for each in app.admin.processes()}
    assert [(each.ours, each.concurrency, each.busy) for each in shown.values()] == [
        (False, 3, 2)
    ] * 2
    assert sorted(job.name for job in shown["8.1.7"].jobs) == ["IterJob", "SlowJob"]

    payload = put(redis, "8.1.7-dead-job")
    entry = app.admin.job(payload["jid"])
    assert (entry.failures, entry.traceback) == (3, CAPTURES["8.1.7-dead-job"]["backtrace_decoded"])
    assert entry.created_at == datetime.fromtimestamp(payload["created_at"] / 1000, UTC)
    assert app.admin.jobs("dead").retry().moved == 1
    retried = json.loads(redis.lindex("queue:default", 0))
    assert retried == payload | {
        "retry_count": 1,
        "enqueued_at": pytest.approx(time.time(), abs=60),
    }


def test_our_metrics_have_sidekiq_8s_keys_and_fields(app, redis):
    app.job(lambda: time.sleep(0.001), name="OkJob").enqueue_many([()] * 10)
    app.job(lambda: 1 / 0, name="FailJob").enqueue_many([()] * 23)
    run_burst(app)
    theirs = CAPTURES["8.1.7-metrics"]
    patterns = {"j|270102|8:59": r"j\|\d{6}\|[12]?\d:\d\d", "j|270102|8:5": r"j\|\d{6}\|[12]?\d:\d"}
    for name, pattern in patterns.items():
        keys = [key for key in redis.keys("j|*") if re.fullmatch(pattern, key)]
        total = {
            field: sum(int(redis.hget(key, field) or 0) for key in keys)
            for field in theirs["hashes"][name]["fields"]
        }
        for field in ("OkJob|p", "FailJob|p", "FailJob|f"):
            assert total[field] == int(theirs["hashes"][name]["fields"][field])
        assert total["OkJob|ms"] >= 9
        assert redis.ttl(keys[0]) == pytest.approx(theirs["hashes"][name]["ttl"], abs=60)
    keys = [
        key for key in redis.keys("h|*") if re.fullmatch(r"h\|OkJob-[1-9]\d?-[12]?\d:[1-5]?\d", key)
    ]
    reads = [word for index in range(26) for word in ("GET", "u16", f"#{index}")]
    counted = sum(sum(redis.execute_command("BITFIELD", key, *reads)) for key in keys)
    assert counted == sum(theirs["histograms"]["h|OkJob-2-8:59"]["u16_counters"])
