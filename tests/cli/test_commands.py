import json
import time

import pytest
from click.testing import CliRunner

from sidework import Worker, current
from sidework.admin import STATES
from sidework.cli import listing, sidework
from tests.support import wait_until
from tests.support.seeding import (
    INVALID_PAYLOADS,
    STATE_KEYS,
    failed_payload,
    numbered_payload,
    register_process,
    store_payloads,
    stored_numbers,
)

ID = f"{1:024x}"


def test_stats_and_queues(cli, redis):
    store_payloads(
        redis, "queued", [numbered_payload(n, enqueued_at=time.time() - 600) for n in range(1200)]
    )
    store_payloads(redis, "dead", [failed_payload(1)])
    stats = cli("stats", "--json")
    expected = {
        "enqueued": 1200,
        "waiting": 0,
        "scheduled": 0,
        "retry": 0,
        "dead": 1,
        "processed": 0,
        "failed": 0,
    }
    assert {name: stats[name] for name in expected} == expected
    assert cli("stats").split()[:2] == ["enqueued", "1,200"]
    assert len(cli("stats", "--days", 3, "--json")["history"]) == 3
    assert cli("queues").splitlines()[1].split() == [
        "default",
        "1,200",
        "10",
        "min",
        "0",
        "no",
        "worker",
    ]
    cli("pause", "default")
    assert [queue["paused"] for queue in cli("queues", "--json")] == [True]
    assert "Did you mean 'default'" in cli("resume", "defualt", status=1)
    assert cli("resume", "default") == "Resumed default.\n"
    assert "Did you mean 'default'" in cli("pause", "defualt", status=1)


def test_pause_warns_of_a_sidekiq_that_will_ignore_it(cli, redis):
    register_process(redis, queues=["ruby"])
    assert ["Sidekiq serves" in cli("pause", queue) for queue in ("ruby", "default")] == [
        True,
        False,
    ]


def test_the_url_option_beats_the_variable(cli, start_server):
    other = start_server().url
    cli("enqueue", "Job", "[]", "--url", other)
    assert (
        cli("stats", "--json")["enqueued"],
        cli("stats", "--json", "--url", other)["enqueued"],
    ) == (0, 1)


def test_a_server_that_is_away_gets_one_sentence(cli, tmp_path):
    output = cli("stats", "--url", f"unix://{tmp_path}/none.sock", status=1)
    assert output.startswith("Error: Redis at")
    assert output.count("\n") == 1


def test_jobs_lists_and_searches(cli, redis):
    assert (cli("jobs", "dead"), cli("jobs", "dead", "--json")) == ("No job is in dead.\n", [])
    store_payloads(
        redis, "retry", [failed_payload(n, kwargs={"token": "t0p"}) for n in range(2500)]
    )
    output = cli("jobs", "retry")
    assert "first 25" in output
    assert [
        part in output.splitlines()[2]
        for part in (ID, 'Job(1, token="***")', "ValueError: no good")
    ] == [True] * 3
    assert [job["args"] for job in cli("jobs", "retry", "-n", 0, "--json")] == [
        [n] for n in range(2500)
    ]
    assert [job["args"] for job in cli("jobs", "retry", "--search", "2499", "--json")] == [[2499]]


def test_the_commands_know_every_state():
    assert tuple(listing.jobs.params[0].type.choices) == STATES


def test_show_and_why(cli, redis):
    store_payloads(
        redis,
        "dead",
        [
            failed_payload(
                1, kwargs={"password": "hunter2"}, error_backtrace=["a.rb:1"], meta={"tenant": 7}
            )
        ],
    )
    output = cli("show", ID)
    assert all(
        part in output
        for part in ('password="***"', "ValueError: no good\n  a.rb:1", '{"tenant": 7}', "died")
    )
    assert cli("show", ID, "--reveal", "--json")["kwargs"] == {"password": "hunter2"}
    assert cli("why", ID).startswith("It is dead")
    assert "no job 'other'" in cli("show", "other", status=1)


def test_a_group_of_errors_is_retried_at_a_rate(cli, redis):
    store_payloads(
        redis,
        "dead",
        [failed_payload(n, "KeyError" if n % 3 else "OSError", f"at {n}") for n in range(90)],
    )
    store_payloads(redis, "retry", [failed_payload(100)])
    groups = cli("errors", "--json")
    assert [(group["state"], group["count"]) for group in groups] == [
        ("dead", 60),
        ("dead", 30),
        ("retry", 1),
    ]
    assert f"sidework retry dead --group {groups[0]['id']}" in cli("errors")
    assert cli("retry", "dead", "--group", groups[0]["id"], "--rate", 5) == "Retried 60 jobs.\n"
    assert (redis.zcard("schedule"), redis.zcard("dead")) == (60, 30)


def test_jobs_are_moved_by_id_by_filter_or_all_at_once(cli, redis):
    store_payloads(redis, "dead", [failed_payload(n, name=f"Job{n % 2}") for n in range(6)])
    assert "ids, a filter, or --all" in cli("retry", "dead", status=2)
    assert "must be some text" in cli("delete", "dead", "--name", "", "--yes", status=1)
    assert cli("retry", "dead", ID) == "Retried 1 job.\n"
    assert "matched no job in dead" in cli("retry", "dead", ID, status=1)
    assert cli("reschedule", "dead", "--name", "Job0", "--in", "2h", "--json")["moved"] == 3
    assert redis.zrange("schedule", 0, 0, withscores=True)[0][1] == pytest.approx(
        time.time() + 7200, abs=30
    )
    cli("reschedule", "scheduled", "--all", "--at", "2040-01-01T01:00+01:00")
    assert redis.zrange("schedule", 0, 0, withscores=True)[0][1] == 2208988800
    assert "not a valid duration" in cli("reschedule", "dead", "--all", "--in", "soon", status=2)
    cli("kill", "queued", "--all")
    assert stored_numbers(redis, "dead") == [3, 5, 1]


@pytest.mark.parametrize(
    "command",
    [("delete", "queued", "--all"), ("delete", "queued", ID), ("clear", "default"), ("cancel", ID)],
)
def test_nothing_is_destroyed_without_a_yes(cli, redis, command):
    store_payloads(redis, "queued", [numbered_payload(1)])
    for answer in ("", "\n", "n\n"):
        output = cli(*command, input=answer, status=1)
        assert "1 job" in output
        assert "--yes" in output
    assert redis.llen("queue:default") == 1
    cli(*command, input="y\n")
    assert redis.llen("queue:default") == 0
    store_payloads(redis, "queued", [numbered_payload(1)])
    assert "?" not in cli(*command, "--yes")
    assert redis.llen("queue:default") == 0


def test_a_rejected_command_is_reported_and_fails_the_command(cli, redis):
    store_payloads(redis, "dead", ["garbage", numbered_payload(1)])
    output = cli("retry", "dead", "--all", status=1)
    assert "Retried 1 job." in output
    assert "not a job" in output


def test_enqueue(cli, redis):
    def queued(queue="default"):
        jobs = map(json.loads, redis.rpop(f"queue:{queue}", 9999) or [])
        return [(job["class"], job["args"], job.get("kwargs")) for job in jobs]

    id = cli("enqueue", "a.b", "[1, 1180591620717411303424]", "-q", "default").strip()
    assert cli("show", id, "--json", "--reveal")["args"] == [1, 2**70]
    assert all(part in cli("show", id) for part in ('a.b("***", "***")', "add --reveal"))
    cli("enqueue", "a.b", '{"k": null}', "-q", "low")
    assert (queued(), queued("low")) == ([("a.b", [1, 2**70], None)], [("a.b", [], {"k": None})])
    assert cli("enqueue", "a.b", "-", input="[1]\n\n" * 2500).startswith("Enqueued 2,500 jobs.\n")
    assert queued() == [("a.b", [1], None)] * 2500
    cli("enqueue", "-", "-", input='{"name": "x"}\n{"name": "y", "args": [2], "queue": "low"}')
    assert (queued(), queued("low")) == ([("x", [], None)], [("y", [2], None)])
    cli("enqueue", "a.b", "[]", "--in", "1h")
    assert redis.zcard("schedule") == 1
    assert "JSON array" in cli("enqueue", "a.b", "1 2", status=1)
    output = cli("enqueue", "a.b", "-", input="[1]\n" * 1500 + "oops\n", status=1)
    assert "Line 1501" in output
    assert f"first {len(queued()):,} jobs were enqueued" in output


def test_enqueue_takes_the_queue_from_the_job_and_warns_if_nobody_serves_it(cli, app, redis):
    ran = []
    app.job(lambda: ran.append(current().queue), name="urgent", aliases=["old"], queue="high")
    with Worker(app, queues=["high"]):
        wait_until(lambda: redis.exists("sidework:parameters") and app.admin.processes())
        assert "Warning" not in cli("enqueue", "urgent", "[]") + cli(
            "enqueue", "-", "-", input='{"name": "old"}'
        )
        wait_until(lambda: ran == ["high", "high"])
        assert "no worker serves the queue default" in cli("enqueue", "unheard.of", "[]")
        cli("enqueue", "urgent", "[]", "-q", "low")
    assert "no worker serves the queue high" in cli("enqueue", "urgent", "[]")
    assert [redis.llen(f"queue:{name}") for name in ("high", "low", "default")] == [1, 1, 1]


def test_doctor_fails_on_a_problem(cli, redis):
    assert "noeviction" in cli("doctor")
    store_payloads(redis, "queued", [numbered_payload(1)])
    assert "No worker serves default" in cli("doctor", status=1)


HOSTILE = "\x1b]0;x\x07\x1b[2J\r\x9b31m\u202e[/bold][red]"


@pytest.mark.parametrize("form", [(), ("--json",)])
def test_text_from_redis_cannot_steer_a_terminal(cli, redis, raw_redis, form):
    fields = dict.fromkeys(("name", "queue", "jid", HOSTILE), HOSTILE) | {
        "args": [HOSTILE],
        "kwargs": {HOSTILE: 1},
    }
    job = failed_payload(1, HOSTILE, HOSTILE, error_backtrace=[HOSTILE], **fields)
    for state in STATE_KEYS:
        store_payloads(raw_redis, state, [job, HOSTILE, *INVALID_PAYLOADS])
    redis.sadd("queues", HOSTILE)
    redis.lpush(f"queue:{HOSTILE}", job)
    redis.hset(f"sidework:metrics:60:{int(time.time()) // 60 * 60}", f"{HOSTILE}|f", 1)
    register_process(
        redis,
        HOSTILE,
        [HOSTILE + "2"],
        work={"t": json.dumps({"queue": HOSTILE, "payload": job})},
        busy=1,
    )
    commands = [("jobs", state) for state in STATE_KEYS] + [
        ("queues",),
        ("ps",),
        ("errors",),
        ("metrics",),
        ("doctor",),
    ]
    for command in [*commands, ("show", HOSTILE), ("why", HOSTILE)]:
        result = CliRunner().invoke(sidework, [*command, *form], color=True, catch_exceptions=False)
        assert "[/bold][red]" in result.stdout, command
        assert result.output.replace("\n", "").isprintable(), command


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        ("worker jobs:app", "sidework run MODULE:APP"),
        ("jobs:app", "sidework run MODULE:APP"),
        ("run jobs:app --url unix:///none.sock", "set REDIS_URL"),
        ("run jobs:app --url=unix:///none.sock", "set REDIS_URL"),
        ("run jobs:app -c auto", "-p auto"),
    ],
)
def test_a_wrong_way_to_start_workers_names_the_right_one(cli, words, hint):
    assert hint in cli(*words.split(), status=2)


def test_a_question_names_the_filters_and_the_action_spares_jobs_that_came_later(
    cli, redis, monkeypatch
):
    store_payloads(redis, "dead", [failed_payload(n, name=f"Job{n % 2}") for n in range(4)])
    questions = []

    def agree_slowly(question, **_):
        questions.append(question)
        return redis.zadd("dead", {failed_payload(9, name="Job1"): time.time()})

    monkeypatch.setattr("click.confirm", agree_slowly)
    assert cli("delete", "dead", "--name", "Job1", "--search", "good") == "Deleted 2 jobs.\n"
    assert questions == ["Delete 2 jobs in dead named 'Job1', matching 'good'?"]
    assert stored_numbers(redis, "dead") == [0, 2, 9]
    assert "sidework retry dead --name Job0 --group" in cli("errors", "--name", "Job0")


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("delete queued -q mail -q default --yes", 2, "--queue takes one value"),
        ("delete queued -q defualt --yes", 1, "Did you mean 'default'"),
        ("clear other --yes", 1, "There is no queue 'other'"),
        ("stats --watch --days 3", 2, "--days does nothing"),
        ("unlock abc -n 3", 2, "--limit does nothing"),
        ("enqueue Job [] --in 1h --at 2040-01-01", 2, "either --in or --at"),
    ],
)
def test_what_would_have_no_effect_is_refused(cli, redis, words, status, said):
    store_payloads(redis, "queued", [numbered_payload(1)])
    assert said in cli(*words.split(), status=status)
    assert stored_numbers(redis, "queued") == [1]
