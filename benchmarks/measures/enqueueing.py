"""How fast one producer enqueues, with no worker running."""

from functools import partial

from benchmarks.bench import Bench
from benchmarks.processes import WORKER_CORE
from benchmarks.systems import BLITZQ, LPUSH, SIDEKIQ, SIDEWORK, System
from benchmarks.table import Figures, Table

RATE = "jobs/s"


def produce(bench: Bench, system: System, action: str) -> Figures:
    bench.redis.flushall()
    with bench.producer(system, action, "noop", bench.seconds * 2 / 3, WORKER_CORE) as producer:
        return {RATE: producer.wait_for(bool)["rate"]}


def compare(bench: Bench, action: str, others: list[System]) -> Table:
    systems = [SIDEWORK, *others]
    return bench.compare({system.name: partial(produce, bench, system, action) for system in systems})


def single(bench: Bench) -> None:
    """One enqueue after another (lpush is redis-py's bare LPUSH)"""
    others = [] if bench.other_checkout else [LPUSH, *bench.peers]
    compare(bench, "single", others).ratio("sidework", RATE, ">=", 1, [LPUSH])


def concurrent(bench: Bench) -> None:
    """aenqueue from 100 tasks (of the peers, only BlitzQ has an async client)"""
    compare(bench, "concurrent", bench.among(BLITZQ)).ratio("sidework", RATE, ">=", 5, [BLITZQ])


def bulk(bench: Bench) -> None:
    """enqueue_many (Dramatiq and Celery have no bulk form)"""
    compare(bench, "bulk", bench.among(BLITZQ, SIDEKIQ)).ratio("sidework", RATE, ">=", 6, [BLITZQ])
