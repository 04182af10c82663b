import socket
from contextlib import suppress
from http.client import HTTPConnection
from signal import SIGCONT, SIGQUIT, SIGSTOP
from time import monotonic
from types import SimpleNamespace

import pytest

from sidework.devserver.server import free_port
from sidework.ipc.shared_state import SharedState
from sidework.supervisor.probes import _stalled
from tests.supervisor.sample_app import SLOW_IMPORT, write_jobs_with
from tests.support import wait_until


def get(port, path):
    connection = HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", path)
        return connection.getresponse().status
    finally:
        connection.close()


def start(project, *flags):
    """The pool, and a function that returns the statuses of /live and /ready."""
    port = free_port()

    def probe():
        with suppress(ConnectionRefusedError):
            return get(port, "/live"), get(port, "/ready")

    return project.start("--health", f"127.0.0.1:{port}", *flags), probe


def test_probes_follow_boot_load_and_drain(project):
    jobs = write_jobs_with(project, SLOW_IMPORT)
    pool, probe = start(project, "-c", 1)
    project.wait_for("importing")
    assert probe() == (200, 503)
    project.release("import")
    wait_until(lambda: probe() == (200, 200))
    jobs.held.enqueue()
    project.wait_for("began")
    assert probe() == (200, 200)
    pool.signal(SIGQUIT)
    pool.wait_for_log("Draining")
    assert probe() == (200, 503)


def test_only_a_stuck_worker_fails_liveness_and_a_silent_redis_fails_readiness(
    project, start_server
):
    source = """
    @app.job
    def jam_the_exchange():
        sidework.core.logs.flush = lambda: hold("never")

    @app.job
    def jam_the_watch():
        sidework.core.logs.enable = lambda: hold("never")

    @app.job
    async def block_the_loop():
        hold("loop")

    @app.job
    def hang_in_a_hook():
        raise ValueError

    app.on("error")(lambda job, error: hold("never"))

    @app.job
    def lose_the_threads():
        import threading
        from sidework.worker.runners.thread import ThreadRunner
        quick.using(queue="lose_the_threads", delay=0.5).enqueue()
        # Or this job's thread would run the next.
        ThreadRunner._idle_thread = ThreadRunner._start_thread
        threading.stack_size(1 << 46)  # No system has room for another.
    """
    jobs = write_jobs_with(project, source)
    stalled = {}
    for name in ("jam_the_watch", "block_the_loop", "hang_in_a_hook", "lose_the_threads"):
        getattr(jobs, name).using(queue=name).enqueue()
        stalled[name] = start(project, "-q", name, "-c", 1)[1]
    jobs.aheld.using(queue="long").enqueue(), jobs.held.using(queue="long").enqueue()
    _, long = start(project, "-q", "long", "-c", 2)
    jobs.hog.using(queue="hog").enqueue()
    _, hog = start(project, "-q", "hog")
    project.wait_for("began", 3)
    silent = start_server()
    port = free_port()
    cut_off = project.start(
        "--health", f"127.0.0.1:{port}", env={"REDIS_URL": silent.url}
    ).wait_for_log("Ready")
    silent.process.send_signal(SIGSTOP)
    jobs.jam_the_exchange.enqueue()
    _, jammed = start(project, "-q", "default")

    wait_until(lambda: (jammed() or [0])[0] == 503, timeout=25)
    for name, probe in stalled.items():
        wait_until(lambda probe=probe: probe()[0] == 503, what=f"/live to fail after {name}")
    assert hog() == long() == (200, 200)
    project.release("loop")
    wait_until(lambda: stalled["block_the_loop"]() == (200, 200))
    assert (get(port, "/live"), get(port, "/ready"), get(port, "/")) == (200, 503, 404)
    silent.process.send_signal(SIGCONT)
    wait_until(lambda: get(port, "/ready") == 200)
    assert cut_off.stop() == 0


def test_a_port_that_is_taken_is_an_error(project, jobs):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = project.cli("run", "jobs:app", "--health", f"127.0.0.1:{taken.getsockname()[1]}")
    assert result.returncode == 1 and "--health cannot listen" in result.stderr


@pytest.fixture
def systemd(project, monkeypatch):
    """A function that returns the notices sent so far."""
    notices = []

    def heard():
        with suppress(BlockingIOError):
            while True:
                notices.append(listener.recv(100).decode())
        return notices

    monkeypatch.chdir(project.path)  # A socket's path must be short.
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind("notify")
        listener.setblocking(False)
        yield heard


def test_systemd_hears_of_ready_the_watchdog_and_stopping(project, systemd):
    write_jobs_with(
        project, SLOW_IMPORT + "record('inherited', 'NOTIFY_SOCKET' in os.environ)", load=False
    )
    pool = project.start("-p", 2, env={"NOTIFY_SOCKET": "notify", "WATCHDOG_USEC": "300000"})
    project.wait_for("importing", 2)
    wait_until(lambda: systemd().count("WATCHDOG=1") >= 2)
    assert "READY=1" not in systemd()
    project.release("import")
    wait_until(lambda: "READY=1" in systemd())
    assert pool.stop() == 0
    assert [notice for notice in systemd() if notice != "WATCHDOG=1"] == ["READY=1", "STOPPING=1"]
    assert project.values("inherited") == [False, False]


@pytest.mark.parametrize("order", [1, -1])
def test_a_late_loop_has_stalled_only_if_the_other_runs_freely(order):
    shared, now = SharedState(1), monotonic()
    shared.claims[0] = 1
    child = SimpleNamespace(
        shared=shared, quiet=False, suspended=False, started_at=now - 60, resumed_at=now - 60
    )
    late, other = (shared.note_watch_round, shared.note_fetch_round)[::order]
    late(now - 30)
    for _ in range(3):  # As beside a job that takes the GIL for seconds at a time.
        other(now)
    assert not _stalled(child)
    for _ in range(30):
        other(now)
    assert _stalled(child)
    late(now)
    assert not _stalled(child)
