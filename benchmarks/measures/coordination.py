"""What unique jobs, limits and batches cost, against plain jobs in the same run."""

from dataclasses import replace
from functools import partial

from benchmarks.bench import Bench
from benchmarks.measures.throughput import CPU, RATE
from benchmarks.processes import WORKER_CORE, Failed
from benchmarks.systems import SIDEWORK
from benchmarks.table import Figures

MODULE = "benchmarks.adapters.coordination"
SERVER, ENQUEUED = "µs Redis/job", "enqueued/s"
PATIENCE = 300


def drain(bench: Bench, kind: str, count: int, slots: int = 10) -> Figures:
    def server_cpu() -> float:
        used = bench.redis.info("cpu")
        return used["used_cpu_user"] + used["used_cpu_sys"]

    bench.redis.flushall()
    with bench.launch(SIDEWORK, f"python -m {MODULE} {kind} {count}", WORKER_CORE) as producer:
        enqueued = producer.wait_for(bool, PATIENCE)["rate"]
    before, runs = server_cpu(), count // 2 if kind == "throttled" else count
    command = f"sidework run {MODULE}:app --log-level warning -c {slots} --burst"
    with bench.launch(SIDEWORK, command, WORKER_CORE, runs) as worker:
        last = worker.wait_for(lambda report: report["done"] == runs, PATIENCE)
        first = worker.wait_until_done(runs // 10)
        worker.finish()
    if kind == "batch" and bench.redis.llen("queue:done") != 1:
        raise Failed(f"A batch of {count:,} did not enqueue its callback once.")
    if (waiting := bench.redis.hlen("sidework:waiting")) != count - runs or bench.redis.keys("sidework:holders:*"):
        raise Failed(f"{waiting:,} jobs wait where {count - runs:,} should, or some limit is still held.")
    jobs = last["done"] - first["done"]
    return {
        RATE: jobs / (last["time"] - first["time"]),
        CPU: (last["cpu"] - first["cpu"]) / jobs * 1e6,
        SERVER: (server_cpu() - before) / count * 1e6,
        ENQUEUED: enqueued,
    }


def ties(bench: Bench) -> None:
    """No-op jobs that are unique, in a batch or under a limit that has room, against plain ones"""
    count = int(SIDEWORK.pace["plain"] * bench.seconds)
    trial = partial(partial, drain, bench)
    targets = {
        "plain, beside tied jobs": (trial("beside", count), 0.97),
        "unique": (trial("unique", count // 3), 1 / 3),
        "batch member": (trial("batch", count // 3), 1 / 3),
        "Concurrency": (trial("concurrency", count // 5), 1 / 5),
        "Rate": (trial("rate", count // 10), 1 / 5),
        "Rate, 100 slots": (trial("rate", count // 10, 100), 1 / 5),  # A rate admits only into a free slot.
    }
    table = bench.compare({"plain": trial("plain", count)} | {label: run for label, (run, _) in targets.items()})
    for label, (_, share) in targets.items():
        table.ratio(label, RATE, ">=", share, [replace(SIDEWORK, name="plain")])


def scale(bench: Bench) -> None:
    """A batch of a million members, and 100,000 limit keys with two jobs each, against a tenth as many"""
    for kind, unit, size, jobs in (
        ("batch", "members", 1_000_000, 1),
        ("keyed", "keys in turn", 100_000, 2),
        ("throttled", "keys waiting", 100_000, 2),
    ):
        sizes = {f"{each:,} {unit}": each * jobs for each in (size // 10, size)}
        table = bench.compare({label: partial(drain, bench, kind, count) for label, count in sizes.items()}, rounds=1)
        few, many = sizes
        for cost in (CPU, SERVER):
            table.ratio(many, cost, "<=", 1.5, [replace(SIDEWORK, name=few)])
