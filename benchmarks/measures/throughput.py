"""How fast one worker empties a queue that was filled beforehand."""

import time
from functools import partial
from statistics import median

import redis

from benchmarks.bench import Bench
from benchmarks.systems import BLITZQ, SIDEWORK, System
from benchmarks.table import Figures

RATE, CPU = "jobs/s", "µs CPU/job"


def drain(bench: Bench, system: System, job: str, situation: str = "plain", url: str = "") -> Figures:
    count = int(system.pace[situation] * bench.seconds)
    bench.fill(system, job, count)
    with bench.worker(system, count, situation, url) as worker:
        first, last = worker.wait_until_done(count // 10), worker.wait_until_done(count)
    jobs = last["done"] - first["done"]
    return {RATE: jobs / (last["time"] - first["time"]), CPU: (last["cpu"] - first["cpu"]) / jobs * 1e6}


def trials(bench: Bench, systems: list[System], job: str, situation: str = "plain", url: str = "") -> dict:
    return {system.name: partial(drain, bench, system, system.fastest(job), situation, url) for system in systems}


def sync_jobs(bench: Bench) -> None:
    """No-op def jobs (async def for BlitzQ, which stands in for Sidekiq 8)"""
    table = bench.compare(trials(bench, [SIDEWORK, *bench.peers], "noop"))
    table.ratio("sidework", RATE, ">=", 6, [BLITZQ])
    bench.no_op_rates |= table.medians(RATE)


def async_jobs(bench: Bench) -> None:
    """No-op async def jobs"""
    ours = {"sidework": partial(drain, bench, SIDEWORK, "anoop")}
    table = bench.compare(ours | trials(bench, bench.among(BLITZQ), "noop"))
    table.ratio("sidework", RATE, ">=", 4, [BLITZQ])
    rates = {name.replace("sidework", "sidework, async"): rate for name, rate in table.medians(RATE).items()}
    bench.no_op_rates = rates | bench.no_op_rates


def distant(bench: Bench) -> None:
    """No-op jobs at 1 ms round trip"""
    with bench.proxy(0.0009) as proxy:  # relaying and waking up take the rest
        url = bench.url(proxy.wait_for(bool)["port"])
        print(f"  The proxy adds {(round_trip(url) - round_trip(bench.url())) * 1000:.2f} ms to a PING.")
        table = bench.compare(trials(bench, [SIDEWORK, *bench.peers], "noop", "distant", url))
    table.ratio("sidework", RATE, ">=", 3, [BLITZQ])


def round_trip(url: str) -> float:
    times = []
    with redis.Redis.from_url(url) as client:
        for _ in range(200):
            start = time.perf_counter()
            client.ping()
            times.append(time.perf_counter() - start)
    return median(times)


def logging(bench: Bench) -> None:
    """No-op jobs with sidework's default log lines going to a file, and the peers' logs off"""
    ours = trials(bench, [SIDEWORK], "noop", "logging")
    table = bench.compare(ours | trials(bench, bench.python_peers, "noop"))
    table.ratio("sidework", RATE, ">", 1, bench.python_peers)


def io(bench: Bench) -> None:
    """10 ms jobs on 100 slots, which allow 10,000 a second"""
    ours = {
        "sidework, def": partial(drain, bench, SIDEWORK, "nap", "100 slots"),
        "sidework, async def": partial(drain, bench, SIDEWORK, "anap", "100 slots"),
    }
    table = bench.compare(ours | trials(bench, bench.peers, "nap", "100 slots"))
    for label in ours:
        table.check(label, RATE, ">=", 8_500)
        table.ratio(label, CPU, "<=", 0.5, bench.peers)
