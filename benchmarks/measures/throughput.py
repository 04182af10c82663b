"""How fast one worker empties a queue that was filled beforehand."""

import time
from functools import partial
from statistics import median

import redis

from benchmarks.bench import Bench
from benchmarks.processes import Report
from benchmarks.systems import BLITZQ, SIDEWORK, System
from benchmarks.table import Figures
from benchmarks.units import CPU_PER_JOB, RATE


def rate_and_cpu(first: Report, last: Report) -> Figures:
    """Return a worker's rate and its CPU time per job, between two of its reports."""
    jobs = last["done"] - first["done"]
    return {
        RATE: jobs / (last["time"] - first["time"]),
        CPU_PER_JOB: (last["cpu"] - first["cpu"]) / jobs * 1e6,
    }


def drain(
    bench: Bench, system: System, job: str, scenario: str = "plain", url: str = ""
) -> Figures:
    """Fill a queue and time one worker that empties it. The first tenth is a warm-up."""
    count = int(system.expected_rate[scenario] * bench.seconds)
    bench.fill(system, job, count)
    with bench.start_worker(system, count, scenario, url) as worker:
        first = worker.wait_until_done(count // 10)
        last = worker.wait_until_done(count)
    return rate_and_cpu(first, last)


def drain_trials(
    bench: Bench, systems: list[System], job: str, scenario: str = "plain", url: str = ""
) -> dict:
    """Return a `drain` trial for each system, with the variant of the job that it runs fastest."""
    return {
        system.name: partial(drain, bench, system, system.best_variant(job), scenario, url)
        for system in systems
    }


def sync_jobs(bench: Bench) -> None:
    """No-op def jobs (async def for BlitzQ, which stands in for Sidekiq 8)"""
    table = bench.compare(drain_trials(bench, [SIDEWORK, *bench.peers], "noop"))
    table.check_ratio("sidework", RATE, ">=", 6, [BLITZQ.name])
    bench.no_op_rates |= table.medians(RATE)


def async_jobs(bench: Bench) -> None:
    """No-op async def jobs"""
    ours = {"sidework": partial(drain, bench, SIDEWORK, "anoop")}
    table = bench.compare(ours | drain_trials(bench, bench.selected_peers(BLITZQ), "noop"))
    table.check_ratio("sidework", RATE, ">=", 4, [BLITZQ.name])
    rates = {
        name.replace("sidework", "sidework, async"): rate
        for name, rate in table.medians(RATE).items()
    }
    bench.no_op_rates = rates | bench.no_op_rates


def distant(bench: Bench) -> None:
    """No-op jobs at 1 ms round trip"""
    with bench.start_proxy(0.0009) as proxy:  # The proxy's own work adds the other 0.1 ms.
        url = bench.url(proxy.first_report()["port"])
        added = ping_seconds(url) - ping_seconds(bench.url())
        print(f"  The proxy adds {added * 1000:.2f} ms to a PING.")
        table = bench.compare(drain_trials(bench, [SIDEWORK, *bench.peers], "noop", "distant", url))
    table.check_ratio("sidework", RATE, ">=", 3, [BLITZQ.name])


def ping_seconds(url: str) -> float:
    """Return the median round-trip time of a PING."""
    times = []
    with redis.Redis.from_url(url) as client:
        for _ in range(200):
            start = time.perf_counter()
            client.ping()
            times.append(time.perf_counter() - start)
    return median(times)


def logging(bench: Bench) -> None:
    """No-op jobs with sidework's default log lines going to a file, and the peers' logs off"""
    ours = drain_trials(bench, [SIDEWORK], "noop", "logging")
    table = bench.compare(ours | drain_trials(bench, bench.python_peers, "noop"))
    table.check_ratio("sidework", RATE, ">", 1, [peer.name for peer in bench.python_peers])


def io(bench: Bench) -> None:
    """10 ms jobs on 100 slots, which allow 10,000 a second"""
    ours = {
        "sidework, def": partial(drain, bench, SIDEWORK, "nap", "100 slots"),
        "sidework, async def": partial(drain, bench, SIDEWORK, "anap", "100 slots"),
    }
    table = bench.compare(ours | drain_trials(bench, bench.peers, "nap", "100 slots"))
    for label in ours:
        table.check(label, RATE, ">=", 8_500)
        table.check_ratio(label, CPU_PER_JOB, "<=", 0.5, [peer.name for peer in bench.peers])
