"""A log that blocks, fails or is redirected holds no job and no signal."""

import logging
import os
import re
import threading
from contextlib import suppress

import pytest

import sidework
from sidework.core.logs.writers import LineWriter
from tests.supervisor.sample_app import write_jobs_with
from tests.support import wait_until
from tests.support.project import SIDEWORK

JOBS = """
import io, logging

@app.job
def chatter(lines):
    for _ in range(lines):
        logging.getLogger("shop").info("x" * 100_000)
    record("chatter")

@app.job
def spoil(how):
    exec(how)
"""


@pytest.fixture
def pipe(project):
    """The reading end of a full pipe, which is `log` in the project's directory."""
    os.mkfifo(project.path / "log")
    fd = os.open(project.path / "log", os.O_RDWR | os.O_NONBLOCK)
    with suppress(BlockingIOError):
        while True:
            os.write(fd, b"\n" * 4096)
    yield fd
    os.close(fd)


def start_into_pipe(project, *flags):
    return project.spawn(
        "sh", "-c", 'exec "$@" > log 2>&1', "sh", SIDEWORK, "run", "jobs:app", *flags
    )


def test_a_blocked_pipe_drops_lines_and_counts_them(project, pipe, redis):
    jobs = write_jobs_with(project, JOBS)
    jobs.chatter.enqueue(100)
    pool = start_into_pipe(project)
    wait_until(lambda: redis.get("stat:processed") == "1")
    output = bytearray()

    def read_notice():
        with suppress(BlockingIOError):
            while True:
                output.extend(os.read(pipe, 1 << 20))
        return re.search(rb"(\d+) log lines were dropped", output)

    dropped = int(wait_until(read_notice)[1])
    assert pool.stop() == 0
    read_notice()
    # The last line is the job's "done".
    assert output.count(b"shop: x") + output.count(b"done job=") + dropped == 101


@pytest.mark.parametrize("setup", ["", "logging.basicConfig(level='INFO')"], ids=["ours", "apps"])
def test_a_blocked_pipe_holds_no_job_restart_or_signal(project, pipe, redis, setup):
    jobs = write_jobs_with(project, JOBS + f"if 'pytest' not in sys.modules: {setup or 'pass'}")
    jobs.spoil.enqueue("1 / 0")
    jobs.quick.enqueue_many([()] * 50)
    pool = start_into_pipe(project, "-c", 2)
    wait_until(lambda: redis.get("stat:processed") == "51")
    pool.workers()[0].kill()  # The supervisor logs this.
    jobs.quick.enqueue()
    project.wait_for("quick", 51)
    assert pool.stop(timeout=15) == 0
    assert len(project.events("shutdown")) == 1


def test_a_blocked_pipe_holds_no_job_that_writes_to_a_standard_stream(project, pipe, redis):
    jobs = write_jobs_with(project, JOBS + "if 'pytest' not in sys.modules: logging.basicConfig()")
    ways = [
        "for _ in range(100): print('x' * 100_000)",
        "sys.stderr.buffer.write(b'x')",
        "import warnings; warnings.warn('x')",
        "logging.error('x')",
        "logging.error('%d', 'not a number')",
    ]
    jobs.spoil.enqueue_many([(way,) for way in ways])
    start_into_pipe(project)
    wait_until(lambda: redis.get("stat:processed") == str(len(ways)))
    assert not redis.exists("retry")


def test_a_job_cannot_close_the_stream_of_the_apps_handler(project, redis):
    setup = "if 'pytest' not in sys.modules: logging.basicConfig(stream=sys.stdout)"
    jobs = write_jobs_with(project, JOBS + setup)
    ways = [
        "sys.stdout.close()",
        "io.TextIOWrapper(sys.stdout.buffer).close()",
        "logging.error('still open')",
        "os.wait() if os.fork() else print('from the child', flush=True)",
        "print('no newline', end='')",
    ]
    jobs.spoil.enqueue_many([(way,) for way in ways])
    output = project.burst("-c", 1, env={"PYTHONUNBUFFERED": ""}).output
    assert all(text in output for text in ("root:still open", "from the child", "no newline"))
    assert not redis.exists("retry")


def test_a_job_cannot_take_the_log_with_it(project):
    jobs = write_jobs_with(project, JOBS)
    ways = [
        "sys.stdout.close()",
        "sys.stdout = io.StringIO()",
        "sys.stdout = sys.stderr = None",
        "os.dup2(os.open(os.devnull, os.O_WRONLY), 1)",
        "os.close(2)",
    ]
    jobs.spoil.enqueue_many([(way,) for way in ways])
    output = project.burst("-c", 1).output
    assert (output.count("done job=jobs.spoil"), output.count("Stopped")) == (len(ways), 1)


def test_a_line_is_written_before_a_crash_and_by_a_forked_child(project):
    jobs = write_jobs_with(project, JOBS)
    jobs.spoil.enqueue("os.wait() if os.fork() else logging.warning('from the child')")
    jobs.spoil.enqueue("logging.warning('before the crash'); os._exit(1)")
    pool = project.start("-c", 1).wait_for_log("exited with status 1")
    assert "from the child" in pool.output and "before the crash" in pool.output


def test_lines_that_could_not_be_written_are_counted(tmp_path):
    path = tmp_path / "log"
    path.touch()
    with path.open("r") as unwritable, path.open("a") as writable:
        writer = LineWriter(unwritable.fileno(), "utf-8", lambda count: f"dropped {count}")
        writer.start()
        writer.add("one", 3), writer.add("two", 3)
        assert writer.wait(10, blocked_after=10)
        writer.fd = writable.fileno()
        writer.add("three", 5)
        assert writer.wait(10, blocked_after=10)
        writer.close()
    assert path.read_text() == "three\ndropped 2\n"


def test_a_blocked_handler_drops_records_and_counts_them(app, redis, caplog):
    unblocked = threading.Event()
    caplog.set_level(logging.INFO)
    caplog.handler.addFilter(block := lambda record: unblocked.wait())
    app.job(lambda: None, name="job").enqueue_many([()] * 12_000)
    try:
        with sidework.Worker(app):
            wait_until(lambda: redis.get("stat:processed") == "12000")
            unblocked.set()
            wait_until(
                lambda: (
                    "were dropped" in caplog.records[-1].getMessage() if caplog.records else False
                )
            )
    finally:
        unblocked.set()
        caplog.handler.removeFilter(block)
    dropped = int(re.search(r"(\d+) log lines were dropped", caplog.text)[1])
    assert caplog.text.count("done job=") + dropped == 12_000


def test_writers_that_share_a_pipe_keep_their_lines_whole():
    reading, writing = os.pipe()
    batches = [[letter * 99] * 5000 for letter in "ab"]
    threads = [
        threading.Thread(target=LineWriter(writing, "ascii", str).write_now, args=[batch])
        for batch in batches
    ]
    for thread in threads:
        thread.start()
    with open(reading, "rb", buffering=1000) as pipe, open(writing, "wb"):
        lines = ""
        while len(lines) < 1_000_000:
            lines += pipe.read1(1000).decode()
        for thread in threads:
            thread.join()
    assert set(lines.splitlines()) == {"a" * 99, "b" * 99}


def test_a_caller_writes_to_a_file_itself_and_keeps_the_order(tmp_path):
    with (tmp_path / "log").open("a") as file:
        writer = LineWriter(file.fileno(), "utf-8", str)  # Its thread is not started.
        for line in ("buffered", "urgent"):
            writer.add(line, len(line))
        writer.write_pending()
        writer.write_pending()
    assert (tmp_path / "log").read_text() == "buffered\nurgent\n"


def test_a_pipe_that_fills_up_holds_no_caller_and_loses_no_line():
    reading, writing = os.pipe()
    writer = LineWriter(writing, "ascii", str)
    writer.start()
    lines = [f"{number:099}" for number in range(2000)]
    for line in lines:
        writer.add(line, len(line))
        writer.write_pending()
    with open(reading) as pipe, open(writing, "wb"):
        assert pipe.read(200_000).splitlines() == lines
        writer.close()
