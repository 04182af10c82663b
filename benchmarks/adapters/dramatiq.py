"""The adapter for Dramatiq."""

import os
from functools import partial

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from benchmarks.adapters import jobs

dramatiq.set_broker(RedisBroker(url=os.environ["REDIS_URL"]))
tasks = {job.__name__: dramatiq.actor(job) for job in jobs.SYNC}


def enqueue(job, argument):
    return tasks[job].send(argument)


def enqueue_in(job, argument, seconds):
    return tasks[job].send_with_options(args=(argument,), delay=round(seconds * 1000))


def define(job, name, queue, delay):
    actor = dramatiq.actor(job, actor_name=name, queue_name=queue)
    return partial(actor.send_with_options, delay=round(delay * 1000) or None)


def send(task, args, kwargs):
    return task(args=args, kwargs=kwargs)


def add_middleware():
    dramatiq.get_broker().add_middleware(dramatiq.Middleware())
