"""The producer: `python -m benchmarks.adapters.producer SYSTEM ACTION JOB AMOUNT`.

ACTION names a function of this module. AMOUNT is in seconds for the timed actions, else in jobs.
"""

import asyncio
import importlib
import random
import sys
import time
from types import CoroutineType

import uvloop

from benchmarks.adapters import jobs


async def maybe_await(result):
    """Await the result of an adapter's function if that function is async."""
    if type(result) is CoroutineType:
        await result


async def fill(adapter, job, count):
    """Enqueue `count` jobs, in bulk if the system can."""
    if hasattr(adapter, "enqueue_many"):
        await maybe_await(adapter.enqueue_many(job, ((number,) for number in range(int(count)))))
    else:
        for number in range(int(count)):
            await maybe_await(adapter.enqueue(job, number))


async def repeat(enqueue, job, deadline):
    """Enqueue one job after another until the deadline, and return how many."""
    count = 0
    while time.perf_counter() < deadline:
        await maybe_await(enqueue(job, count))
        count += 1
    return count


def timed(send):
    """Make an action that reports the rate of `send`, after a warm-up that opens connections."""

    async def action(adapter, job, seconds):
        await send(adapter, job, time.perf_counter() + seconds / 10)
        start = time.perf_counter()
        count = await send(adapter, job, start + seconds)
        jobs.report(rate=count / (time.perf_counter() - start))

    return action


@timed
async def single(adapter, job, deadline):
    return await repeat(adapter.enqueue, job, deadline)


@timed
async def concurrent(adapter, job, deadline):
    return sum(await asyncio.gather(*(repeat(adapter.aenqueue, job, deadline) for _ in range(100))))


@timed
async def bulk(adapter, job, deadline):
    count = 0
    while time.perf_counter() < deadline:
        await fill(adapter, job, 10_000)
        count += 10_000
    return count


async def trickle(adapter, job, count):
    """Enqueue with gaps, so that each job finds the worker idle."""
    for _ in range(int(count)):
        time.sleep(random.uniform(0.005, 0.015))
        await maybe_await(adapter.enqueue(job, time.time()))


async def schedule(adapter, job, count):
    """Enqueue jobs with random delays. Each job's argument is the time when it is due."""
    for _ in range(int(count)):
        seconds = random.randint(100, 1500) / 1000
        await maybe_await(adapter.enqueue_in(job, time.time() + seconds, seconds))
        time.sleep(0.002)


if __name__ == "__main__":
    system, action, job, amount = sys.argv[1:]
    adapter = importlib.import_module(f"benchmarks.adapters.{system}")
    uvloop.run(globals()[action](adapter, job, float(amount)))
