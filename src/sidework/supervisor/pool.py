"""Decides which worker processes there should be."""

import math
from collections.abc import Callable
from time import monotonic

import msgspec

from ..core.channel import Launch
from ..core.logs import log
from .child import Child

_SETTLED = 10.0  # A worker that has lived this long did not die of its own start.
_FREE_DEATHS = 4  # As many as it takes to find a poison job.
_LONGEST_BACKOFF = 30.0


class Pool:
    """`tend` starts and retires workers until the pool is as it should be. `spawn` starts one."""

    def __init__(self, launch: Launch, size: int, spawn: Callable[[Launch], Child]) -> None:
        self.children: dict[int, Child] = {}
        self.size = size
        self.state = "working"  # Or "quiet", "draining" or "stopping".
        self.booted = False  # Whether any worker has got as far as ready.
        self.start_at = 0.0
        self._launch, self._spawn = launch, spawn
        self._deaths = 0
        self._suspects = False
        self._encore = False  # A verdict may be waiting, with no worker left to carry it out.

    @property
    def seated(self) -> list[Child]:
        return [child for child in self.children.values() if child.seated]

    @property
    def over(self) -> bool:
        """Whether the supervisor has nothing more to wait for."""
        if self.children or self.state == "quiet":
            return False
        return self.state != "working" or not (self.size or self._suspects or self._encore)

    def tend(self) -> None:
        if self.state != "working" or monotonic() < self.start_at:
            return
        if self._suspects and not any(child.settings.alone for child in self.children.values()):
            self._suspects = False
            self._start(alone=True)
        if self._encore:
            self.size, self._encore = self.size or 1, False
        for _ in range(self.size - len(self.seated)):
            self._start()
        seated = self.seated
        if (outdated := [child for child in seated if child.outdated]) and all(
            child.ready for child in seated if not child.outdated
        ):
            if len(seated) > self.size:
                self.retire(outdated[0])
                self.tend()
            else:
                self._start()

    def retire(self, child: Child) -> None:
        """Free a worker's seat now, and let it finish its jobs however long they take."""
        child.seated = False
        child.order("retire")

    def dismiss(self, child: Child) -> None:
        """A worker is leaving for good."""
        if child.seated and len(self.seated) <= self.size:
            self.size -= 1
        child.seated = False

    def isolate(self) -> None:
        """Some job has to run in a process by itself."""
        self._suspects |= not any(child.settings.alone for child in self.children.values())

    def died(self, child: Child) -> None:
        """Delay the next start if workers keep dying."""
        if child.settings.alone and child.ready:
            self._suspects = self._encore = True
            return
        if not child.ready and (outdated := [other for other in self.seated if other.outdated]):
            log.error("The new code did not boot, so the old workers go on")
            for other in outdated:
                other.outdated = False
        self.slow_down(child.ready, monotonic() - child.started >= _SETTLED)

    def slow_down(self, was_ready: bool, settled: bool) -> None:
        self._deaths = 1 if settled and was_ready else self._deaths + 1
        if not was_ready:
            self._deaths = max(self._deaths, _FREE_DEATHS + 1)
        if self._deaths > _FREE_DEATHS and self.state == "working":
            pause = min(0.25 * math.pow(2, min(self._deaths - _FREE_DEATHS, 10)), _LONGEST_BACKOFF)
            self.start_at = monotonic() + pause
            log.warning("Workers keep dying, so the next one starts in %g s", pause)

    def _start(self, alone: bool = False) -> None:
        settings = self._launch.settings.for_suspects() if alone else self._launch.settings
        try:
            child = self._spawn(msgspec.structs.replace(self._launch, settings=settings, patient=self.booted))
        except OSError as error:
            log.error("A worker could not be started: %s", error)
            self.slow_down(was_ready=False, settled=False)
        else:
            self.children[child.pid] = child
