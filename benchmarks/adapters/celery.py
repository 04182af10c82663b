import os

from celery import Celery

from benchmarks.adapters import jobs

app = Celery(broker=os.environ["REDIS_URL"])
app.conf.update(task_acks_late=True, task_ignore_result=True, worker_prefetch_multiplier=64)
tasks = {job.__name__: app.task(job) for job in jobs.SYNC}


def enqueue(job, argument):
    return tasks[job].delay(argument)


def enqueue_in(job, argument, seconds):
    return tasks[job].apply_async((argument,), countdown=seconds)
