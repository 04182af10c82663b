"""A worker's overhead: idle traffic, boot time and memory."""

import contextlib
import time
from functools import partial

import psutil

from benchmarks.bench import Bench
from benchmarks.processes import Program
from benchmarks.systems import CELERY, DRAMATIQ, SIDEWORK, System
from benchmarks.table import Figures, Table
from benchmarks.units import RSS, RSS_GROWTH

TRIPS = "round trips/s"
START = "s to first job"


def idle(bench: Bench) -> None:
    """Traffic of an idle worker and its supervisor, on one queue"""
    seconds = bench.seconds * 6

    def trial(scenario: str) -> Figures:
        bench.fill(SIDEWORK, "noop", 1)
        with bench.start_worker(SIDEWORK, scenario=scenario) as worker:
            worker.wait_until_done(1)
            time.sleep(1)
            before = bench.server_requests()
            time.sleep(seconds)
            requests = bench.server_requests() - before - 1  # The second INFO is not the worker's.
            return {TRIPS: requests / seconds}

    trials = {f"sidework, {slots}": partial(trial, slots) for slots in ("1 slot", "100 slots")}
    table = bench.compare(trials, rounds=1)
    for label in trials:
        table.check(label, TRIPS, "<=", 2)


def boot(bench: Bench) -> None:
    """From launch to the first job, and then the memory of all the system's processes"""

    def trial(system: System) -> Figures:
        bench.fill(system, system.best_variant("noop"), 1)
        with bench.start_worker(system) as worker:
            started = worker.wait_until_done(1)["time"]
            time.sleep(0.3)
            return {START: started - worker.launched, RSS: worker.rss_megabytes()}

    table = bench.compare(
        {system.name: partial(trial, system) for system in [SIDEWORK, *bench.peers]}
    )
    table.check_ratio("sidework", START, "<=", 1.5, [CELERY.name])
    table.check_ratio("sidework", RSS, "<=", 1, [DRAMATIQ.name])


def memory(bench: Bench) -> None:
    """Peak memory of a worker and a streaming producer, and its growth after the first tenth"""
    count = 1_000_000 if bench.quick else 10_000_000
    print(f"  {count:,} jobs, from one call of enqueue_many.")
    table = Table()
    for _ in bench.each_round(1):
        bench.redis.flushall()
        with (
            bench.start_worker(SIDEWORK, count) as worker,
            bench.start_producer(SIDEWORK, "fill", "noop", count) as producer,
        ):
            peaks = {"worker": 0.0, "producer": 0.0}
            early = track_peak_memory(bench, worker, producer, count // 10, peaks)
            late = track_peak_memory(bench, worker, producer, count, early)
        for label in peaks:
            table.add(label, {RSS: late[label], RSS_GROWTH: late[label] - early[label]})
    table.show()
    for label in peaks:
        table.check(label, RSS_GROWTH, "<=", 5)


def track_peak_memory(
    bench: Bench, worker: Program, producer: Program, until: int, peaks: Figures
) -> Figures:
    """Return each program's peak memory once `until` jobs have run, starting from `peaks`.

    The producer is suspended while Redis holds over 200 MB, so that the queue cannot fill memory.
    """
    peaks = dict(peaks)
    deadline = time.monotonic() + 600
    while not any(report["done"] == until for report in worker.reports()):
        if producer.process.poll():
            raise producer.failure("failed")
        if worker.process.poll() is not None or time.monotonic() > deadline:
            raise worker.failure("did not finish")
        with contextlib.suppress(psutil.NoSuchProcess):  # the producer ends first
            peaks["worker"] = max(peaks["worker"], worker.rss_megabytes())
            peaks["producer"] = max(peaks["producer"], producer.rss_megabytes())
            if bench.redis.info("memory")["used_memory"] > 200 * 2**20:
                producer.process.suspend()
            else:
                producer.process.resume()
        time.sleep(0.1)
    return peaks
