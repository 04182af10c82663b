"""Detects that a worker has stopped running jobs, although its own threads still run."""

from time import monotonic

from ..core.logs import log
from ..core.run import Run
from ..ipc.shared_state import STALLED_AFTER, SharedState
from .event_loop import EventLoop
from .pool import SlotPool

_CHECK_INTERVAL = 1.0
_LONGEST_STEP = 1.5  # Time in which no thread could run, as when a job held the GIL, is left out.
_RECENT = 5.0  # A start that failed this recently is still being tried.


class StallDetector:
    """Logs when the worker stalls or recovers, and tells the supervisor, for its `/live` probe.

    `loop` is None if the app has no async job.
    """

    def __init__(self, pool: SlotPool, loop: EventLoop | None, shared: SharedState) -> None:
        self._pool = pool
        self._loop = loop
        self._status = shared.status
        self._checked_at = monotonic()
        self._loop_answered = True
        self._in_hooks: set[int] = set()  # The claims that were in their hooks at the last check.
        self._durations: dict[str, float] = {}  # How long each symptom has lasted.

    def check(self, runs: list[Run]) -> None:
        """Update the worker's status from its running jobs. Call it a few times a second."""
        now = monotonic()
        if now - self._checked_at < _CHECK_INTERVAL:
            return
        step = min(now - self._checked_at, _LONGEST_STEP)
        self._checked_at = now
        self._durations = {
            symptom: self._durations.get(symptom, 0.0) + step
            for symptom in self._symptoms(runs, now)
        }
        lasting = [
            symptom for symptom, seconds in self._durations.items() if seconds >= STALLED_AFTER
        ]
        if lasting and not self._status.stalled:
            log.error("This worker has stopped making progress: %s", lasting[0])
        elif not lasting and self._status.stalled:
            log.warning("This worker makes progress again")
        self._status.stalled = bool(lasting)

    def _symptoms(self, runs: list[Run], now: float) -> list[str]:
        symptoms = []
        in_hooks = {run.claim for run in runs if run.elapsed}
        if len(in_hooks & self._in_hooks) == self._pool.size:
            symptoms.append("the hooks of failed jobs hang in every slot")
        self._in_hooks = in_hooks
        if not self._ping_loop():
            symptoms.append("its event loop is blocked")
        if now - self._pool.start_failed_at < _RECENT and not any(run.started for run in runs):
            symptoms.append("it cannot start a thread for a job")
        return symptoms

    def _ping_loop(self) -> bool:
        """Ping the event loop, and return whether it has answered the previous ping."""
        if self._loop is None:
            return True
        answered, self._loop_answered = self._loop_answered, False
        try:
            self._loop.call_soon(self._answer)
        except RuntimeError:  # The loop is closed.
            return False
        return answered

    def _answer(self) -> None:
        self._loop_answered = True
