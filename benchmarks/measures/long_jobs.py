"""What cursors, steps and kept results cost. Each is measured against sidework without it."""

from functools import partial

from benchmarks.bench import Bench
from benchmarks.measures.throughput import drain, rate_and_cpu
from benchmarks.processes import SPARE_CORE, WORKER_CORE, Program
from benchmarks.systems import SIDEWORK
from benchmarks.table import Figures, Table
from benchmarks.units import RATE

MODULE = "benchmarks.adapters.long_jobs"
COST, TRIPS, RATIO = "µs/item", "round trips/step", "x"


def start_worker(bench: Bench, jobs: int = 1) -> Program:
    return bench.launch(
        SIDEWORK, f"sidework run {MODULE}:app --log-level warning", WORKER_CORE, jobs
    )


def run_action(bench: Bench, action: str, count: int) -> Figures:
    """Run a function of adapters/long_jobs.py in a producer, and return its figures."""
    with bench.launch(SIDEWORK, f"python -m {MODULE} {action} {count}", SPARE_CORE) as producer:
        return producer.wait_for_value("figures")


def cursors(bench: Bench) -> None:
    """What a checkpoint adds to each item of a loop"""
    bench.redis.flushall()
    table = Table()
    with start_worker(bench):
        for _ in bench.each_round(3):
            costs = run_action(bench, "time_loops", 200_000)
            for label, cost in costs.items():
                table.add(label, {COST: cost})
    table.show()
    for label in costs:
        table.check(label, COST, "<=", 2)


def steps(bench: Bench) -> None:
    """Requests that reach Redis for each step"""

    def trial() -> Figures:
        before = bench.server_requests()
        run_action(bench, "run_steps", 10_000)
        per_step = (bench.server_requests() - before) / 10_000
        return {TRIPS: round(per_step, 1)}  # Rounding drops the worker's heartbeats.

    bench.redis.flushall()
    with start_worker(bench):
        table = bench.compare({"sidework": trial}, rounds=1)
        table.check("sidework", TRIPS, "<=", 1)


def results(bench: Bench) -> None:
    """The time from a job's return to its waiter, against the time from enqueue to its start"""

    def trial() -> Figures:
        waits = run_action(bench, "time_results", int(bench.seconds * 140))
        return {
            "ms to start": waits["start"],
            "ms to waiter": waits["result"],
            RATIO: waits["result"] / waits["start"],
        }

    bench.redis.flushall()
    with start_worker(bench):
        table = bench.compare({"sidework": trial})
        table.check("sidework", RATIO, "<=", 2)


def kept(bench: Bench) -> None:
    """No-op jobs whose results are kept, against plain ones"""

    def trial(fill: str) -> Figures:
        count = int(SIDEWORK.expected_rate["plain"] * bench.seconds / 4)
        bench.redis.flushall()
        run_action(bench, fill, count)
        with start_worker(bench, count) as program:
            first = program.wait_until_done(count // 10)
            last = program.wait_until_done(count)
        return {RATE: rate_and_cpu(first, last)[RATE]}

    trials = {
        "kept None": partial(trial, "fill_kept"),
        "kept number": partial(trial, "fill_kept_value"),
    }
    table = bench.compare(trials | {SIDEWORK.name: partial(drain, bench, SIDEWORK, "noop")})
    for label in trials:
        table.check_ratio(label, RATE, ">=", 1 / 3, [SIDEWORK.name])
