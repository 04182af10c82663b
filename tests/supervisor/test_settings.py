import json
import sys

import click
import pytest
from click.testing import CliRunner

from sidework.cli import sidework
from sidework.cli.run import run

SIDEKIQ_YML = """\
---
# A comment may mention <%= ERB %>.
:verbose: false
:concurrency: 5
:timeout: 8
:max_retries: 3
:environment: production
:queues:
  - [critical, 3]
  - ["default", 2]
  - low
staging:
  :concurrency: 7
production:
  :concurrency: 20
  :max_retries: 9
  :tag: café
"""


@pytest.fixture
def settle(tmp_path, monkeypatch):
    """What `sidework run` would start with, as one dict, or its error."""

    def started(launch, values, notices):
        for source in (launch, launch.settings):
            found.update({name: getattr(source, name) for name in source.__struct_fields__})
        found.update(processes=values.get("processes", 1), notices=notices)

    def settle(*flags, file=None, **variables):
        found.clear()
        if file is not None:
            (tmp_path / "w.yml").write_bytes(file if isinstance(file, bytes) else file.encode())
            flags = ("-C", "w.yml", *flags)
        unset = dict.fromkeys(["APP_ENV", "RAILS_ENV", "RACK_ENV", "SIDEWORK_ENVIRONMENT"])
        result = CliRunner().invoke(
            sidework, ["run", "jobs:app", *flags], env=unset | variables, catch_exceptions=False
        )
        return dict(found) if result.exit_code == 0 else result.stderr

    found = {}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sidework.cli.launch.supervise", started)
    return settle


def test_the_defaults(settle, tmp_path):
    expected = {
        "concurrency": 10,
        "timeout": 25,
        "processes": 1,
        "queues": {},
        "tag": tmp_path.name,
        "idle_exit": None,
    }
    assert settle().items() >= expected.items()


def test_flag_beats_variable_beats_file(settle):
    file = "concurrency: 1\ntimeout: 1\nprocesses: 1\nqueues: [file]"
    found = settle(
        "-c",
        "3",
        file=file,
        SIDEWORK_CONCURRENCY="2",
        SIDEWORK_TIMEOUT="2",
        SIDEWORK_QUEUES="a,2 b",
    )
    assert [found[name] for name in ("concurrency", "timeout", "processes", "queues")] == [
        3,
        2,
        1,
        {"a": 2, "b": 1},
    ]


@pytest.mark.parametrize(
    ("flags", "variables", "file", "name", "value"),
    [
        (["-v"], {"SIDEWORK_LOG_LEVEL": "error"}, "", "log_level", "debug"),
        (["--log-level", "ERROR"], {}, "verbose: true", "log_level", "error"),
        ([], {"SIDEWORK_VERBOSE": "0"}, "verbose: true", "log_level", None),
        ([], {"SIDEWORK_VERBOSE": "0"}, "log_level: error", "log_level", "error"),
        (["--burst"], {}, "idle_exit: 60", "idle_exit", 0),
        (["--idle-exit", "5"], {"SIDEWORK_BURST": "1"}, "", "idle_exit", 5),
        ([], {"SIDEWORK_BURST": "false"}, "burst: yes", "idle_exit", None),
    ],
)
def test_a_shorthand_and_its_long_form_are_one_setting(settle, flags, variables, file, name, value):
    assert settle(*flags, file=file, **variables)[name] == value


def test_every_flag_has_a_variable():
    for option in run.params:
        assert (
            not isinstance(option, click.Option)
            or f"SIDEWORK_{option.name.upper()}" in option.envvar
        )


@pytest.mark.parametrize(
    ("flags", "variables", "concurrency"),
    [
        ([], {}, 5),
        (["-e", "staging"], {}, 7),
        ([], {"RAILS_ENV": "production"}, 20),
        (["-e", "qa"], {}, 5),
    ],
)
def test_a_sidekiq_yml_is_read_with_its_section(settle, flags, variables, concurrency):
    found = settle(*flags, file=SIDEKIQ_YML, **variables)
    assert (found["concurrency"], found["timeout"]) == (concurrency, 8)
    assert list(found["queues"].items()) == [("critical", 3), ("default", 2), ("low", 1)]
    assert found["notices"] == [
        "w.yml, line 6: max_retries is ignored: set retry= on each job.",
        "w.yml, line 7: environment is ignored: choose it with -e.",
    ]


@pytest.mark.parametrize(
    "file",
    [
        SIDEKIQ_YML.replace("\n", "\r\n").encode("utf-8-sig"),
        SIDEKIQ_YML.replace("\n", "\r\n").encode("utf-16"),
        SIDEKIQ_YML.replace("\n:", "\n").replace("  :", "  "),
        SIDEKIQ_YML.replace(":timeout: 8", "\":timeout\": '8'")
        .replace("20", '"20"')
        .replace("low", ":low"),
        SIDEKIQ_YML.replace("[critical, 3]", "critical,3").replace('["default", 2]', "default: 2"),
    ],
    ids=["Notepad", "PowerShell", "no colons", "quotes and symbols", "other weights"],
)
def test_a_file_reads_the_same_however_it_is_written(settle, file):
    assert settle("-e", "production", file=file) == settle("-e", "production", file=SIDEKIQ_YML)
    assert settle("-e", "production", file=file)["tag"] == "café"


@pytest.mark.parametrize(
    "file", [":queues:\n  - critical\n  - low", "queues: [critical, low]", "queues: critical"]
)
def test_queues_with_no_weights_are_in_strict_order_as_with_flags(settle, file):
    flags = ["-q", "critical"] + ["-q", "low"] * ("low" in file)
    assert list(settle(file=file)["queues"].items()) == list(settle(*flags)["queues"].items())


def test_sections_can_share_settings_through_anchors(settle):
    file = "base: &base\n  concurrency: 2\n  timeout: 3\nproduction:\n  concurrency: 4\n  <<: *base"
    assert settle("-e", "production", file=file).items() >= {"concurrency": 4, "timeout": 3}.items()


@pytest.mark.parametrize(
    ("file", "said"),
    [
        (
            "timeout: 1\n:concurency: 5",
            "line 2: unknown key 'concurency'. Did you mean 'concurrency'?",
        ),
        ("production:\n  timeuot: 5", "line 2: unknown key 'timeuot'. Did you mean 'timeout'?"),
        ("\n:concurrency: <%= ENV['N'] %>", "line 2: ERB is not run here. Write the value"),
        ("concurrency: many", "line 1: concurrency: 'many' is not a valid integer"),
        ("concurrency: 1\n:concurrency: 2", "line 2: concurrency is already set on line 1"),
        ("queues:\n  - a\n  - [b, heavy]", "line 3: ['b', 'heavy'] is not a queue"),
        ("production:\n\ttimeout: 1", "Indent with spaces"),
        ("timeout:\xa01", "line 1: it has a no-break space"),
        ("production:\n\xa0\xa0timeout: 1", "line 2: it has a no-break space"),
        ("concurrency:5", "a space after the colon"),
        ("tag: café".encode("cp1252"), "Save it as UTF-8"),
    ],
)
def test_a_fault_in_the_file_is_named_with_its_line_and_a_hint(settle, file, said):
    assert said in settle(file=file)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["-C", "missing.yml"], "missing.yml cannot be read"),
        (["-q", "a,b"], "list each queue by itself"),
        (["-q", "a", "-q", "a"], "listed twice"),
        (["-p", "0"], "nor auto"),
        (["-c", "0"], "--concurrency"),
        (["-t", "nan"], "timeout"),
        (["--health", "localhost"], "HOST:PORT"),
    ],
)
def test_a_bad_flag_is_explained(settle, flags, said):
    assert said in settle(*flags)


def test_the_settings_reach_the_workers(project, jobs, redis):
    (project.path / "sidekiq.yml").write_text(SIDEKIQ_YML, encoding="utf-8")
    pool = project.start(
        "-C", "sidekiq.yml", "-e", "production", "-p", 2, "--log-format", "json"
    ).wait_ready(2)
    info = json.loads(redis.hget(pool.identities()[0], "info"))
    assert (info["concurrency"], info["tag"], info["queues"]) == (
        20,
        "café",
        ["critical", "default", "low"],
    )
    assert pool.stop() == 0
    assert (
        sum(
            "max_retries is ignored" in json.loads(line)["msg"] for line in pool.output.splitlines()
        )
        == 1
    )


@pytest.mark.parametrize("path", ["jobs", "jobs.py", "./jobs.py:app"])
def test_the_app_may_be_named_loosely(project, jobs, path):
    jobs.quick.enqueue()
    assert project.spawn(sys.executable, "-m", "sidework", "run", path, "--burst").wait() == 0
    assert project.events("quick")


@pytest.mark.parametrize(
    ("arguments", "url", "said"),
    [
        (["jbos:app"], None, "There is no module 'jbos'"),
        (["jobs:ap"], None, "Did you mean 'app'?"),
        (["jobs:quick"], None, "is a Job, not a sidework App"),
        (["jobs:absent"], None, "jobs:absent does not exist. Choose from: app."),
        (["recorder:app"], None, "recorder.py, with app = sidework.App()"),
        (["../jobs:app"], None, "below the current directory"),
        (["jobs:app", "-L", "jobs.py/log"], None, "The log file"),
        (["jobs:app", "-P", "jobs.py/pid"], None, "The pidfile"),
        (["jobs:app"], "rediz://:hunter2@127.0.0.1:{port}", "Did you mean 'redis'?"),
        (["jobs:app"], "redis://:hunter2@127.0.0.1:{port}", "Remove the password"),
    ],
)
def test_a_mistake_is_one_sentence_and_no_traceback(project, jobs, server, arguments, url, said):
    result = project.cli("run", *arguments, env=url and {"REDIS_URL": url.format(port=server.port)})
    assert result.returncode == 1 and said in result.stderr
    assert result.stderr.count("\n") == 1 and "hunter2" not in result.stdout + result.stderr


def test_an_app_that_one_of_pythons_modules_hides_is_told_to_rename_its_file(project):
    (project.path / "queue.py").write_text("import sidework\napp = sidework.App()")
    result = project.cli("run", "queue:app")
    assert result.returncode == 1 and "Rename the file" in result.stderr


def test_a_redis_that_is_not_there_at_boot_is_waited_for_and_then_an_error(project, jobs, server):
    never = project.start(env={"REDIS_URL": "unix:///nonexistent/redis.sock"})
    server.stop()
    late = project.start().wait_for_log("Trying again")
    server.start()
    late.wait_for_log("Ready")
    assert never.wait(25) == 1
    assert "Error: Redis at unix://" in never.output and "Traceback" not in never.output


def test_without_posix_signals_enqueueing_works_and_run_asks_for_wsl(project, redis):
    script = """
import os, signal, sys, click, hiredis, msgspec
names = "SIGTSTP SIGUSR1 SIGUSR2 SIGQUIT SIGTTIN SIGHUP SIGKILL SIGVTALRM pthread_sigmask"
for name in names.split():
    delattr(signal, name)
del os.fork, os.register_at_fork
sys.modules.update(fcntl=None, uvloop=None, resource=None)
import sidework
sidework.App().push("Job", [])
sys.platform, sys.argv = "win32", ["sidework", "run", "jobs:app"]
import sidework.__main__
sidework.__main__.main()
"""
    command = project.spawn(sys.executable, "-c", script)
    assert command.wait() == 1
    assert command.output.count("\n") == 1 and "WSL" in command.output
    assert redis.llen("queue:default") == 1
