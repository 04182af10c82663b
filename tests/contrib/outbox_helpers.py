"""The jobs and faults that the tests of the outbox share."""

from contextlib import contextmanager

import pytest

from sidework.contrib import outbox
from tests.support.payloads import queued_args

on_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


def define_echo_job(app, name="job", **options):
    """Defines a job that returns its one argument."""
    return app.job(name=name, **options)(lambda value=None: value)


def queued_values(redis, queue="default"):
    """Returns the first argument of each job in a queue, in the order in which they will run."""
    return [args[0] for args in queued_args(redis, queue)]


@contextmanager
def failing(owner, name):
    """Makes the function `name` of `owner` raise OSError within a `with` block."""

    def fail(*args):
        raise OSError("out of order")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, fail)
        yield


def without_delivery():
    """Makes commits within a `with` block leave their jobs in the outbox."""
    return failing(outbox, "deliver")
