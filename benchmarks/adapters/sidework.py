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
