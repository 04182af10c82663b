"""The values that pass between the launcher and the fetcher's thread."""

from enum import Enum, auto

import msgspec

from ..ipc.commands import WorkerCommand


class FetchMode(Enum):
    """Which jobs the fetcher claims. The launcher sets it."""

    WORKING = auto()  # Every job in its queues.
    DRAINING = auto()  # Only the jobs that were in its queues when the drain began.
    QUIET = auto()  # None.


class FetchEvent(Enum):
    """A change that the fetcher reports to the launcher."""

    READY = auto()  # The worker has registered in Redis, and claims jobs.
    IDLE = auto()  # A drain has finished, or the queues have been empty for `idle_exit` seconds.
    JOBS_QUARANTINED = auto()  # Quarantined jobs are waiting for an isolated worker.
    FAILED = auto()  # The fetcher's thread has ended with the error in `Fetcher.failure`.


class RemoteCommand(msgspec.Struct, frozen=True):
    """A command that arrived through Redis, from the dashboard, the CLI or Sidekiq's API."""

    command: WorkerCommand


FetchReport = FetchEvent | RemoteCommand
