"""The interface between the pool and its runners."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from types import FrameType
from typing import Protocol

from ...core.definition import Definition
from ...core.run import Run
from ...ipc.shared_state import SharedState
from ..event_loop import EventLoop
from ..executor import Executor
from ..stacks import Stack


class Slots(Protocol):
    """The pool, as a runner sees it."""

    size: int

    def start_jobs(self) -> None:
        """Start the first waiting job, if a slot is free."""

    def take_job(self) -> Run | None:
        """Put the first waiting job into a free slot and return it. The caller must start it."""

    def hand_over(self, run: Run) -> None:
        """Start a job on its runner. If that fails, the job waits for a slot again."""

    def refill(self, slot: int, finished: Run | None) -> Run | None:
        """Report the run that has ended in a slot, and put the first waiting job in its place.

        Returns that job, or None if none may start. The caller must run it itself, or call `leave`.
        """

    def leave(self, slot: int, following: Run | None) -> None:
        """Hand over the job that `refill` returned, or free the slot if it returned none."""

    def holds(self, run: Run) -> bool:
        """Return whether a run still has its slot."""


class Runner(ABC):
    """Runs the jobs of one kind through the executor, and stops them on request.

    Any thread may call `start`. The fetcher's thread calls `cancel` and the two methods about
    unstarted jobs, and the launcher's thread calls the rest. A `runs` argument lists this
    runner's jobs that hold a slot.
    """

    def __init__(
        self, slots: Slots, executor: Executor, shared: SharedState, loop: EventLoop
    ) -> None:
        self._slots = slots
        self._executor = executor
        self._shared = shared
        self._loop = loop

    @abstractmethod
    def accepts(self, job: Definition) -> bool:
        """Return whether this runner can run a job. The pool asks once per definition."""

    @abstractmethod
    def start(self, run: Run) -> None:
        """Start a job without waiting for it, and call `Slots.refill` when it has ended.

        If this raises, as when the system has no thread left, the job must not start.
        """

    @abstractmethod
    def cancel(self, run: Run) -> None:
        """Stop a job that a user has cancelled, if that is safe while the worker goes on."""

    @abstractmethod
    def interrupt(self, run: Run) -> None:
        """Stop a job by the strongest means available, because the worker is about to exit."""

    @abstractmethod
    def check(self, runs: list[Run]) -> None:
        """Act on whatever is overdue. It is called a few times a second."""

    @abstractmethod
    def skip_current_hooks(self, runs: list[Run]) -> None:
        """Stop waiting for the hook that each failed job is in, and call its next one."""

    @abstractmethod
    def frames(self, run: Run) -> list[FrameType]:
        """Return the stack of a job that has a timeout, innermost frame first."""

    @abstractmethod
    def stacks(self, runs: list[Run]) -> Iterator[Stack]:
        """Yield this runner's part of a stack dump."""

    def oldest_unstarted(self) -> Run | None:
        """Return the oldest job that `withdraw_unstarted` would return."""
        return None

    def withdraw_unstarted(self) -> list[Run]:
        """Drop the jobs that were started but have not begun, and return them, newest first."""
        return []

    def close(self) -> None:
        """Release what the runner holds, without waiting for jobs that still run."""
        return
