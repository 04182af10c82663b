"""Many kinds of load, each compared with the best Python peer. cases.py defines them."""

import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

from redis import Redis

from benchmarks import against, environments
from benchmarks.bench import Bench, server_cpu_seconds
from benchmarks.cases import CASES, Case
from benchmarks.processes import SPARE_CORE, WORKER_CORE, Failed, Program
from benchmarks.systems import BLITZQ, CELERY, DRAMATIQ, SIDEWORK, System
from benchmarks.table import Figures, Table, format_number, print_check
from benchmarks.units import RSS
from tests.support.topologies import ClusterGroup

TIME = "µs"
PROGRAM_CPU = "µs CPU"
SERVER_CPU = "µs of Redis"
TOTAL_CPU = "µs CPU in all"
ROW = "  {:<19}{:>9}{:>17}   {:<10}{:>9}{:>8}{:>11}"

# These flags are appended to a worker's command, so they override its earlier ones.
CONCURRENCY_FLAGS = {
    "sidework": "-c {0}",
    "blitzq": "--concurrency {0} --batch-size {1}",
    "dramatiq": "--threads {0}",
    "celery": "--pool threads --concurrency {0}",
}
LOW_PREFETCH_FLAGS = {
    "blitzq": " --concurrency 10 --batch-size 10",
    "celery": " --prefetch-multiplier 10",
}


def wide(bench: Bench) -> None:
    """Many kinds of load, in µs a job (trickle: until it starts); CPU is the program's + Redis's"""
    if bench.other_checkout:
        against.show_heading()
        for name in bench.cases:
            bench.compare_checkouts({name: partial(trial, bench, SIDEWORK, name)}, rounds=1)
        return
    print(ROW.format("case", "sidework", "CPU", "best peer", "its time", "ratio", "CPU ratio"))
    names = bench.cases
    if any(CASES[name].min_share for name in names):
        names = ["plain", *names]  # Those targets are relative to the plain case.
    tables = {}
    for name in dict.fromkeys(names):
        table = run_case(bench, name)
        if SIDEWORK.name in table.rows:
            print_row(name, table)
            tables[name] = table
    check_against_peers(tables, TIME, "time")
    check_against_peers(tables, TOTAL_CPU, "CPU")
    if "plain" in tables:
        check_against_plain(tables)


def check_against_peers(tables: dict[str, Table], unit: str, title: str) -> None:
    """Check sidework's worst and median speedup over the best peer of each case."""
    speedups = {name: ratio for name, table in tables.items() if (ratio := speedup(table, unit))}
    if not speedups:
        return
    worst_case = min(speedups, key=speedups.__getitem__)
    worst = speedups[worst_case]
    middle = median(speedups.values())
    text = f"worst ratio in {title}: {format_number(worst)}x, for {worst_case}"
    print_check(text, worst, ">=", 1, "x")
    print_check(f"median ratio in {title}: {format_number(middle)}x", middle, ">=", 5, "x")


def check_against_plain(tables: dict[str, Table]) -> None:
    """Check the cases whose targets are relative to sidework's figures in the plain case."""
    plain = tables["plain"]
    for name, table in tables.items():
        if target := CASES[name].min_share:
            share = sidework_median(plain, TIME) / sidework_median(table, TIME)
            cpu_share = sidework_median(plain, TOTAL_CPU) / sidework_median(table, TOTAL_CPU)
            text = f"{format_number(share)}x the plain rate ({format_number(cpu_share)}x by CPU)"
            print_check(f"{name}: {text}", share, ">=", target, "x")
        if name == "tenfold":
            growth = sidework_median(table, RSS) - sidework_median(plain, RSS)
            print_check(f"{name}: {format_number(growth)} MB more than plain", growth, "<=", 5)


def sidework_median(table: Table, unit: str) -> float:
    return table.medians(unit)[SIDEWORK.name]


def best_peer(table: Table, unit: str) -> tuple[float, str] | None:
    """Return the lowest figure of any peer with that peer's name, or None if no peer ran."""
    medians = table.medians(unit)
    peers = [(value, name) for name, value in medians.items() if name != SIDEWORK.name]
    return min(peers, default=None)


def speedup(table: Table, unit: str) -> float | None:
    """Return the best peer's figure divided by sidework's, or None if no peer ran."""
    best = best_peer(table, unit)
    return best[0] / sidework_median(table, unit) if best else None


def capable_peers(case: Case) -> list[System]:
    """Return the peers that can run a case."""
    if not case.peers:
        return []
    if case.needs_async:
        return [BLITZQ]
    if case.middleware:
        return [DRAMATIQ, CELERY]
    return [BLITZQ, DRAMATIQ, CELERY]


def run_case(bench: Bench, name: str) -> Table:
    """Run a case on sidework and on each selected peer that can run it."""
    table = Table()
    peers = bench.selected_peers(*capable_peers(CASES[name]))
    for _ in bench.each_round(1):
        for system in [SIDEWORK, *peers]:
            try:
                table.add(system.name, trial(bench, system, name))
            except Failed as error:
                bench.fail(error)
    return table


def print_row(name: str, table: Table) -> None:
    peer_cells = ["-", "", "", ""]
    if best := best_peer(table, TIME):
        peer_time, peer_name = best
        ratios = [f"{format_number(speedup(table, unit))}x" for unit in (TIME, TOTAL_CPU)]
        peer_cells = [peer_name, format_number(peer_time), *ratios]
    elapsed = format_number(sidework_median(table, TIME))
    program_cpu = format_number(sidework_median(table, PROGRAM_CPU))
    server_cpu = format_number(sidework_median(table, SERVER_CPU))
    print(ROW.format(name, elapsed, f"{program_cpu} + {server_cpu}", *peer_cells))


def job_count(bench: Bench, system: System, case: Case) -> int:
    """Return how many jobs a run needs to last about the intended time."""
    if case.sidework_jobs and system is SIDEWORK and not bench.quick:
        return case.sidework_jobs
    seconds_per_job = case.slowdown / system.expected_rate["plain"] + case.extra_seconds
    return max(int(bench.seconds / 2 * case.scale / seconds_per_job), 40)


def trial(bench: Bench, system: System, name: str) -> Figures:
    """Run one case once on one system."""
    case = CASES[name]
    count = job_count(bench, system, case)
    bench.redis.flushall()
    with ExitStack() as stack:
        url = bench.url()
        servers = [bench.redis]
        if case.cluster:
            group = stack.enter_context(ClusterGroup())
            url = group.url
            servers = [stack.enter_context(Redis.from_url(node.url)) for node in group.nodes]

        def start(command: str, core: int = WORKER_CORE) -> Program:
            env = f"BENCH_SYSTEM={system.name} BENCH_CASE={name} PYTHONPATH={pydantic_path(bench)}"
            program = bench.launch(system, f"env {env} {command}", core, count, url)
            return stack.enter_context(program)

        producer = f"python -m benchmarks.adapters.wide {case.action}"
        if case.action == "run":
            start(producer).wait_for_exit()
            time.sleep(case.delay)
        measured = start(producer if "enqueue" in case.action else worker_command(system, case))
        if case.action in ("trickle", "flood"):
            measured.wait_until_idle()
            start(producer, SPARE_CORE)
        return collect_figures(measured, servers, case, count)


def collect_figures(program: Program, servers: list[Redis], case: Case, count: int) -> Figures:
    """Wait until a program has handled `count` jobs, and return its costs per job."""
    server_before = sum(map(server_cpu_seconds, servers))
    last = program.wait_until_done(count, timeout=120)
    server_cpu = (sum(map(server_cpu_seconds, servers)) - server_before) / count * 1e6
    # The first tenth is a warm-up. Delayed jobs have none, as they may all be enqueued at once.
    first = program.wait_until_done(1 if case.delay else count // 10)
    jobs = count - first["done"]
    elapsed = (last["time"] - first["time"]) / jobs * 1e6
    program_cpu = (last["cpu"] - first["cpu"]) / jobs * 1e6
    if case.action == "trickle":
        elapsed = median(program.wait_for_value("waits")) * 1e6
    return {
        TIME: elapsed,
        PROGRAM_CPU: program_cpu,
        SERVER_CPU: server_cpu,
        TOTAL_CPU: program_cpu + server_cpu,
        RSS: program.rss_megabytes() if case.action == "run" else 0,
    }


def worker_command(system: System, case: Case) -> str:
    """Return the command that starts a system's worker with the case's settings."""
    command = system.worker.replace(f"adapters.{system.name}", "adapters.wide")
    if case.slots and not (system is CELERY and case.slots == 1):
        command += " " + CONCURRENCY_FLAGS[system.name].format(case.slots, min(case.slots, 500))
    if case.low_prefetch:
        command = command.replace("prefetch=1000", "prefetch=10")
        command += LOW_PREFETCH_FLAGS.get(system.name, "")
    queues = [f"q{queue}" for queue in range(case.queues)]
    if system is SIDEWORK:
        return command + "".join(f" -q {queue},1" for queue in queues)
    separator = " " if system is DRAMATIQ else ","
    return f"{command} -Q {separator.join(queues)}"


def pydantic_path(bench: Bench) -> Path:
    """Return the folder of a pydantic that all systems share and no other measure sees."""
    folder = environments.ensure("pydantic", bench.python, ("pydantic==2.14.4",))
    return next(folder.parent.glob("lib/*/site-packages")).relative_to(environments.ROOT)
