import asyncio
import itertools
import os

import uvloop
from blitzq import Queue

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
