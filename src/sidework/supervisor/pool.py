"""Decides which worker processes should exist, and starts and retires them."""

import os
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from time import monotonic

import msgspec

from ..core.logs import log
from ..ipc.channel import LaunchConfig
from ..ipc.commands import WorkerCommand
from .backoff import Backoff
from .child import Child

# Seconds. It is longer than a worker takes to report that it has found nothing to do.
_REQUEUE_GRACE = 1.0


class PoolState(Enum):
    """What the pool as a whole is doing."""

    WORKING = auto()  # Workers take jobs, and one that ends is replaced.
    QUIET = auto()  # Workers take no jobs. The supervisor stays until it is told to stop.
    DRAINING = auto()  # Workers empty their queues. Only one that dies is replaced.
    STOPPING = auto()  # The supervisor exits when the last worker has.


# STOP and INTERRUPT lead to STOPPING from every state. Other commands leave the state as it is.
_TRANSITIONS = {
    (PoolState.WORKING, WorkerCommand.QUIET): PoolState.QUIET,
    (PoolState.WORKING, WorkerCommand.DRAIN): PoolState.DRAINING,
    (PoolState.QUIET, WorkerCommand.RESTART): PoolState.WORKING,
    (PoolState.QUIET, WorkerCommand.DRAIN): PoolState.STOPPING,
    (PoolState.DRAINING, WorkerCommand.QUIET): PoolState.STOPPING,
}


class Pool:
    """The worker processes of one supervisor.

    `spawn` starts a worker. `on_booted` is called the first time that all of them are ready.
    """

    def __init__(
        self,
        config: LaunchConfig,
        size: int,
        spawn: Callable[[LaunchConfig], Child],
        on_booted: Callable[[], None],
    ) -> None:
        self.children: dict[int, Child] = {}  # By pid.
        self.state = PoolState.WORKING
        self.failure: str | None = None  # The error that the supervisor is to exit with.
        self._config = config
        self._size = size
        self._spawn = spawn
        self._on_booted = on_booted
        self._booted = False
        self._backoff = Backoff()
        self._needs_isolated_worker = False
        self._restart_one_until = 0.0
        self._directory = _logical_directory()

    @property
    def finished(self) -> bool:
        """Whether the supervisor has nothing more to wait for."""
        if self.children or self.state is PoolState.QUIET:
            return False
        if self.state is PoolState.STOPPING:
            return True
        if self.state is PoolState.WORKING and self._needs_isolated_worker:
            return False
        return self._size == 0

    def handle(self, command: WorkerCommand) -> None:
        """Carry out a command that is meant for the whole pool."""
        if command in (WorkerCommand.STOP, WorkerCommand.INTERRUPT):
            self.state = PoolState.STOPPING
        else:
            self.state = _TRANSITIONS.get((self.state, command), self.state)
        if command is WorkerCommand.RESTART:
            if self.state is not PoolState.WORKING:
                return
            log.info("Restarting the workers, one at a time")
            self._backoff = Backoff()
            with suppress(OSError):
                os.chdir(self._directory)
        for child in self.children.values():
            child.handle(command)

    def maintain(self) -> None:
        """Start and retire workers until the pool is as it should be."""
        self._check_booted()
        if self._size == 0 and monotonic() < self._restart_one_until:
            self._size = 1
            self._restart_one_until = 0.0
        if self.state in (PoolState.QUIET, PoolState.STOPPING) or self._backoff.paused:
            return
        if self.state is PoolState.WORKING:
            self._replace_outdated()
            has_isolated_worker = any(child.settings.isolated for child in self.children.values())
            if self._needs_isolated_worker and not has_isolated_worker:
                self._needs_isolated_worker = False
                self._start_worker(isolated=True)
        for _ in range(self._size - len(self._members)):
            self._start_worker()

    def on_ready(self, child: Child) -> None:
        """Record that a worker is ready."""
        child.reported_ready = True
        self._backoff.record_start()
        self._check_booted()

    def on_leaving(self, child: Child) -> None:
        """Shrink the pool for a worker that is leaving and is not to be replaced."""
        if child.in_pool and len(self._members) <= self._size:
            self._size -= 1
        child.in_pool = False

    def request_isolated_worker(self) -> None:
        """Have a worker started that runs quarantined jobs one at a time."""
        self._needs_isolated_worker = True

    def on_exit(self, child: Child) -> None:
        """Remove a worker whose process has ended."""
        died_at_work = child.died and child.ready
        if self.state is PoolState.DRAINING and not died_at_work:
            self.on_leaving(child)
        del self.children[child.pid]

        exits_when_idle = self._config.settings.idle_exit is not None
        if exits_when_idle and not child.in_pool and child.shared.running():
            # Its jobs are about to be requeued, so start one more worker if the others have left.
            self._restart_one_until = monotonic() + _REQUEUE_GRACE

        if died_at_work:
            log.error("%s", child.exit_reason())
            if child.settings.isolated:
                self.request_isolated_worker()  # More quarantined jobs may be waiting.
            elif self.state is not PoolState.STOPPING:
                self._backoff.record_death(age=monotonic() - child.started_at)
        elif child.died:
            self._on_failed_start(child.exit_reason())

    @property
    def _members(self) -> list[Child]:
        """The workers that count toward the pool's size."""
        return [child for child in self.children.values() if child.in_pool]

    def _check_booted(self) -> None:
        if not self._booted and 0 < self._size <= sum(child.ready for child in self._members):
            self._booted = True
            self._on_booted()

    def _replace_outdated(self) -> None:
        """Replace outdated workers one at a time, each only once its successor is ready."""
        outdated = [child for child in self._members if child.outdated]
        if outdated and all(child.ready for child in self._members):
            if len(self._members) > self._size:
                outdated.pop(0).retire()
            if outdated and len(self._members) == self._size:
                self._start_worker()

    def _on_failed_start(self, reason: str) -> None:
        if self.failure is not None:
            return
        if not self._booted and self.state is not PoolState.STOPPING:
            self.failure = reason
            self.handle(WorkerCommand.STOP)
        elif self.state is PoolState.DRAINING:
            self.failure = reason
        else:
            log.error("%s", reason)
            if any(child.outdated for child in self._members):
                log.error("The new code did not boot, so the old workers keep running")
            for child in self._members:
                child.outdated = False
            if self.state is not PoolState.STOPPING:
                self._backoff.record_failed_start()

    def _start_worker(self, isolated: bool = False) -> None:
        if self.failure is not None:
            self._size = 0
            return
        settings = self._config.settings
        if isolated:
            settings = settings.for_isolated_worker()
        config = msgspec.structs.replace(
            self._config, settings=settings, wait_for_redis=self._booted
        )
        try:
            child = self._spawn(config)
        except OSError as error:
            self._on_failed_start(f"A worker could not be started: {error}")
            return
        self.children[child.pid] = child
        if self.state is PoolState.DRAINING:
            child.handle(WorkerCommand.DRAIN)


def _logical_directory() -> str:
    """Return the current directory with its symlinks unresolved, as a deploy may repoint one."""
    with suppress(KeyError, OSError):
        if os.path.samefile(os.environ["PWD"], "."):
            return os.environ["PWD"]
    return "."
