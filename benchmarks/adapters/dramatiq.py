import os

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from benchmarks.adapters import jobs

dramatiq.set_broker(RedisBroker(url=os.environ["REDIS_URL"]))
tasks = {job.__name__: dramatiq.actor(job) for job in jobs.SYNC}


def enqueue(job, argument):
    return tasks[job].send(argument)


def enqueue_in(job, argument, seconds):
    return tasks[job].send_with_options(args=(argument,), delay=round(seconds * 1000))
