"""What unique jobs, limits and batches cost, against plain jobs in the same run."""

from functools import partial

from benchmarks.bench import Bench, server_cpu_seconds
from benchmarks.measures.throughput import rate_and_cpu
from benchmarks.processes import WORKER_CORE, Failed
from benchmarks.systems import SIDEWORK
from benchmarks.table import Figures
from benchmarks.units import CPU_PER_JOB, RATE

MODULE = "benchmarks.adapters.coordination"
SERVER_CPU = "µs Redis/job"
ENQUEUE_RATE = "enqueued/s"
TIMEOUT = 300


def enqueue_and_drain(bench: Bench, kind: str, count: int, slots: int = 10) -> Figures:
    """Time the enqueueing of `count` jobs of one kind, and then a worker that runs them."""
    bench.redis.flushall()
    with bench.launch(SIDEWORK, f"python -m {MODULE} {kind} {count}", WORKER_CORE) as producer:
        enqueue_rate = producer.first_report(TIMEOUT)["rate"]
    cpu_before = server_cpu_seconds(bench.redis)
    # Throttled jobs come in pairs, and the rate limit lets only one of each pair run.
    runs = count // 2 if kind == "throttled" else count
    command = f"sidework run {MODULE}:app --log-level warning -c {slots} --burst"
    with bench.launch(SIDEWORK, command, WORKER_CORE, runs) as worker:
        last = worker.wait_until_done(runs, TIMEOUT)
        first = worker.wait_until_done(runs // 10)
        worker.wait_for_exit()
    if kind == "batch" and bench.redis.llen("queue:done") != 1:
        raise Failed(f"A batch of {count:,} did not enqueue its callback exactly once.")
    check_limits_released(bench, expected_waiting=count - runs)
    server_cpu = server_cpu_seconds(bench.redis) - cpu_before
    return {
        **rate_and_cpu(first, last),
        SERVER_CPU: server_cpu / count * 1e6,
        ENQUEUE_RATE: enqueue_rate,
    }


def check_limits_released(bench: Bench, expected_waiting: int) -> None:
    """Raise `Failed` if the wrong number of jobs is waiting, or if a limit is still held."""
    waiting = bench.redis.hlen("sidework:waiting")
    if waiting != expected_waiting:
        raise Failed(f"{waiting:,} jobs are waiting, but {expected_waiting:,} should be.")
    if bench.redis.keys("sidework:holders:*"):
        raise Failed("A limit is still held after the worker has exited.")


def ties(bench: Bench) -> None:
    """No-op jobs that are unique, in a batch or under a limit that has room, against plain ones"""
    count = int(SIDEWORK.expected_rate["plain"] * bench.seconds)

    def trial(kind: str, jobs: int, slots: int = 10) -> partial[Figures]:
        return partial(enqueue_and_drain, bench, kind, jobs, slots)

    # Each trial has a target, which is a share of the plain rate.
    targets = {
        "plain, beside tied jobs": (trial("beside", count), 0.97),
        "unique": (trial("unique", count // 3), 1 / 3),
        "batch member": (trial("batch", count // 3), 1 / 3),
        "Concurrency": (trial("concurrency", count // 5), 1 / 5),
        "Rate": (trial("rate", count // 10), 1 / 5),
        # A rate limit admits a job only when a slot is free, so the number of slots matters.
        "Rate, 100 slots": (trial("rate", count // 10, slots=100), 1 / 5),
    }
    trials = {label: run for label, (run, _) in targets.items()}
    table = bench.compare({"plain": trial("plain", count), **trials})
    for label, (_, share) in targets.items():
        table.check_ratio(label, RATE, ">=", share, ["plain"])


def scale(bench: Bench) -> None:
    """A batch of a million, and 100,000 limit keys with two jobs each, against a tenth as many"""
    for kind, unit, size, jobs_per_unit in (
        ("batch", "members", 1_000_000, 1),
        ("keyed", "keys in turn", 100_000, 2),
        ("throttled", "keys waiting", 100_000, 2),
    ):
        trials = {
            f"{units:,} {unit}": partial(enqueue_and_drain, bench, kind, units * jobs_per_unit)
            for units in (size // 10, size)
        }
        table = bench.compare(trials, rounds=1)
        small, large = trials
        for cost in (CPU_PER_JOB, SERVER_CPU):
            table.check_ratio(large, cost, "<=", 1.5, [small])
