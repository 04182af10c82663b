"""Redis's CPU time for each job and for each idle worker, which limits how far sidework scales."""

import resource
import time
from contextlib import ExitStack
from functools import partial

from benchmarks.bench import Bench, server_cpu_seconds
from benchmarks.systems import SIDEWORK
from benchmarks.table import Figures
from sidework import App
from sidework.core.run import WorkerInfo
from sidework.core.settings import Settings
from sidework.storage.blocking import BlockingFetch, Waiter
from sidework.storage.session import WorkerSession
from sidework.worker.heartbeat import HEARTBEAT_INTERVAL
from sidework.worker.process_info import ProcessInfo, new_identity
from tests.support.topologies import ClusterGroup, Group

PER_JOB = "µs a job"
IMBALANCE = "% off even"
PER_SECOND = "ms a second"
PER_WORKER = "µs a worker"
CLUSTER_SIZES = (1, 3, 6)
FLEET_SIZES = (10, 100, 1000)


def cpu_by_node(group: Group) -> list[float]:
    """Return the CPU seconds that each node has used."""
    return [server_cpu_seconds(group.client(node)) for node in group.nodes]


def baseline_cpu(group: Group) -> float:
    """Return the share of a core that a node uses with no clients, for timers and gossip."""
    before = sum(cpu_by_node(group))
    time.sleep(3)
    return (sum(cpu_by_node(group)) - before) / 3 / len(group.nodes)


def per_job(bench: Bench) -> None:
    """Redis's CPU time to enqueue, fetch and acknowledge a job, on one server and on Clusters"""

    def trial(group: Group, count: int, in_bulk: bool, options: str) -> Figures:
        group.flush()
        url = group.url + options
        job = App(url).job(lambda index: None, name="benchmarks.adapters.jobs.noop")
        before = cpu_by_node(group)
        started = time.monotonic()
        if in_bulk:
            job.enqueue_many((index,) for index in range(count))
        else:
            for index in range(count):
                job.enqueue(index)
        with bench.start_worker(SIDEWORK, count, url=url) as worker:
            worker.wait_until_done(count, timeout=300)
            overhead = baseline[group] * (time.monotonic() - started)
            used = [
                after - start - overhead
                for after, start in zip(cpu_by_node(group), before, strict=True)
            ]
        imbalance = max(abs(each * len(used) / sum(used) - 1) for each in used)
        return {PER_JOB: sum(used) / count * 1e6, IMBALANCE: imbalance * 100}

    with ExitStack() as stack:
        groups = {"single": stack.enter_context(Group())}
        for nodes in CLUSTER_SIZES:
            groups[f"cluster of {nodes}"] = stack.enter_context(
                ClusterGroup(primaries=nodes, down_after=15)
            )
        baseline = {group: baseline_cpu(group) for group in groups.values()}
        for title, count, in_bulk, options in [
            ("In bulk", 400_000, True, ""),
            ("One by one", 6_000, False, ""),
            ("One by one, wait_for_replicas=false", 6_000, False, "?wait_for_replicas=false"),
        ]:
            print(f"  {title}, {count:,} jobs:")
            trials = {
                label: partial(trial, group, count, in_bulk, options)
                for label, group in groups.items()
            }
            table = bench.compare(trials)
            for label in list(groups)[1:]:
                table.check(label, IMBALANCE, "<=", 20)
                table.check_ratio(label, PER_JOB, "<=", 1.5, ["single"])


class IdleWorker:
    """A simulated idle worker on one shard. It sends a worker's commands, but has no threads."""

    def __init__(self, app: App, waiter: Waiter) -> None:
        host = WorkerInfo(new_identity(), app.producer)
        settings = Settings({"default": 0})
        self.session = WorkerSession(host.store, host.store.keys, host, settings)
        self.process_info = ProcessInfo(host, settings, False)
        self.blocking_fetch = BlockingFetch(self.session, waiter)
        self.app = app
        self.session.connect()
        self.blocking_fetch.subscribe()
        self.session.register([], 0.0)

    def heartbeat(self) -> None:
        self.session.heartbeat(
            process=self.process_info.report([], False, 0, 0),
            promotes=True,
            leaving=False,
            keep_dead=self.app.keep_dead,
        )
        self.blocking_fetch.start()

    def close(self) -> None:
        self.blocking_fetch.close()
        self.session.close()


def idle_fleet(bench: Bench) -> None:
    """Redis's CPU time for idle workers, on one server and on one shard of a Cluster"""
    seconds = 4 if bench.quick else 12  # A blocking fetch lasts four seconds.
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, 10_000), hard_limit))

    def run_heartbeats(fleet: list[IdleWorker], waiter: Waiter, rounds: int) -> None:
        """Send each worker's heartbeat `rounds` times, evenly spaced, and renew its fetches."""
        started = time.monotonic()
        for turn in range(rounds * len(fleet)):
            while True:
                left = started + turn * HEARTBEAT_INTERVAL / len(fleet) - time.monotonic()
                for fetch, source in waiter.wait(max(left, 0)):
                    fetch.read(source)
                    fetch.start()
                if left <= 0:
                    break
            fleet[turn % len(fleet)].heartbeat()

    def trial(group: Group, size: int) -> Figures:
        group.flush()
        baseline = baseline_cpu(group)
        with ExitStack() as stack:
            app = App(group.url)
            waiter = Waiter()
            stack.callback(waiter.close)
            fleet = [IdleWorker(app, waiter) for _ in range(size)]
            for worker in fleet:
                stack.callback(worker.close)
                # Register again, since the first workers have sent no heartbeat for a while.
                worker.session.register([], 0.0)
            run_heartbeats(fleet, waiter, 1)
            (before,) = cpu_by_node(group)
            run_heartbeats(fleet, waiter, seconds)
            used = (cpu_by_node(group)[0] - before) / seconds - baseline
        return {PER_SECOND: used * 1e3, PER_WORKER: used / size * 1e6}

    with Group() as single, ClusterGroup(primaries=1) as cluster:
        for name, group in {"single": single, "shard": cluster}.items():
            trials = {f"{name}, {size}": partial(trial, group, size) for size in FLEET_SIZES}
            table = bench.compare(trials, rounds=1)
            smallest = f"{name}, {FLEET_SIZES[0]}"
            for size in FLEET_SIZES[1:]:
                table.check_ratio(f"{name}, {size}", PER_WORKER, "<=", 1, [smallest])
