"""The adapter for Celery."""

import os
from functools import partial

from celery import Celery, signals

from benchmarks.adapters import jobs

app = Celery(broker=os.environ["REDIS_URL"])
app.conf.update(task_acks_late=True, task_ignore_result=True, worker_prefetch_multiplier=64)
tasks = {job.__name__: app.task(job) for job in jobs.SYNC}


def enqueue(job, argument):
    return tasks[job].delay(argument)


def enqueue_in(job, argument, seconds):
    return tasks[job].apply_async((argument,), countdown=seconds)


def define(job, name, queue, delay):
    task = app.task(job, name=name, queue=queue, autoretry_for=(ConnectionError,))
    return partial(task.apply_async, countdown=delay or None)


def send(task, args, kwargs):
    return task(args, kwargs)


def add_middleware():
    for signal in (signals.task_prerun, signals.task_postrun):
        signal.connect(lambda **_: None, weak=False)
