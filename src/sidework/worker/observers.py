"""The observers of finished runs. To add one, write its class and list it here."""

from typing import Protocol

from ..core.run import Run
from ..storage.session import WorkerSession
from .metrics import Metrics


class RunObserver(Protocol):
    """Sees every finished run, and stores what it keeps in batches, on the first shard.

    The fetcher's thread calls it, so no job is claimed or acknowledged while a method runs.
    """

    def record(self, runs: list[Run]) -> None:
        """Take note of finished runs, in memory. Redis has yet to store their outcomes."""

    def flush_if_due(self, session: WorkerSession) -> None:
        """Store what has been recorded, if it is time to. Called before each heartbeat."""

    def flush(self, session: WorkerSession) -> None:
        """Store all that has been recorded. Called as the worker signs off."""


def create_observers() -> list[RunObserver]:
    """Return the observers for one worker."""
    return [Metrics()]
