"""How soon an idle worker starts a job that has become due."""

from functools import partial
from statistics import median, quantiles

from benchmarks.bench import Bench
from benchmarks.systems import SIDEWORK, System
from benchmarks.table import Figures

P50, P99, MINIMUM = "ms at p50", "ms at p99", "ms at least"


def start_delays_ms(bench: Bench, system: System, action: str, count: int) -> list[float]:
    """Enqueue jobs for an idle worker, and return how long after it was due each one started."""
    bench.fill(system, system.best_variant("noop"), 1)
    with bench.start_worker(system, count) as worker:
        worker.wait_until_done(1)
        with bench.start_producer(system, action, system.best_variant("stamp"), count) as producer:
            producer.wait_for_exit()
        return [seconds * 1000 for seconds in worker.wait_for_value("waits")]


def latency(bench: Bench) -> None:
    """From the call of enqueue to the start of the job"""

    def trial(system: System) -> Figures:
        count = int(bench.seconds * 70)
        return {P50: median(start_delays_ms(bench, system, "trickle", count))}

    table = bench.compare(
        {system.name: partial(trial, system) for system in [SIDEWORK, *bench.peers]}
    )
    table.check_ratio("sidework", P50, "<=", 0.6, [peer.name for peer in bench.python_peers])


def delayed(bench: Bench) -> None:
    """Lateness of 200 jobs delayed by 0.1 to 1.5 s

    Sidekiq is left out, because it polls only every few seconds.
    """

    def trial(system: System) -> Figures:
        late = start_delays_ms(bench, system, "schedule", 200)
        return {P99: quantiles(late, n=100, method="inclusive")[-1], MINIMUM: min(late)}

    table = bench.compare(
        {system.name: partial(trial, system) for system in [SIDEWORK, *bench.python_peers]}
    )
    table.check("sidework", P99, "<=", 50)
    table.check("sidework", MINIMUM, ">=", 0, pick=min)
