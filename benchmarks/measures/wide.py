"""Many kinds of load, each beside the best Python peer that can run it. The cases are in cases.py."""

import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

from redis import Redis

from benchmarks import against, environments
from benchmarks.bench import Bench
from benchmarks.cases import CASES, Case
from benchmarks.processes import SPARE_CORE, WORKER_CORE, Failed, Program
from benchmarks.systems import BLITZQ, CELERY, DRAMATIQ, SIDEWORK, System
from benchmarks.table import Figures, Table, number, verdict
from tests.support.topologies import ClusterGroup

TIME, OWN, SERVER, CPU, RSS = "µs", "µs CPU", "µs of Redis", "µs CPU in all", "MB RSS"
ROW = "  {:<19}{:>9}{:>17}   {:<10}{:>9}{:>8}{:>11}"

# Added to a worker's command line, where the last of two flags holds.
SLOTS = {
    "sidework": "-c {0}",
    "blitzq": "--concurrency {0} --batch-size {1}",
    "dramatiq": "--threads {0}",
    "celery": "--pool threads --concurrency {0}",
}
FEW_AHEAD = {"blitzq": " --concurrency 10 --batch-size 10", "celery": " --prefetch-multiplier 10"}


def wide(bench: Bench) -> None:
    """Many kinds of load, in µs a job (for trickle, until it starts); CPU is the program's + Redis's"""
    if bench.other_checkout:
        against.show_heading()
        for name in bench.cases:
            bench.compare_checkouts({name: partial(trial, bench, SIDEWORK, name)}, rounds=1)
        return
    print(ROW.format("case", "sidework", "CPU", "best peer", "its time", "ratio", "CPU ratio"))
    names = dict.fromkeys(["plain"] * any(CASES[name].share for name in bench.cases) + bench.cases)
    tables = {name: compare(bench, name) for name in names}
    tables = {name: table for name, table in tables.items() if SIDEWORK.name in table.medians(TIME)}
    for unit, what in ((TIME, "time"), (CPU, "CPU")):
        if leads := {name: ratio for name, table in tables.items() if (ratio := lead(table, unit))}:
            worst, middle = min(leads, key=leads.__getitem__), median(leads.values())
            verdict(f"worst ratio in {what}: {number(leads[worst])}x, for {worst}", leads[worst], ">=", 1, "x")
            verdict(f"median ratio in {what}: {number(middle)}x", middle, ">=", 5, "x")
    for name, table in tables.items() if "plain" in tables else ():
        if target := CASES[name].share:
            share, in_cpu = (ours(tables["plain"], unit) / ours(table, unit) for unit in (TIME, CPU))
            verdict(f"{name}: {number(share)}x the plain rate ({number(in_cpu)}x by CPU)", share, ">=", target, "x")
        if name == "tenfold":
            growth = ours(table, RSS) - ours(tables["plain"], RSS)
            verdict(f"{name}: {number(growth)} MB more than plain", growth, "<=", 5)


def ours(table: Table, unit: str) -> float:
    return table.medians(unit)[SIDEWORK.name]


def best_peer(table: Table, unit: str) -> tuple[float, str] | None:
    return min(((value, name) for name, value in table.medians(unit).items() if name != SIDEWORK.name), default=None)


def lead(table: Table, unit: str) -> float | None:
    return best[0] / ours(table, unit) if (best := best_peer(table, unit)) else None


def compare(bench: Bench, name: str) -> Table:
    case, table = CASES[name], Table()
    able = [BLITZQ] if case.needs_async else [DRAMATIQ, CELERY] if case.middleware else [BLITZQ, DRAMATIQ, CELERY]
    for _ in bench.each_round(1):
        for system in [SIDEWORK, *(bench.among(*able) if case.peers else ())]:
            try:
                table.add(system.name, trial(bench, system, name))
            except Failed as error:
                bench.fail(error)
    if SIDEWORK.name in table.medians(TIME):
        cells = ["-", "", "", ""]
        if best := best_peer(table, TIME):
            cells = [best[1], number(best[0]), *(f"{number(lead(table, unit))}x" for unit in (TIME, CPU))]
        cpu = f"{number(ours(table, OWN))} + {number(ours(table, SERVER))}"
        print(ROW.format(name, number(ours(table, TIME)), cpu, *cells))
    return table


def trial(bench: Bench, system: System, name: str) -> Figures:
    case = CASES[name]
    count = max(int(bench.seconds / 2 * case.scale / (case.slower / system.pace["plain"] + case.seconds)), 40)
    if case.ours and system is SIDEWORK and not bench.quick:
        count = case.ours
    bench.redis.flushall()
    with ExitStack() as stack:
        url, servers = bench.url(), [bench.redis]
        if case.cluster:
            group = stack.enter_context(ClusterGroup())
            url, servers = group.url, [stack.enter_context(Redis.from_url(node.url)) for node in group.nodes]

        def start(command: str, core: int = WORKER_CORE) -> Program:
            setting = f"env BENCH_SYSTEM={system.name} BENCH_CASE={name} PYTHONPATH={pydantic(bench)}"
            return stack.enter_context(bench.launch(system, f"{setting} {command}", core, count, url))

        producer = f"python -m benchmarks.adapters.wide {case.action}"
        if case.action == "run":
            start(producer).finish()
            time.sleep(case.delay)
        program = start(producer if "enqueue" in case.action else worker(system, case))
        if case.action in ("trickle", "flood"):
            program.wait_until_idle()
            start(producer, SPARE_CORE)
        return observe(program, servers, case, count)


def observe(program: Program, servers: list[Redis], case: Case, count: int) -> Figures:
    def server_cpu() -> float:
        return sum(info["used_cpu_sys"] + info["used_cpu_user"] for info in (each.info("cpu") for each in servers))

    before = server_cpu()
    last = program.wait_for(lambda report: report.get("done") == count, 120)
    server = (server_cpu() - before) / count * 1e6
    # The first tenth warms up, except that due jobs may be moved all at once.
    first = program.wait_until_done(1 if case.delay else count // 10)
    spent, own = ((last[key] - first[key]) / (count - first["done"]) * 1e6 for key in ("time", "cpu"))
    if case.action == "trickle":
        spent = median(program.wait_for(lambda report: "waits" in report)["waits"]) * 1e6
    memory = program.megabytes() if case.action == "run" else 0
    return {TIME: spent, OWN: own, SERVER: server, CPU: own + server, RSS: memory}


def worker(system: System, case: Case) -> str:
    command = system.worker.replace(f"adapters.{system.name}", "adapters.wide")
    if case.slots and not (system is CELERY and case.slots == 1):
        command += " " + SLOTS[system.name].format(case.slots, min(case.slots, 500))
    if case.bulky:
        command = command.replace("prefetch=1000", "prefetch=10") + FEW_AHEAD.get(system.name, "")
    queues = [f"q{queue}" for queue in range(case.queues)]
    if system is SIDEWORK:
        return command + "".join(f" -q {queue},1" for queue in queues)
    return f"{command} -Q {(' ' if system is DRAMATIQ else ',').join(queues)}"


def pydantic(bench: Bench) -> Path:
    """One copy for all systems, in a folder apart from what the other measures run on."""
    folder = environments.ensure("pydantic", bench.python, ("pydantic==2.14.4",))
    return next(folder.parent.glob("lib/*/site-packages")).relative_to(environments.ROOT)
