"""What an operator waits for at the command line, from the start of the process to its end."""

import resource
import subprocess
import time
from functools import partial

from benchmarks import environments
from benchmarks.bench import Bench
from benchmarks.measures.admin import CPU, RATE, WAIT, add_failed_jobs
from benchmarks.processes import SERVER_CORE, WORKER_CORE, Failed, pin
from benchmarks.systems import BLITZQ, CELERY, DRAMATIQ, SIDEWORK, System
from benchmarks.table import Figures

_CELERY, _BLITZQ = "-A benchmarks.adapters.celery", "-A benchmarks.adapters.blitzq:app"
# The arguments, for each system that has such a command.
_QUICK = {
    "--help": dict.fromkeys(("sidework", "celery", "dramatiq", "blitzq"), "--help"),
    "stats": {"sidework": "stats", "blitzq": f"queue stats {_BLITZQ}"},
    "enqueue": {"sidework": "enqueue shop.charge [1]", "celery": f"{_CELERY} call shop.charge --args [1]"},
    "a page of jobs": {"sidework": "jobs dead", "blitzq": f"dead-letter list {_BLITZQ}"},
}
_BULK = {
    "list all": "jobs dead --limit 0",
    "search all": "jobs dead --search no-such-text",
    "retry all": "retry dead --all",
}


def commands(bench: Bench) -> None:
    """The command line, on a small server and on a million jobs"""
    systems = [SIDEWORK, *bench.among(CELERY, DRAMATIQ, BLITZQ)]
    pin(WORKER_CORE)
    try:
        for count in (100, 100_000 if bench.quick else 1_000_000):
            bench.redis.flushall()
            add_failed_jobs(bench, "dead", count)
            for label, lines in _QUICK.items():
                # A peer's commands find none of these jobs, so they are timed on the small server alone.
                having = [each for each in systems if each.name in lines and (count == 100 or each is SIDEWORK)]
                print(f"  {label}, with {count:,} dead jobs")
                table = bench.compare({each.name: partial(_run, bench, each, lines[each.name]) for each in having}, 5)
                if having[1:]:
                    table.ratio(SIDEWORK.name, WAIT, "<=", 1, having[1:])
            print(f"  Every one of {count:,} dead jobs")
            table = bench.compare({label: partial(_bulk, bench, line, count) for label, line in _BULK.items()}, 1)
        table.check("search all", RATE, ">=", 50_000)
        table.check("retry all", RATE, ">=", 50_000)
    finally:
        pin(SERVER_CORE)
        bench.redis.flushall()


def _bulk(bench: Bench, line: str, count: int) -> Figures:
    if bench.redis.zcard("dead") != count:
        bench.redis.flushall()
        add_failed_jobs(bench, "dead", count)
    figures = _run(bench, SIDEWORK, line)
    return figures | {RATE: count * 1000 / figures[WAIT]}


def _run(bench: Bench, system: System, line: str) -> Figures:
    program = bench.bin_folder(system) / system.name
    used, started = _cpu(), time.perf_counter()
    ended = subprocess.run(
        [program, *line.split()],
        env={"REDIS_URL": bench.url(), "BENCH_JOBS": "1"},
        cwd=environments.ROOT,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    if ended.returncode:
        raise Failed(f"{system.name} {line} ended with {ended.returncode}: {ended.stderr}")
    return {WAIT: (time.perf_counter() - started) * 1000, CPU: (_cpu() - used) * 1000}


def _cpu() -> float:
    """Of the commands that have ended."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
