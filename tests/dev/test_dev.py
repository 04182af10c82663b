import os
import signal
import socket

import pytest

import sidework
from sidework.devserver.server import free_port, stand_in_for
from sidework.storage.client.url import Address
from tests.support import Project, connect
from tests.support.project import SIDEWORK

JOBS = """
@app.on("startup")
def started(): record("started", {version})

@app.job(name="work")
def work():
    record("ran", {version})
    hold()
"""


@pytest.fixture
def laptop(tmp_path):
    """A project whose URL is a port where nothing listens."""
    with Project(tmp_path, f"redis://127.0.0.1:{free_port()}/0") as project:
        yield project


def dev(project, *flags):
    return project.spawn(SIDEWORK, "dev", *flags, "jobs:app")


def deploy(project, version):
    project.write(JOBS.format(version=version), load=False)


def is_free(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", Address(url).port)) != 0


def test_it_starts_a_server_reloads_survives_broken_code_and_cleans_up(laptop):
    laptop.release()
    deploy(laptop, 1)
    command = dev(laptop, "-c", "3").wait_for_log("Ready: 3 slots")
    web_app = sidework.App(laptop.url)
    web_app.push("work")
    laptop.wait_for("ran")

    laptop.write("1 / 0", load=False)
    command.wait_for_log("ZeroDivisionError").wait_for_log("the old workers keep running")
    assert 'jobs.py", line 6' in command.output

    deploy(laptop, 2)
    command.wait_for_log("Stopped")
    web_app.push("work")
    assert [each.value for each in laptop.wait_for("ran", 2)] == [1, 2]

    command.signal(signal.SIGINT, group=True)
    assert (command.wait(), is_free(laptop.url)) == (0, True)
    assert command.output.count("a private server was started") == 1


def test_code_that_is_broken_from_the_start_is_watched_too(laptop):
    laptop.write("def broken(:", load=False)
    command = dev(laptop).wait_for_log("SyntaxError").wait_for_log("Waiting for a change")
    deploy(laptop, 1)
    command.wait_for_log("Ready")
    command.signal(signal.SIGHUP)  # The terminal is closed.
    assert (command.wait(), is_free(laptop.url)) == (0, True)


def test_an_edit_that_keeps_size_and_second_is_not_hidden_by_bytecode(laptop):
    deploy(laptop, 1)
    file = laptop.path / "jobs.py"
    command = laptop.spawn(
        SIDEWORK, "dev", "jobs:app", env={"PYTHONDONTWRITEBYTECODE": ""}
    ).wait_for_log("Ready")
    (edited := laptop.path / "edited").write_text(file.read_text().replace(", 1)", ", 2)"))
    os.utime(edited, ns=(file.stat().st_mtime_ns,) * 2)
    edited.replace(file)
    assert [each.value for each in laptop.wait_for("started", 2)] == [1, 2]
    assert command.stop() == 0


def test_a_server_that_answers_is_used_and_keeps_the_unfinished_job(project, app, redis):
    deploy(project, 1)
    app.push("work")
    command = dev(project, "-t", "0")
    project.wait_for("ran")
    assert (command.stop(), redis.llen("queue:default")) == (0, 1)
    assert "private server" not in command.output


def test_ctrl_c_ends_an_import_that_hangs(laptop):
    laptop.write("record('importing'); hold()", load=False)
    command = dev(laptop)
    laptop.wait_for("importing")
    command.signal(signal.SIGINT)
    assert command.wait() == 0


@pytest.mark.parametrize(
    ("flags", "said"), [(["--concurency", "2"], "--concurrency"), (["-d"], "foreground")]
)
def test_wrong_flags_end_it_at_once(laptop, flags, said):
    result = laptop.cli("dev", "jobs:app", *flags)
    assert (result.returncode != 0, said in result.stderr) == (True, True)


@pytest.mark.parametrize("login", [":s%20ecret%22", "us%22er:secret"])
def test_the_private_server_has_the_urls_login_and_database(login):
    url = f"redis://{login}@localhost:{free_port()}/40"
    with stand_in_for(Address(url)) as server, connect(url) as redis:
        sidework.App(url).push("work")
        assert redis.llen("queue:default") == 1
        assert "ecret" not in str(server.process.args)


@pytest.mark.parametrize(
    "url",
    [
        "redis://cache.invalid:1",
        "redis://192.0.2.1:1",
        "redis://0.0.0.0:1",
        "rediss://localhost:1",
        "unix:///none",
    ],
)
def test_no_server_is_started_or_looked_for_at_any_other_url(url, monkeypatch):
    monkeypatch.setattr(
        socket, "create_connection", lambda *_, **__: pytest.fail("It tried to connect.")
    )
    assert stand_in_for(Address(url)) is None
