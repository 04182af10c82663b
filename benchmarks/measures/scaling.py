"""What decides how far sidework scales: Redis's CPU time for each job, and for each idle worker."""

import resource
import time
from contextlib import ExitStack
from functools import partial

from benchmarks.bench import Bench
from benchmarks.systems import SIDEWORK
from benchmarks.table import Figures, Table, number, verdict
from sidework import App
from sidework.core.run import Host
from sidework.core.settings import Settings
from sidework.storage.desk import Desk
from sidework.storage.lookout import Lookout, Waiter
from sidework.worker.chores import TICK
from sidework.worker.report import Report, new_identity
from tests.support.topologies import ClusterGroup, Group

TOTAL, UNEVEN = "µs a job", "% off even"
IDLE, EACH = "ms a second", "µs a worker"
NODES, FLEETS = (1, 3, 6), (10, 100, 1000)


def cpu(group: Group) -> list[float]:
    """The seconds that each node has used."""
    infos = (group.client(node).info("cpu") for node in group.nodes)
    return [info["used_cpu_user"] + info["used_cpu_sys"] for info in infos]


def at_rest(group: Group) -> float:
    """The share of a core that a node uses with no clients, for its timers and a Cluster's gossip."""
    before = sum(cpu(group))
    time.sleep(3)
    return (sum(cpu(group)) - before) / 3 / len(group.nodes)


def at_most(times: float, table: Table, unit: str, label: str, base: str) -> None:
    if {label, base} <= (medians := table.medians(unit)).keys():
        ratio = medians[label] / medians[base]
        verdict(f"{label}: {number(ratio)}x {base} in {unit}", ratio, "<=", times, "x")


def per_job(bench: Bench) -> None:
    """Redis's CPU time to store, hand out and acknowledge a job, on one server and on Clusters"""

    def trial(group: Group, count: int, in_bulk: bool, options: str) -> Figures:
        group.flush()
        url = group.url + options
        job, before = App(url).job(lambda index: None, name="benchmarks.adapters.jobs.noop"), cpu(group)
        started = time.monotonic()
        if in_bulk:
            job.enqueue_many((index,) for index in range(count))
        else:
            for index in range(count):
                job.enqueue(index)
        with bench.worker(SIDEWORK, count, url=url) as worker:
            worker.wait_for(lambda report: report.get("done") == count, timeout=300)
            rest = resting[group] * (time.monotonic() - started)
            used = [after - start - rest for after, start in zip(cpu(group), before, strict=True)]
        uneven = max(abs(each * len(used) / sum(used) - 1) for each in used)
        return {TOTAL: sum(used) / count * 1e6, UNEVEN: uneven * 100}

    with ExitStack() as stack:
        groups = {"single": stack.enter_context(Group())}
        for nodes in NODES:
            groups[f"cluster of {nodes}"] = stack.enter_context(ClusterGroup(primaries=nodes, down_after=15))
        resting = {group: at_rest(group) for group in groups.values()}
        for title, *load in [
            ("In bulk", 400_000, True, ""),
            ("One by one", 6_000, False, ""),
            ("One by one, wait_for_replicas=false", 6_000, False, "?wait_for_replicas=false"),
        ]:
            print(f"  {title}, {load[0]:,} jobs:")
            table = bench.compare({label: partial(trial, group, *load) for label, group in groups.items()})
            for label in list(groups)[1:]:
                table.check(label, UNEVEN, "<=", 20)
                at_most(1.5, table, TOTAL, label, "single")


class Idler:
    """An idle worker's connections to one shard, with the worker's own commands but without its threads."""

    def __init__(self, app: App, waiter: Waiter) -> None:
        host, settings = Host(new_identity(), app.producer), Settings({"default": 0})
        self.desk, self.report = Desk(host.store, host.store.keys, host, settings), Report(host, settings, False)
        self.lookout, self.app = Lookout(self.desk, waiter), app
        self.desk.connect()
        self.lookout.subscribe()
        self.desk.join([], 0.0)

    def tick(self) -> None:
        self.desk.tick(**self.report([], False, 0, 0), promotes=True, leaving=False, keep_dead=self.app.keep_dead)
        self.lookout.watch()

    def close(self) -> None:
        self.lookout.disconnect()
        self.desk.close()


def idle_fleet(bench: Bench) -> None:
    """Redis's CPU time for idle workers, on one server and on one shard of a Cluster"""
    seconds = 4 if bench.quick else 12  # A wait lasts four.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 10_000), most))

    def run(fleet: list[Idler], waiter: Waiter, rounds: int) -> None:
        started = time.monotonic()
        for turn in range(rounds * len(fleet)):
            while True:
                left = started + turn * TICK / len(fleet) - time.monotonic()
                for lookout, source in waiter.wait(max(left, 0)):
                    lookout.read(source)
                    lookout.watch()
                if left <= 0:
                    break
            fleet[turn % len(fleet)].tick()

    def trial(group: Group, size: int) -> Figures:
        group.flush()
        resting = at_rest(group)
        with ExitStack() as stack:
            app, waiter = App(group.url), Waiter()
            stack.callback(waiter.close)
            fleet = [Idler(app, waiter) for _ in range(size)]
            for idler in fleet:
                stack.callback(idler.close)
                idler.desk.join([], 0.0)  # Those that connected first have been silent for a while.
            run(fleet, waiter, 1)
            (before,) = cpu(group)
            run(fleet, waiter, seconds)
            used = (cpu(group)[0] - before) / seconds - resting
        return {IDLE: used * 1e3, EACH: used / size * 1e6}

    with Group() as single, ClusterGroup(primaries=1) as cluster:
        for name, group in {"single": single, "shard": cluster}.items():
            table = bench.compare({f"{name}, {size}": partial(trial, group, size) for size in FLEETS}, rounds=1)
            for size in FLEETS[1:]:
                at_most(1, table, EACH, f"{name}, {size}", f"{name}, {FLEETS[0]}")
