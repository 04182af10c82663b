"""How long commands take, from the start of the process to its exit."""

import resource
import subprocess
import time
from functools import partial

from benchmarks import environments
from benchmarks.bench import Bench
from benchmarks.measures.admin import add_failed_jobs
from benchmarks.processes import Failed, on_worker_core
from benchmarks.systems import BLITZQ, CELERY, DRAMATIQ, SIDEWORK, System
from benchmarks.table import Figures
from benchmarks.units import CPU_MS, ELAPSED_MS, RATE

_SMALL = 100  # The number of jobs on the small server.
_CELERY = "-A benchmarks.adapters.celery"
_BLITZQ = "-A benchmarks.adapters.blitzq:app"
# The arguments, for each system that has such a command.
_QUICK = {
    "--help": dict.fromkeys(("sidework", "celery", "dramatiq", "blitzq"), "--help"),
    "stats": {"sidework": "stats", "blitzq": f"queue stats {_BLITZQ}"},
    "enqueue": {
        "sidework": "enqueue shop.charge [1]",
        "celery": f"{_CELERY} call shop.charge --args [1]",
    },
    "a page of jobs": {"sidework": "jobs dead", "blitzq": f"dead-letter list {_BLITZQ}"},
}
_BULK = {
    "list all": "jobs dead --limit 0",
    "search all": "jobs dead --search no-such-text",
    "retry all": "retry dead --all",
}


def commands(bench: Bench) -> None:
    """The command line, on a small server and on a million jobs"""
    with on_worker_core():
        try:
            for count in (_SMALL, 100_000 if bench.quick else 1_000_000):
                bench.redis.flushall()
                add_failed_jobs(bench, "dead", count)
                _compare_quick_commands(bench, count)
                print(f"  Every one of {count:,} dead jobs")
                trials = {
                    label: partial(_time_bulk_command, bench, line, count)
                    for label, line in _BULK.items()
                }
                table = bench.compare(trials, rounds=1)
            table.check("search all", RATE, ">=", 50_000)
            table.check("retry all", RATE, ">=", 50_000)
        finally:
            bench.redis.flushall()


def _compare_quick_commands(bench: Bench, count: int) -> None:
    """Time each quick command for sidework, and for the peers that have an equivalent."""
    # The peers cannot see sidework's jobs, so they are timed only on the small server.
    candidates = bench.selected_peers(CELERY, DRAMATIQ, BLITZQ) if count == _SMALL else []
    for label, lines in _QUICK.items():
        print(f"  {label}, with {count:,} dead jobs")
        peers = [peer for peer in candidates if peer.name in lines]
        trials = {
            system.name: partial(_time_command, bench, system, lines[system.name])
            for system in [SIDEWORK, *peers]
        }
        table = bench.compare(trials, rounds=5)
        if peers:
            table.check_ratio(SIDEWORK.name, ELAPSED_MS, "<=", 1, [peer.name for peer in peers])


def _time_bulk_command(bench: Bench, line: str, count: int) -> Figures:
    """Time a command on `count` dead jobs, after restoring any that an earlier one moved."""
    if bench.redis.zcard("dead") != count:
        bench.redis.flushall()
        add_failed_jobs(bench, "dead", count)
    figures = _time_command(bench, SIDEWORK, line)
    return figures | {RATE: count * 1000 / figures[ELAPSED_MS]}


def _time_command(bench: Bench, system: System, line: str) -> Figures:
    """Run a system's command with the arguments in `line`, and return its elapsed and CPU time."""
    program = bench.bin_folder(system) / system.name
    cpu_before = _children_cpu_seconds()
    started = time.perf_counter()
    result = subprocess.run(
        [program, *line.split()],
        env={"REDIS_URL": bench.url(), "BENCH_JOBS": "1"},
        cwd=environments.ROOT,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    if result.returncode:
        raise Failed(f"{system.name} {line} exited with {result.returncode}: {result.stderr}")
    return {
        ELAPSED_MS: (time.perf_counter() - started) * 1000,
        CPU_MS: (_children_cpu_seconds() - cpu_before) * 1000,
    }


def _children_cpu_seconds() -> float:
    """Return the CPU time of all child processes that have exited."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
