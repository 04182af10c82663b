"""Jobs that time cursors, steps and results, and the producer that waits for them.

Run it as `python -m benchmarks.adapters.long_jobs ACTION COUNT`, where ACTION names a function.
"""

import sys
import time
from datetime import UTC, datetime
from statistics import median

from benchmarks.adapters import jobs
from benchmarks.adapters.sidework import app
from sidework import current

kept_noop = app.job(jobs.noop, name="kept", keep_result=60)


@app.job(keep_result=60)
def kept_value(number: int) -> int:
    jobs.noop(number)
    return number


def per_item(loop, count):
    """Return the microseconds per item that it takes to exhaust an iterable."""
    start = time.perf_counter()
    for _ in loop:
        pass
    return (time.perf_counter() - start) / count * 1e6


@app.job(keep_result=60, retry=0)
async def aeach(count: int) -> float:
    """Return the microseconds that `aeach` adds to an item of a bare loop."""
    start = time.perf_counter()
    async for _ in current().aeach(range(count)):
        pass
    return (time.perf_counter() - start) / count * 1e6 - per_item(range(count), count)


@app.job(keep_result=60, retry=0)
def loops(count: int) -> dict[str, float]:
    """Return the microseconds that each kind of checkpoint adds to an item of a bare loop."""
    job = current()
    now = datetime.now(UTC)
    rows = [{"id": n, "name": "row"} for n in range(count)]
    costs = {
        "checkpoint": per_item(map(job.checkpoint, range(count)), count),
        "each, range": per_item(job.each(range(count)), count),
        "each, list of rows": per_item(job.each(rows), count),
        "each, by id": per_item(job.each(lambda _: rows, cursor=lambda row: row["id"]), count),
        "each, by (time, id)": per_item(
            job.each(lambda _: rows, cursor=lambda row: (now, row["id"])), count
        ),
    }
    bare = per_item(range(count), count)
    return {name: cost - bare for name, cost in costs.items()}


@app.job(keep_result=60, retry=0)
def steps(count: int) -> None:
    for n in range(count):
        current().step(f"step {n}", int, n)


@app.job(keep_result=60, retry=0)
def stamp() -> float:
    return time.time()


def time_loops(count):
    return loops.enqueue(count).result() | {"aeach, range": aeach.enqueue(count).result()}


def run_steps(count):
    steps.enqueue(count).result()
    return {}


def time_results(count):
    """Return the median milliseconds from enqueue to start, and from return to the waiter."""
    starts, results = [], []
    for _ in range(count):
        time.sleep(0.005)
        enqueued = time.time()
        ran = stamp.enqueue().result()
        results.append(time.time() - ran)
        starts.append(ran - enqueued)
    return {"start": median(starts) * 1000, "result": median(results) * 1000}


def fill_kept(count):
    kept_noop.enqueue_many((n,) for n in range(count))
    return {}


def fill_kept_value(count):
    kept_value.enqueue_many((n,) for n in range(count))
    return {}


if __name__ == "__main__":
    action = globals()[sys.argv[1]]
    jobs.report(figures=action(int(sys.argv[2])))
