"""The exception with which a job postpones itself."""

from datetime import timedelta

from .options import seconds


class Snooze(Exception):
    """Raise this in a job to run it again after `delay`. The run does not count as an attempt.

    `delay` is a number of seconds or a `timedelta`.
    """

    def __init__(self, delay: float | timedelta) -> None:
        self.delay = seconds("Snooze's delay", delay)
        super().__init__(self.delay)
