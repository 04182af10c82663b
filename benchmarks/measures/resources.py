"""What a worker costs apart from its jobs."""

import contextlib
import time
from functools import partial

import psutil

from benchmarks.bench import Bench
from benchmarks.processes import Program
from benchmarks.systems import CELERY, DRAMATIQ, SIDEWORK, System
from benchmarks.table import Figures, Table

TRIPS, START, RSS, GROWTH = "round trips/s", "s to first job", "MB RSS", "MB grown"


def idle(bench: Bench) -> None:
    """Traffic of an idle worker and its supervisor, on one queue"""
    seconds = bench.seconds * 6

    def reads() -> int:  # a pipeline or a script is one read, however many commands it holds
        return bench.redis.info("stats")["total_reads_processed"]

    def trial(situation: str) -> Figures:
        bench.fill(SIDEWORK, "noop", 1)
        with bench.worker(SIDEWORK, situation=situation) as worker:
            worker.wait_until_done(1)
            time.sleep(1)
            before = reads()
            time.sleep(seconds)
            return {TRIPS: (reads() - before - 1) / seconds}  # less the second INFO

    trials = {f"sidework, {slots}": partial(trial, slots) for slots in ("1 slot", "100 slots")}
    table = bench.compare(trials, rounds=1)
    for label in trials:
        table.check(label, TRIPS, "<=", 2)


def boot(bench: Bench) -> None:
    """From launch to the first job, and then the memory of all the system's processes"""

    def trial(system: System) -> Figures:
        bench.fill(system, system.fastest("noop"), 1)
        with bench.worker(system) as worker:
            started = worker.wait_until_done(1)["time"]
            time.sleep(0.3)
            return {START: started - worker.launched, RSS: worker.megabytes()}

    table = bench.compare({system.name: partial(trial, system) for system in [SIDEWORK, *bench.peers]})
    table.ratio("sidework", START, "<=", 1.5, [CELERY])
    table.ratio("sidework", RSS, "<=", 1, [DRAMATIQ])


def memory(bench: Bench) -> None:
    """Peak memory of a worker and a streaming producer, and its growth after the first tenth of the jobs"""
    count = 1_000_000 if bench.quick else 10_000_000
    print(f"  {count:,} jobs, from one call of enqueue_many.")
    table = Table()
    for _ in bench.each_round(1):
        bench.redis.flushall()
        with (
            bench.worker(SIDEWORK, count) as worker,
            bench.producer(SIDEWORK, "fill", "noop", count) as producer,
        ):
            peaks = {"worker": 0.0, "producer": 0.0}
            early = watch(bench, worker, producer, count // 10, peaks)
            late = watch(bench, worker, producer, count, early)
        for label in peaks:
            table.add(label, {RSS: late[label], GROWTH: late[label] - early[label]})
    table.show()
    for label in peaks:
        table.check(label, GROWTH, "<=", 5)


def watch(bench: Bench, worker: Program, producer: Program, until: int, peaks: Figures) -> Figures:
    """Follow the peaks until so many jobs are done, and keep the backlog from filling the machine."""
    peaks = dict(peaks)
    deadline = time.monotonic() + 600
    while not any(report["done"] == until for report in worker.reports()):
        if producer.process.poll():
            raise producer.failure("failed")
        if worker.process.poll() is not None or time.monotonic() > deadline:
            raise worker.failure("did not finish")
        with contextlib.suppress(psutil.NoSuchProcess):  # the producer ends first
            peaks["worker"] = max(peaks["worker"], worker.megabytes())
            peaks["producer"] = max(peaks["producer"], producer.megabytes())
            if bench.redis.info("memory")["used_memory"] > 200 * 2**20:
                producer.process.suspend()
            else:
                producer.process.resume()
        time.sleep(0.1)
    return peaks
