import threading
import time

import sidework
from tests.support import wait_until


def recorder(app, **options):
    """A job named "note", and the list of the values that it has been run with."""
    ran = []
    return app.job(lambda value: ran.append(value), **{"name": "note", **options}), ran


def lengths(group, queue="default"):
    """The queue's length on each shard that has some of it."""
    return {
        key: group.client(group.primary(key)).llen(key) for key in group.keys(f"*queue:{queue}")
    }


def held(group):
    """How many jobs the workers have claimed."""
    hashes = group.keys("*sidework:worker:*")
    return sum(
        field.isdecimal() for key in hashes for field in group.client(group.primary(key)).hkeys(key)
    )


class Stream:
    """Enqueues numbers from a thread for as long as a `with` block lasts."""

    def __init__(self, job):
        self.accepted, self.refused = {}, []  # When each number was accepted; the errors.
        self._job, self._stop = job, threading.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *failure):
        self._stop.set()
        self._thread.join()

    def flows(self, count=30):
        """Wait until so many more have been accepted."""
        wanted = len(self.accepted) + count
        wait_until(lambda: len(self.accepted) >= wanted, 30)

    def _run(self):
        number = 0
        while not self._stop.wait(0.003):
            try:
                self._job.enqueue(number := number + 1)
                self.accepted[number] = time.monotonic()
            except sidework.Unavailable as error:
                self.refused.append(error)
