"""Enqueue through an adapter: `python -m benchmarks.adapters.producer SYSTEM ACTION JOB AMOUNT`."""

import asyncio
import importlib
import random
import sys
import time
from types import CoroutineType

import uvloop

from benchmarks.adapters import jobs


async def settle(result):
    if type(result) is CoroutineType:
        await result


async def fill(adapter, job, count):
    if hasattr(adapter, "enqueue_many"):
        await settle(adapter.enqueue_many(job, ((number,) for number in range(int(count)))))
    else:
        for number in range(int(count)):
            await settle(adapter.enqueue(job, number))


async def repeat(enqueue, job, deadline):
    count = 0
    while time.perf_counter() < deadline:
        await settle(enqueue(job, count))
        count += 1
    return count


def timed(send):
    """Make an action that reports the rate of `send`, after a warm-up that opens the connections."""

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
        await settle(adapter.enqueue(job, time.time()))


async def schedule(adapter, job, count):
    for _ in range(int(count)):
        seconds = random.randint(100, 1500) / 1000
        await settle(adapter.enqueue_in(job, time.time() + seconds, seconds))
        time.sleep(0.002)


if __name__ == "__main__":
    system, action, job, amount = sys.argv[1:]
    adapter = importlib.import_module(f"benchmarks.adapters.{system}")
    uvloop.run(globals()[action](adapter, job, float(amount)))
