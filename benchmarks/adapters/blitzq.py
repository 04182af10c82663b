"""The adapter for BlitzQ."""

import asyncio
import itertools
import os

import uvloop
from blitzq import Queue, RetryPolicy

from benchmarks.adapters import jobs

asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
app = Queue(redis_url=os.environ["REDIS_URL"], mode="reliable", store_results=False)
tasks = {job.__name__: app.task(job) for job in jobs.SYNC + jobs.ASYNC}


def aenqueue(job, argument):
    return tasks[job].enqueue(argument)


enqueue = aenqueue  # its blocking form goes through a second thread, and is slower


def enqueue_in(job, argument, seconds):
    return tasks[job].options(delay=seconds).enqueue(argument)


async def enqueue_many(job, rows):
    for chunk in itertools.batched(rows, 1000):
        await tasks[job].enqueue_many(chunk)


def define(job, name, queue, delay):
    task = app.task(
        job, name=name, queue=queue, retries=25, retry_policy=RetryPolicy(initial_delay=30)
    )
    return task.options(delay=delay or None)


def asend(task, args, kwargs):
    return task.enqueue(*args, **kwargs)


send = asend


async def send_all(calls):
    """Enqueue in bulk as BlitzQ's enqueue_many does, but for several tasks and with keywords."""
    for chunk in itertools.batched(calls, 1000):
        await app.broker.publish(
            [bound.task._build(args, kwargs, bound.call)[0] for bound, args, kwargs in chunk]
        )
