"""Sending jobs to a group of servers, and counting them across its nodes."""

import threading
import time

import sidework
from tests.support import wait_until


def recording_job(app, **options):
    """Returns a job named "note", and the list of the values that it has been run with."""
    ran = []
    return app.job(lambda value: ran.append(value), **{"name": "note", **options}), ran


def queue_lengths(group, queue="default"):
    """Returns the queue's length by key, for each shard on which it has jobs."""
    return {
        key: group.client(group.primary(key)).llen(key) for key in group.keys(f"*queue:{queue}")
    }


def count_claimed_in(group):
    """Returns how many jobs the workers have claimed, over all nodes of a group."""
    hashes = group.keys("*sidework:worker:*")
    return sum(
        field.isdecimal() for key in hashes for field in group.client(group.primary(key)).hkeys(key)
    )


class BackgroundProducer:
    """A thread that enqueues a job with 1, 2, 3... for as long as a `with` block lasts."""

    def __init__(self, job):
        self.accepted = {}  # The time at which each number was accepted.
        self.refused = []  # The errors of the enqueues that failed.
        self._job, self._stop = job, threading.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *failure):
        self._stop.set()
        self._thread.join()

    def wait_for_more(self, count=30):
        """Waits until `count` more jobs have been accepted."""
        wanted = len(self.accepted) + count
        wait_until(lambda: len(self.accepted) >= wanted, 30)

    def _run(self):
        number = 0
        while not self._stop.wait(0.003):
            number += 1
            try:
                self._job.enqueue(number)
                self.accepted[number] = time.monotonic()
            except sidework.Unavailable as error:
                self.refused.append(error)
