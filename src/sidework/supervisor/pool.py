"""Decides which worker processes there should be."""

import os
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

import msgspec

from ..core.logs import log
from ..ipc.channel import LaunchConfig
from .backoff import Backoff
from .child import Child

_CHANGES = {
    ("working", "quiet"): "quiet",
    ("working", "drain"): "draining",
    ("quiet", "restart"): "working",
    ("quiet", "drain"): "stopping",
    ("draining", "quiet"): "stopping",
}
_ENCORE = 1.0  # Longer than it takes to hear that a worker has found nothing to do.


class Pool:
    """`tend` starts and retires workers until the pool is as it should be. `spawn` starts one."""

    def __init__(
        self,
        launch: LaunchConfig,
        size: int,
        spawn: Callable[[LaunchConfig], Child],
        on_booted: Callable[[], None],
    ) -> None:
        self.children: dict[int, Child] = {}
        self.state = "working"  # Or "quiet", "draining" or "stopping".
        self.failure: str | None = None  # Why the supervisor is to exit with an error.
        self._launch, self._size, self._spawn, self._on_booted = launch, size, spawn, on_booted
        self._booted = False  # Whether all the workers have been ready at once.
        self._backoff = Backoff()
        self._suspects = False
        self._encore_until = 0.0
        self._home = _logical_directory()

    @property
    def over(self) -> bool:
        """Whether the supervisor has nothing more to wait for."""
        if self.children or self.state == "quiet":
            return False
        return self.state == "stopping" or not (
            self._size or (self._suspects and self.state == "working")
        )

    def order(self, order: str) -> None:
        """Act on a signal to the supervisor."""
        stops = order in ("stop", "interrupt")
        self.state = "stopping" if stops else _CHANGES.get((self.state, order), self.state)
        if order == "restart":
            if self.state != "working":
                return
            log.info("Restarting the workers, one at a time")
            self._backoff = Backoff()
            with suppress(OSError):
                os.chdir(self._home)
        for child in self.children.values():
            child.order(order)

    def tend(self) -> None:
        self._check_booted()
        if not self._size and monotonic() < self._encore_until:
            self._size, self._encore_until = 1, 0.0
        if self.state not in ("working", "draining") or self._backoff.waiting:
            return
        if self.state == "working":
            self._roll()
            if self._suspects and not any(child.settings.alone for child in self.children.values()):
                self._suspects = False
                self._start(alone=True)
        for _ in range(self._size - len(self._in_pool)):
            self._start()

    def welcome(self, child: Child) -> None:
        """A worker is ready."""
        child.said_ready = True
        self._backoff.started()
        self._check_booted()

    def dismiss(self, child: Child) -> None:
        """A worker is leaving for good."""
        if child.in_pool and len(self._in_pool) <= self._size:
            self._size -= 1
        child.in_pool = False

    def isolate(self) -> None:
        """Some job has to run in a process by itself."""
        self._suspects = True

    def remove(self, child: Child) -> None:
        """A worker has ended."""
        if self.state == "draining" and not (child.died and child.ready):
            self.dismiss(child)
        del self.children[child.pid]
        if (
            not child.in_pool
            and child.shared.running()
            and self._launch.settings.idle_exit is not None
        ):
            # Its jobs go back to their queues, which the others may just have left as empty.
            self._encore_until = monotonic() + _ENCORE
        if not child.died:
            return
        if not child.ready:
            self._did_not_start(child.exit_reason())
            return
        log.error("%s", child.exit_reason())
        if child.settings.alone:
            self.isolate()  # It may have left other suspects.
        elif self.state != "stopping":
            self._backoff.died(monotonic() - child.started)

    @property
    def _in_pool(self) -> list[Child]:
        return [child for child in self.children.values() if child.in_pool]

    def _check_booted(self) -> None:
        if not self._booted and 0 < self._size <= sum(child.ready for child in self._in_pool):
            self._booted = True
            self._on_booted()

    def _roll(self) -> None:
        """Replace outdated workers one at a time, each only once its successor is ready."""
        outdated = [child for child in self._in_pool if child.outdated]
        if outdated and all(child.ready for child in self._in_pool):
            if len(self._in_pool) > self._size:
                outdated.pop(0).retire()
            if outdated and len(self._in_pool) == self._size:
                self._start()

    def _did_not_start(self, why: str) -> None:
        if self.failure is not None:
            return
        if not self._booted and self.state != "stopping":
            self.failure = why
            self.order("stop")
        elif self.state == "draining":
            self.failure = why
        else:
            log.error("%s", why)
            if any(child.outdated for child in self._in_pool):
                log.error("The new code did not boot, so the old workers go on")
            for child in self._in_pool:
                child.outdated = False
            if self.state != "stopping":
                self._backoff.did_not_start()

    def _start(self, alone: bool = False) -> None:
        if self.failure is not None:
            self._size = 0
            return
        settings = self._launch.settings.for_suspects() if alone else self._launch.settings
        try:
            child = self._spawn(
                msgspec.structs.replace(self._launch, settings=settings, wait_for_redis=self._booted)
            )
        except OSError as error:
            self._did_not_start(f"A worker could not be started: {error}")
            return
        self.children[child.pid] = child
        if self.state == "draining":
            child.order("drain")


def _logical_directory() -> str:
    """The current directory by the name that the shell knows, since a deploy may point that symlink elsewhere."""
    with suppress(KeyError, OSError):
        if os.path.samefile(os.environ["PWD"], "."):
            return os.environ["PWD"]
    return "."
