"""The pause before the next worker is started, when workers keep dying or failing to start."""

from time import monotonic

from ..core.logs import log

_STABLE_AFTER = 10.0  # A worker that has lived this many seconds did not die of its start.
_DEATHS_WITHOUT_PAUSE = 4  # As many as it takes to identify a job that kills its worker.
# Short, because a worker that became ready runs jobs, and a series of such jobs must not stop that.
_MAX_PAUSE_AFTER_DEATH = 1.0
_MAX_PAUSE_AFTER_FAILED_START = 30.0


class Backoff:
    """A pause that starts at a quarter of a second and doubles with each failure."""

    def __init__(self) -> None:
        self._deaths = 0
        self._failed_starts = 0
        self._paused_until = 0.0

    @property
    def paused(self) -> bool:
        """Whether it is too soon to start a worker."""
        return monotonic() < self._paused_until

    def record_start(self) -> None:
        """Record that a worker became ready."""
        self._failed_starts = 0

    def record_failed_start(self) -> None:
        """Record that a worker ended before it was ready."""
        self._failed_starts += 1
        self._pause(self._failed_starts, _MAX_PAUSE_AFTER_FAILED_START)

    def record_death(self, age: float) -> None:
        """Record that a ready worker died, `age` seconds after it was started."""
        self._deaths = 1 if age >= _STABLE_AFTER else self._deaths + 1
        if self._deaths > _DEATHS_WITHOUT_PAUSE:
            self._pause(self._deaths - _DEATHS_WITHOUT_PAUSE, _MAX_PAUSE_AFTER_DEATH)

    def _pause(self, failures: int, max_seconds: float) -> None:
        doublings = min(failures - 1, 10)
        seconds = min(0.25 * 2**doublings, max_seconds)
        self._paused_until = monotonic() + seconds
        log.warning("No worker is started for %g s", seconds)
