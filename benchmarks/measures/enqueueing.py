"""How fast one producer enqueues, with no worker running."""

from functools import partial

from benchmarks.bench import Bench
from benchmarks.processes import WORKER_CORE
from benchmarks.systems import BLITZQ, LPUSH, SIDEKIQ, SIDEWORK, System
from benchmarks.table import Figures, Table
from benchmarks.units import RATE


def enqueue_rate(bench: Bench, system: System, action: str) -> Figures:
    """Return the rate of one producer that repeats an action on an empty server."""
    bench.redis.flushall()
    with bench.start_producer(
        system, action, "noop", bench.seconds * 2 / 3, WORKER_CORE
    ) as producer:
        return {RATE: producer.first_report()["rate"]}


def compare_rates(bench: Bench, action: str, others: list[System]) -> Table:
    """Measure an action's rate for sidework and for the other systems."""
    systems = [SIDEWORK, *others]
    return bench.compare(
        {system.name: partial(enqueue_rate, bench, system, action) for system in systems}
    )


def single(bench: Bench) -> None:
    """One enqueue after another (lpush is redis-py's bare LPUSH)"""
    others = [] if bench.other_checkout else [LPUSH, *bench.peers]
    table = compare_rates(bench, "single", others)
    table.check_ratio("sidework", RATE, ">=", 1, [LPUSH.name])


def concurrent(bench: Bench) -> None:
    """aenqueue from 100 tasks (of the peers, only BlitzQ has an async client)"""
    table = compare_rates(bench, "concurrent", bench.selected_peers(BLITZQ))
    table.check_ratio("sidework", RATE, ">=", 5, [BLITZQ.name])


def bulk(bench: Bench) -> None:
    """enqueue_many (Dramatiq and Celery have no bulk form)"""
    table = compare_rates(bench, "bulk", bench.selected_peers(BLITZQ, SIDEKIQ))
    table.check_ratio("sidework", RATE, ">=", 6, [BLITZQ.name])
