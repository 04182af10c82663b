import os
import subprocess
import sys
from itertools import pairwise
from signal import SIGKILL, SIGQUIT, SIGTERM, SIGTSTP

import psutil
import pytest

import sidework
from sidework.supervisor.cpus import usable_cpus
from tests.supervisor.sample_app import SLOW_IMPORT, write_jobs_with
from tests.support import leftovers, wait_until
from tests.support.payloads import queued_payloads
from tests.support.project import SIDEWORK
from tests.support.workers import has_exited

UNSHARE = [
    "unshare",
    "--user",
    "--map-root-user",
    "--pid",
    "--fork",
    "--mount-proc",
    "--kill-child",
]


def title(process):
    return " ".join(process.cmdline()).strip()


def test_each_worker_is_a_fresh_interpreter_and_the_supervisor_imports_no_app(project):
    write_jobs_with(project, "record('imported', 'sidework.supervisor' in sys.modules)", load=False)
    pool = project.start("-p", 3).wait_ready(3)
    assert {(entry.pid, entry.value) for entry in project.events("imported")} == {
        (worker.pid, False) for worker in pool.workers()
    }


def test_a_dead_worker_is_replaced_and_the_other_is_left_alone(project, jobs):
    pool = project.start("-p", 2).wait_for_log("Ready", 2)
    victim, other = pool.workers()
    victim.kill()
    pool.wait_for_log("Ready", 3)
    assert len(pool.workers()) == 2 and other in pool.workers()
    assert f"Worker {victim.pid} was killed by SIGKILL" in pool.output


def test_a_replacement_that_cannot_boot_is_tried_ever_more_slowly_until_it_can(project, jobs):
    pool = project.start().wait_for_log("Ready")
    write_jobs_with(project, "record('try')\nraise RuntimeError('broken')", load=False)
    pool.workers()[0].kill()
    times = [entry.time for entry in project.wait_for("try", 4)]
    assert all(
        later - earlier >= least
        for (earlier, later), least in zip(pairwise(times), (0.25, 0.5, 1), strict=False)
    )
    write_jobs_with(project, "").quick.enqueue()
    project.wait_for("quick")


def test_workers_that_keep_dying_are_slowed_down_but_still_replaced(project, jobs):
    pool = project.start()
    for count in range(1, 9):
        pool.wait_for_log("Ready", count).workers()[0].kill()
    pool.wait_for_log("No worker is started for 1 s", 2)
    assert pool.output.count("No worker is started") == 4


@pytest.mark.parametrize("flags", [["--burst"], ["--idle-exit", 0.3]])
def test_workers_that_run_out_of_work_are_not_replaced(project, jobs, redis, flags):
    jobs.quick.enqueue_many((number,) for number in range(50))
    assert project.start("-p", 2, *flags).wait() == 0
    assert (len(project.events("quick")), len(project.events("startup")), leftovers(redis)) == (
        50,
        2,
        [],
    )


def test_a_worker_that_is_stopped_through_redis_is_not_replaced(project, jobs, redis):
    pool = project.start().wait_ready()
    redis.lpush(f"{pool.identities()[0]}-signals", "TERM")
    assert pool.wait() == 0


def test_workers_finish_their_jobs_and_stop_when_the_supervisor_dies(project, jobs, redis):
    jobs.held.enqueue(gate="early"), jobs.held.enqueue()
    pool = project.start("-t", 2)
    worker = psutil.Process(project.wait_for("began", 2)[0].pid)
    pool.signal(SIGKILL)
    project.wait_for("quiet")
    project.release("early")
    wait_until(lambda: has_exited(worker))
    assert (len(project.events("ended")), len(queued_payloads(redis)), leftovers(redis)) == (
        1,
        1,
        ["queue:default"],
    )


def test_a_worker_that_is_still_importing_stops_when_the_supervisor_dies(project):
    write_jobs_with(project, SLOW_IMPORT)
    pool = project.start()
    worker = psutil.Process(project.wait_for("importing")[0].pid)
    pool.signal(SIGKILL)
    wait_until(lambda: has_exited(worker))


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("import missing_library", "No module named 'missing_library'"),
        ("def broken(:", "SyntaxError"),
        ("sys.exit(0)", "SystemExit"),
        ("app.on('startup')(lambda: {}['key'])", "KeyError"),
    ],
)
def test_an_app_that_cannot_boot_exits_with_its_traceback_once(project, source, said):
    write_jobs_with(project, source, load=False)
    result = project.cli("run", "jobs:app", "-p", 2)
    assert result.returncode == 1
    assert said in result.stderr and 'jobs.py", line' in result.stderr
    assert (result.stdout + result.stderr).count("The app did not start") == 1


def test_a_crash_during_the_import_is_a_failure_to_boot(project):
    write_jobs_with(project, "os.kill(os.getpid(), signal.SIGKILL)", load=False)
    result = project.cli("run", "jobs:app")
    assert result.returncode == 1 and "killed by SIGKILL" in result.stderr


def test_a_pool_of_which_only_one_worker_can_boot_fails(project):
    source = """
    @app.on("startup")
    def take_the_only_port():
        try:
            os.mkdir("port")
        except FileExistsError:
            hold()
            raise
    """
    write_jobs_with(project, source)
    pool = project.start("-p", 2).wait_for_log("Ready")
    project.release()
    assert pool.wait() == 1
    assert "FileExistsError" in pool.output


def test_max_memory_replaces_a_worker_without_cutting_its_jobs_short(project, redis):
    jobs = write_jobs_with(
        project, "leaked = []\n@app.job\ndef leak():\n    leaked.append(b'x' * 100_000_000)"
    )
    jobs.held.enqueue(), jobs.leak.enqueue()
    pool = project.start("--max-memory", 100, "-t", 0)
    old = project.wait_for("quiet")[0].pid
    jobs.quick.enqueue()
    assert project.wait_for("quick")[0].pid != old
    project.release()
    assert project.wait_for("ended")[0].pid == old
    wait_until(lambda: len(pool.workers()) == 1)
    assert pool.stop() == 0
    assert (len(project.events("began")), leftovers(redis)) == (1, [])


def test_a_max_memory_that_the_app_cannot_start_within_is_an_error(project, jobs, redis):
    jobs.quick.enqueue()
    result = project.cli("run", "jobs:app", "--max-memory", 5)
    assert result.returncode == 1 and "Raise --max-memory" in result.stderr
    assert len(queued_payloads(redis)) == 1


def test_memory_and_keys_stay_flat_through_failures_and_reconnects(project, redis):
    jobs = write_jobs_with(
        project, "@app.job(retry=0)\ndef some_fail(number):\n    1 / (number % 10)"
    )
    pool = project.start("--log-level", "critical").wait_ready()
    [worker], sizes = pool.workers(), []
    for lap in range(1, 21):
        jobs.some_fail.enqueue_many((number,) for number in range(3000))
        wait_until(lambda lap=lap: redis.get("stat:processed") == str(3000 * lap))
        redis.client_kill_filter(_type="normal", skipme=True)
        sizes.append(worker.memory_info().rss)
    assert sizes[-1] - sizes[4] < 4e6
    assert pool.stop() == 0
    assert leftovers(redis) == ["dead"]


def test_titles_show_the_load(project, jobs):
    for _ in range(3):
        jobs.held.enqueue()
    pool = project.start("-g", "shop")
    project.wait_for("began", 3)
    [worker], start = pool.workers(), f"sidework {sidework.__version__} shop"
    wait_until(lambda: title(worker) == f"{start} [3 of 10 busy]")
    assert title(psutil.Process(pool.pid)) == f"{start} supervisor"
    pool.signal(SIGTSTP)
    wait_until(lambda: title(worker) == f"{start} [3 of 10 busy] stopping")


def test_a_stale_pidfile_is_no_obstacle_and_a_live_one_is(project, jobs):
    pidfile = project.path / "workers.pid"
    pidfile.write_text(f"{os.getpid()}\n")  # Its pid has since gone to another program.
    pool = project.start("-P", pidfile).wait_ready()
    second = project.cli("run", "jobs:app", "-P", pidfile)
    assert second.returncode == 1 and f"already running as pid {pool.pid}" in second.stderr
    assert pidfile.read_text() == f"{pool.pid}\n"
    assert pool.stop() == 0
    assert not pidfile.exists()


def test_a_daemon_returns_once_its_workers_are_ready(project, redis):
    jobs = write_jobs_with(
        project, SLOW_IMPORT + "@app.job\ndef noisy():\n    os.system('echo from a subprocess')"
    )
    caller = project.start("-d", "-p", 2, "-P", "run/pid", "-L", "log")
    project.wait_for("importing", 2)
    daemon = psutil.Process(int((project.path / "run/pid").read_text()))
    assert caller.running
    project.release("import")
    assert (caller.wait(), caller.output) == (0, "")
    assert (redis.zcard("sidework:workers"), os.getsid(daemon.pid)) == (2, daemon.pid)
    jobs.noisy.enqueue()
    daemon.send_signal(SIGQUIT)
    wait_until(lambda: has_exited(daemon))
    assert "from a subprocess" in (project.path / "log").read_text()


def test_a_daemon_that_cannot_boot_tells_its_caller_and_its_log(project):
    write_jobs_with(project, "1 / 0", load=False)
    result = project.cli("run", "jobs:app", "-d", "-P", "pid", "-L", "log")
    assert result.returncode == 1 and "ZeroDivisionError" in result.stderr
    assert "ZeroDivisionError" in (project.path / "log").read_text()
    assert not (project.path / "pid").exists()


def test_a_daemon_that_is_stopped_before_it_is_ready_has_failed(project):
    write_jobs_with(project, SLOW_IMPORT)
    caller = project.start("-d", "-P", "pid", "-L", "log")
    project.wait_for("importing")
    os.kill(int((project.path / "pid").read_text()), SIGTERM)
    assert caller.wait() == 1 and "before its workers were ready" in caller.output


def test_as_pid_1_it_reaps_orphans_and_obeys_term(project):
    if not psutil.LINUX or subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "this machine allows no pid namespaces"
        )
    source = """
    import subprocess

    @app.job
    def leave_an_orphan():
        status = subprocess.call("sleep 600 & exit 7", shell=True)
        record("status", status, supervisor=os.getppid())
    """
    write_jobs_with(project, source).leave_an_orphan.enqueue()
    container = project.spawn(*UNSHARE, SIDEWORK, "run", "jobs:app")
    [entry] = project.wait_for("status")
    assert (entry.value, entry.supervisor) == (7, 1)
    [init] = container.workers()
    [orphan] = wait_until(lambda: [child for child in init.children() if child.name() == "sleep"])
    orphan.kill()
    wait_until(lambda: len(init.children()) == 1)
    init.terminate()
    assert container.wait() == 0


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "10000 100000"}, 1),
        ({"pod/cpu.max": "200000 100000", "pod/box/cpu.max": "max 100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_auto_respects_the_cpu_limit_of_a_container(tmp_path, monkeypatch, files, limit):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {
        "proc/self/cgroup": "0::/pod/box"
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_cpus(tmp_path) == limit


def test_it_runs_on_a_python_that_was_built_without_memfd(project):
    jobs = project.write("@app.job\ndef job(): record('ran')")
    jobs.job.enqueue()
    program = (
        "import os; vars(os).pop('memfd_create', None); from sidework.__main__ import main; main()"
    )
    assert project.spawn(sys.executable, "-c", program, "run", "jobs:app", "--burst").wait() == 0
    assert len(project.events("ran")) == 1
