"""How long to wait before the next start when workers keep dying."""

from time import monotonic

from ..core.logs import log

_SETTLED = 10.0  # A worker that has lived this long did not die of its own start.
_FREE_DEATHS = 4  # As many as it takes to find a poison job.
# A worker that gets as far as ready does work, and a run of poison jobs must not bring that to a halt.
_LONGEST_AFTER_DEATH, _LONGEST_AFTER_FAILED_START = 1.0, 30.0


class Backoff:
    """The pause doubles each time, from a quarter of a second."""

    def __init__(self) -> None:
        self._deaths = self._failed_starts = 0
        self._until = 0.0

    @property
    def waiting(self) -> bool:
        return monotonic() < self._until

    def started(self) -> None:
        self._failed_starts = 0

    def did_not_start(self) -> None:
        self._failed_starts += 1
        self._pause(self._failed_starts, _LONGEST_AFTER_FAILED_START)

    def died(self, age: float) -> None:
        self._deaths = 1 if age >= _SETTLED else self._deaths + 1
        if self._deaths > _FREE_DEATHS:
            self._pause(self._deaths - _FREE_DEATHS, _LONGEST_AFTER_DEATH)

    def _pause(self, count: int, longest: float) -> None:
        pause = min(2 ** min(count, 10) / 8, longest)
        self._until = monotonic() + pause
        log.warning("No worker is started for %g s", pause)
