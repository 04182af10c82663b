"""Finds the ways in which a worker can stop running jobs while its own threads go on."""

from time import monotonic

from ..core.logs import log
from ..core.run import Run
from ..ipc.shared_state import STALLED_AFTER, SharedState
from .event_loop import EventLoop
from .pool import SlotPool

_RECENT = 5.0  # A start that failed this recently is still being tried.


class Progress:
    """Tells the supervisor, for `/live`, and the log whether the worker has stalled.

    `loop` is None if the app has no async job.
    """

    def __init__(self, slots: SlotPool, loop: EventLoop | None, shared: SharedState) -> None:
        self._slots, self._loop, self._shared = slots, loop, shared
        self._checked_at = monotonic()
        self._loop_answered = True
        self._in_hooks: set[int] = set()  # The claims of the jobs that were in their hooks.
        self._durations: dict[str, float] = {}  # How long each condition has held.

    def check(self, runs: list[Run]) -> None:
        """Call it a few times a second."""
        now = monotonic()
        if now - self._checked_at < 1:
            return
        # Time in which no thread could run, as when a job held the GIL, does not count.
        passed, self._checked_at = min(now - self._checked_at, 1.5), now
        self._durations = {
            condition: self._durations.get(condition, 0.0) + passed
            for condition in self._conditions(runs, now)
        }
        reason = next(
            (each for each, held in self._durations.items() if held >= STALLED_AFTER), None
        )
        if reason and not self._shared.status.stalled:
            log.error("This worker has stopped making progress: %s", reason)
        elif not reason and self._shared.status.stalled:
            log.warning("This worker makes progress again")
        self._shared.status.stalled = bool(reason)

    def _conditions(self, runs: list[Run], now: float) -> list[str]:
        conditions = []
        before, self._in_hooks = self._in_hooks, {run.claim for run in runs if run.elapsed}
        if len(before & self._in_hooks) == len(self._slots.runs):
            conditions.append("the hooks of failed jobs hang in every slot")
        if not self._ping_loop():
            conditions.append("its event loop is blocked")
        if now - self._slots.start_failed_at < _RECENT and not any(run.started for run in runs):
            conditions.append("it cannot start a thread for a job")
        return conditions

    def _ping_loop(self) -> bool:
        """Returns whether the event loop has answered since the last call."""
        if self._loop is None:
            return True
        answered, self._loop_answered = self._loop_answered, False
        try:
            self._loop.call_soon(self._answer)
        except RuntimeError:  # It is closed.
            return False
        return answered

    def _answer(self) -> None:
        self._loop_answered = True
