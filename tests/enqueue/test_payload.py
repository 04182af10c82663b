"""What an enqueue leaves in Redis, which Sidekiq must be able to read."""

import json
import re
import sys
import time
from datetime import UTC, datetime, timedelta

import pytest

from sidework import App, ArgumentError, Unavailable
from tests.support.payloads import queued_args, queued_payloads


def test_job_is_stored_as_sidekiq_stores_it(app, redis):
    before = time.time()
    handle = app.job(name="Mailer")(lambda *args: None).enqueue(1, "é")
    (payload,) = queued_payloads(redis)
    times = [payload.pop("created_at"), payload.pop("enqueued_at")]
    assert payload == {
        "class": "Mailer",
        "queue": "default",
        "args": [1, "é"],
        "retry": True,
        "jid": handle.id,
    }
    assert re.fullmatch("[0-9a-f]{24}", handle.id)
    assert all(type(each) is float and before - 1 < each < time.time() + 1 for each in times)
    assert redis.smembers("queues") == {"default"}
    assert {key for key in redis.scan_iter() if not key.startswith("sidework:")} == {
        "queues",
        "queue:default",
    }


def test_text_is_compact_utf8_and_whole_seconds_keep_their_point(app, redis, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: 1798880383.0)
        app.push("Mailer", [{"é": [1, 2]}])
    raw = redis.lindex("queue:default", 0)
    assert '"args":[{"é":[1,2]}]' in raw
    assert " " not in raw
    assert type(json.loads(raw)["enqueued_at"]) is float


def test_keywords_and_options_have_their_fields(job, redis):
    deadline = datetime.now(UTC) + timedelta(hours=1)
    job.using(queue="low", retry=0, expires=deadline, meta={"100%": "%b"}).enqueue(1, to="%s")
    job.enqueue(2)
    (payload,) = queued_payloads(redis, "low")
    assert (payload["args"], payload["kwargs"], payload["retry"]) == ([1], {"to": "%s"}, 0)
    assert (payload["meta"], payload["expires_at"]) == ({"100%": "%b"}, deadline.timestamp())
    assert not queued_payloads(redis)[0].keys() & {"kwargs", "meta", "expires_at"}


@pytest.mark.parametrize("option", ["seconds", "timedelta", "at"])
def test_later_job_waits_in_schedule_and_has_no_enqueued_at(job, redis, option):
    start, hour = time.time(), timedelta(hours=1)
    when = {
        "seconds": {"delay": 3600},
        "timedelta": {"delay": hour},
        "at": {"at": datetime.now(UTC) + hour},
    }
    job.using(queue="low", **when[option]).enqueue(2**70, [])
    ((raw, due),) = redis.zrange("schedule", 0, -1, withscores=True)
    payload = json.loads(raw)
    assert start + 3599 < due < time.time() + 3601
    assert (payload["queue"], payload["args"]) == ("low", [2**70, []])
    assert not payload.keys() & {"enqueued_at", "at"}
    assert not redis.exists("queue:low")


@pytest.mark.parametrize(
    "when", [{"delay": 0}, {"delay": -5}, {"at": datetime(2001, 1, 1, tzinfo=UTC)}]
)
def test_job_that_is_already_due_goes_to_its_queue(job, redis, when):
    job.using(**when).enqueue()
    assert type(queued_payloads(redis)[0]["enqueued_at"]) is float
    assert not redis.exists("schedule")


def test_expiry_counts_from_each_enqueue_and_leaves_the_arguments_alone(job, redis):
    call = job.using(expires=60).bind({"expires_at": 2**70})
    start = time.time()
    call.enqueue()
    (payload,) = queued_payloads(redis)
    assert start + 59.999 < payload["expires_at"] < time.time() + 60.001
    assert payload["args"] == [{"expires_at": 2**70}]


def test_later_using_replaces_the_due_time(job, redis):
    job.using(delay=60, queue="low").using(at=datetime.now(UTC) - timedelta(1)).enqueue()
    assert len(queued_payloads(redis, "low")) == 1


def test_bound_call_is_fixed_and_makes_a_new_job_each_time(job, redis):
    items = [1]
    call = job.bind(items)
    items.append(2)
    assert call.enqueue().id != call.enqueue().id
    assert queued_args(redis) == [[[1]], [[1]]]


def test_push_enqueues_a_job_that_is_defined_elsewhere(app, redis):
    handle = app.push("Billing::Charge", [1, "x"], queue="ruby", retry=3)
    (payload,) = queued_payloads(redis, "ruby")
    assert [payload[key] for key in ("class", "args", "retry", "jid")] == [
        "Billing::Charge",
        [1, "x"],
        3,
        handle.id,
    ]


def test_queue_key_of_another_type_is_reported(job, redis):
    redis.set("queue:default", "not a list")
    with pytest.raises(Unavailable, match="refused the queue default"):
        job.enqueue()


def test_huge_argument_is_refused_with_a_hint(job, redis):
    with pytest.raises(
        ArgumentError, match=r"50,000,\d+ bytes is over the limit of 16,777,216.*max_payload"
    ):
        job.enqueue("x" * 50_000_000)
    assert redis.dbsize() == 0


def test_size_limit_can_be_raised(redis):
    App(max_payload=30_000_000).push("Big", ["x" * 20_000_000])
    assert len(queued_args(redis)[0][0]) == 20_000_000


def test_size_limit_counts_the_whole_payload_on_every_path(redis):
    app = App(max_payload=1000)
    job = app.job(name="job")(lambda text: None).using(meta={"note": "m" * 500})
    text = "x" * 500
    for attempt in (lambda: job.enqueue(text), lambda: job.enqueue_many([(text,)])):
        with pytest.raises(ArgumentError, match="over the limit of 1,000"):
            attempt()
    with pytest.raises(ArgumentError, match="over the limit of 1,000"):
        app.enqueue_all([job.bind(text)])
    assert redis.dbsize() == 0


def test_job_is_still_an_ordinary_function():
    @App().job
    def double(number: int) -> int:
        """Twice the number."""
        return 2 * number

    assert (double(2), double.__name__, double.__doc__) == (4, "double", "Twice the number.")
    assert double.name == f"{__name__}.double"


@pytest.mark.parametrize(
    ("argv", "name"),
    [(["tool.py"], "tool.send"), (["shop/tool.py"], "shop.tool.send"), (["-m", "shop.tool"], None)],
)
def test_script_names_its_jobs_as_its_import_would(project, redis, argv, name):
    (project.path / "shop").mkdir()
    (project.path / "shop/__init__.py").touch()
    for module in ("tool", "shop/tool"):
        project.write("@app.job\ndef send(): ...\nsend.enqueue()", name=module, load=False)
    assert project.spawn(sys.executable, *argv, env={"PYTHONPATH": str(project.path)}).wait() == 0
    assert queued_payloads(redis)[0]["class"] == (name or "shop.tool.send")
