"""How long after it could start a job does start, on an idle worker."""

from functools import partial
from statistics import median, quantiles

from benchmarks.bench import Bench
from benchmarks.systems import SIDEWORK, System
from benchmarks.table import Figures

P50, P99, LEAST = "ms at p50", "ms at p99", "ms at least"


def waits(bench: Bench, system: System, action: str, count: int) -> list[float]:
    bench.fill(system, system.fastest("noop"), 1)
    with bench.worker(system, count) as worker:
        worker.wait_until_done(1)
        with bench.producer(system, action, system.fastest("stamp"), count) as producer:
            producer.finish()
        return [seconds * 1000 for seconds in worker.wait_for(lambda report: "waits" in report)["waits"]]


def latency(bench: Bench) -> None:
    """From the call of enqueue to the start of the job"""

    def trial(system: System) -> Figures:
        return {P50: median(waits(bench, system, "trickle", int(bench.seconds * 70)))}

    table = bench.compare({system.name: partial(trial, system) for system in [SIDEWORK, *bench.peers]})
    table.ratio("sidework", P50, "<=", 0.6, bench.python_peers)


def delayed(bench: Bench) -> None:
    """Lateness of 200 jobs delayed by 0.1 to 1.5 s (Sidekiq, which polls every few seconds, is left out)"""

    def trial(system: System) -> Figures:
        late = waits(bench, system, "schedule", 200)
        return {P99: quantiles(late, n=100, method="inclusive")[-1], LEAST: min(late)}

    table = bench.compare({system.name: partial(trial, system) for system in [SIDEWORK, *bench.python_peers]})
    table.check("sidework", P99, "<=", 50)
    table.check("sidework", LEAST, ">=", 0, pick=min)
