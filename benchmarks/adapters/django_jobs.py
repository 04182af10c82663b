"""A task of Django's own API. `django-admin shell` fills the queue through `fill`."""

from django.tasks import task

from benchmarks.adapters import jobs


@task
def noop(number):
    jobs.noop(number)


def fill(count):
    for number in range(count):
        noop.enqueue(number)
