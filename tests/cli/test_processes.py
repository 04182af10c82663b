"""The commands that need real processes: terminals, signals, workers and an app to import."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import click
import psutil
import pytest
from rich.cells import cell_len

from tests.support import wait_until
from tests.support.project import SIDEWORK
from tests.support.seeding import failed_payload, store_payloads

JOBS = """
    @app.job
    def work(n: int, password: str = ""):
        record("start", n)
        hold()
        record("end", n)
"""


def test_an_operator_sees_a_pool_and_drains_it(project, cli):
    jobs = project.write(JOBS)
    for n in range(3):
        cli("enqueue", "jobs.work", json.dumps([n, "hunter2"]))
    pool = project.start("-c", "1", "-p", "2", "-g", "blue").wait_ready(2)
    wait_until(lambda: cli("ps").count('"***")') == 2)
    assert "No worker has" in cli("stop", "green", status=1)
    cli("dump")
    pool.wait_for_log("hold()", 2)
    assert cli("stop", "blue", "--drain") == "Told 2 workers to drain.\n"
    pool.wait_for_log("Draining", 2)
    project.release()
    assert pool.wait() == 0
    assert sorted(project.values("end")) == [0, 1, 2]
    assert [(job["name"], job["processed"]) for job in cli("metrics", "--json")] == [
        (jobs.work.name, 3)
    ]


def test_quiet_and_stop(project, cli):
    project.write(JOBS)
    pool = project.start().wait_ready()
    assert cli("quiet", "--json") == pool.identities()
    wait_until(lambda: " quiet " in cli("ps"))
    cli("stop")
    assert pool.wait() == 0
    assert cli("ps") == cli("stop") == "No worker is running.\n"


def test_check_fails_a_deploy_that_would_strand_jobs(project):
    project.write(JOBS).work.enqueue(1, password="x")
    assert project.cli("check", "jobs:app").returncode == 0
    project.write("print('noise')\n@app.job\ndef work(n: int): ...", load=False)
    result = project.cli("check", "jobs:app", "--json")
    (misfit,) = json.loads(result.stdout)
    assert (result.returncode, misfit["name"], misfit["count"]) == (1, "jobs.work", 1)
    assert "no argument 'password'" in misfit["problem"]
    project.write("1 / 0", load=False)
    result = project.cli("check", "jobs:app")
    assert (result.returncode, "ZeroDivisionError" in result.stderr) == (1, True)


def test_enqueue_reads_a_pipe_and_not_the_null_device(project, redis):
    assert project.cli("enqueue", "Job").returncode == 0
    subprocess.run([SIDEWORK, "enqueue", "Job"], input=b"[1]\n[2]\n", check=True)
    assert [json.loads(raw)["args"] for raw in redis.lrange("queue:default", 0, -1)] == [
        [2],
        [1],
        [],
    ]


def test_ctrl_c_in_a_bulk_action_loses_nothing(project, redis):
    store_payloads(redis, "dead", [failed_payload(n) for n in range(60_000)])
    command = project.spawn(SIDEWORK, "retry", "dead", "--all")
    wait_until(lambda: redis.llen("queue:default"))
    command.signal(signal.SIGINT)
    assert command.wait() == 130
    assert "Stopped" in command.output
    queued, dead = redis.pipeline().lrange("queue:default", 0, -1).zrange("dead", 0, -1).execute()
    assert sorted(json.loads(raw)["args"][0] for raw in queued + dead) == list(range(60_000))


def test_a_password_in_the_query_is_hidden_too(project):
    url = f"redis+sentinel://{project.url.split('/')[2]}/jobs?sentinel_password=hunter2"
    command = project.spawn(SIDEWORK, "web", "--port", "0", "--url", url)
    command.wait_for_log("The dashboard is at")
    assert "hunter2" not in " ".join(psutil.Process(command.pid).cmdline())


def test_watch_outlives_a_redis_error_and_hides_the_password(project, redis):
    redis.execute_command("ACL SETUSER ops on >hunter2 ~* &* +@all")
    command = project.spawn(
        SIDEWORK,
        "stats",
        "--watch",
        "--json",
        "--url",
        project.url.replace("://", "://ops:hunter2@"),
    )
    command.wait_for_log('"dead": 0')
    assert "hunter2" not in " ".join(psutil.Process(command.pid).cmdline())
    redis.execute_command("ACL SETUSER ops -evalsha")
    command.wait_for_log("Redis at")
    redis.execute_command("ACL SETUSER ops +evalsha")
    store_payloads(redis, "dead", [failed_payload(1)])
    command.wait_for_log('"dead": 1')
    command.signal(signal.SIGINT)
    assert command.wait() == 0


def on_a_terminal(*args, typed=b""):
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "80"}
    with subprocess.Popen([SIDEWORK, *args], stdin=theirs, stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        os.write(ours, typed)
        output = b""
        with suppress(OSError):
            while chunk := os.read(ours, 65536):
                output += chunk
    os.close(ours)
    return output.decode()


def test_a_terminal_gets_whole_ids_and_a_question_before_a_bulk_retry(redis):
    store_payloads(
        redis, "dead", [failed_payload(n, message="long " * 50, args=["x" * 200]) for n in range(2)]
    )
    assert f"{1:024x}" in on_a_terminal("jobs", "dead")
    assert "Retry 2 jobs in dead?" in on_a_terminal("retry", "dead", "--all", typed=b"n\n")
    assert "Jobs in dead: Retried 2 jobs." in on_a_terminal("retry", "dead", "--all", typed=b"y\n")


@pytest.mark.parametrize("command", [("jobs", "dead"), ("queues",)])
def test_a_table_fits_its_terminal_in_any_script(redis, command):
    store_payloads(redis, "dead", [failed_payload(1, message="長い " * 50, args=["漢" * 90])])
    redis.sadd("queues", "列" * 70)
    lines = click.unstyle(on_a_terminal(*command)).splitlines()
    assert 70 < max(map(cell_len, lines)) <= 80
    assert "".join(lines).count("列") == 70 * (command == ("queues",))


def test_the_shell_completes_commands_and_queues(project, redis):
    redis.sadd("queues", "mail", "other")
    script = project.cli("completion", "bash").stdout
    for words, expected in [
        ("sidework do", "doctor"),
        ("sidework jobs de", "dead"),
        ("sidework pause m", "mail"),
    ]:
        lines = (
            f"{script}\nCOMP_WORDS=({words}); COMP_CWORD={words.count(' ')}; "
            f"_sidework_completion {SIDEWORK}"
        )
        assert (
            subprocess.check_output(
                ["bash", "-c", f"{lines}; echo ${{COMPREPLY[@]}}"], text=True
            ).strip()
            == expected
        )


@pytest.mark.parametrize("args", [["--help"], ["run", "--help"]])
def test_help_loads_nothing_that_only_the_work_needs(args):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "sidework", *args],
        capture_output=True,
        text=True,
    )
    loaded = {line.split()[-1] for line in result.stderr.splitlines()}
    assert "click" in loaded
    assert not loaded & {
        "rich",
        "msgspec",
        "logging",
        "sidework.storage",
        "sidework.app",
        "asyncio",
    }


def test_only_a_table_on_a_terminal_loads_rich(redis, monkeypatch):
    store_payloads(redis, "dead", [failed_payload(1)])
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    command = [sys.executable, "-m", "sidework", "jobs", "dead"]
    piped = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    for output in (piped, on_a_terminal("jobs", "dead", "--json")):
        assert (" sidework.admin" in output, " rich" in output) == (True, False)
    assert " rich.table" in on_a_terminal("jobs", "dead")
