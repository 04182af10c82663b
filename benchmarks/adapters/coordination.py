"""No-op jobs that are unique, limited or in a batch, and their producer.

Run it as `python -m benchmarks.adapters.coordination KIND COUNT`.
"""

import sys
import time
from functools import partial

from benchmarks.adapters import jobs
from sidework import App, Concurrency, Rate

app = App()
job = partial(app.job, jobs.noop)

plain = job(name="plain")
unique = job(name="unique", unique=True)
concurrency = job(name="concurrency", limit=Concurrency(10**6))
rate = job(name="rate", limit=Rate(10**7, per=1))
keyed = job(name="keyed", limit=Concurrency(1, key=lambda number: number // 2))
throttled = job(name="throttled", limit=Rate(1, per=3600, key=lambda number: number // 2))


def batch(rows):
    """Enqueue plain jobs as the members of one batch."""
    with app.batch(on_success=app.bind("done", queue="done")) as members:
        members.add_many(plain, rows)


def beside(rows):
    """Enqueue plain jobs while one unique job exists."""
    unique.using(delay=3600).enqueue(0)
    plain.enqueue_many(rows)


FILLS = {
    each.name: each.enqueue_many for each in (plain, unique, concurrency, rate, keyed, throttled)
}
FILLS |= {"batch": batch, "beside": beside}

if __name__ == "__main__":
    count = int(sys.argv[2])
    start = time.perf_counter()
    FILLS[sys.argv[1]]((number,) for number in range(count))
    jobs.report(rate=count / (time.perf_counter() - start))
