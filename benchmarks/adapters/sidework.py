"""The adapter for sidework."""

import os

from benchmarks.adapters import jobs
from sidework import App

app = App(os.environ["REDIS_URL"])
tasks = {job.__name__: app.job(job) for job in jobs.SYNC + jobs.ASYNC}


def enqueue(job, argument):
    return tasks[job].enqueue(argument)


def aenqueue(job, argument):
    return tasks[job].aenqueue(argument)


def enqueue_in(job, argument, seconds):
    return tasks[job].using(delay=seconds).enqueue(argument)


def enqueue_many(job, rows):
    return tasks[job].enqueue_many(rows)


def define(job, name, queue, delay):
    task = app.job(job, name=name, queue=queue)
    return task.using(delay=delay) if delay else task


def send(task, args, kwargs):
    return task.enqueue(*args, **kwargs)


def asend(task, args, kwargs):
    return task.aenqueue(*args, **kwargs)


def send_all(calls):
    return app.enqueue_all(task.bind(*args, **kwargs) for task, args, kwargs in calls)


def add_middleware():
    @app.around_run
    def middleware(job):
        yield
