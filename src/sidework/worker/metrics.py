"""Counts and times the jobs that end, in memory, and stores the sums every few seconds."""

from bisect import bisect_right
from collections import defaultdict
from time import monotonic

from ..core.definition import Definition
from ..core.run import Run
from ..storage import metrics
from ..storage.metrics import BOUNDS, JobCounts
from ..storage.session import WorkerSession
from .beginning import NO_JOB

_FLUSH_EVERY = 5.0
_FOLD_AFTER = 5000  # Times. Folding more at once would hold acknowledgements up.


class Metrics:
    """Used by the exchange's thread alone. Sums whose write may have been lost are dropped, never sent twice."""

    def __init__(self) -> None:
        self._times: defaultdict[Definition, list[float]] = defaultdict(list)
        self._tallies: defaultdict[str, JobCounts] = defaultdict(JobCounts)
        self._unfolded, self._flush_at = 0, 0.0

    def record(self, runs: list[Run]) -> None:
        times = self._times
        for run in runs:
            if run.move is None or run.move.state == "succeeded":
                times[run.job].append(run.elapsed)
            elif run.move.failed and run.job is not NO_JOB:
                self._tallies[run.job.name].failed += 1
        self._unfolded += len(runs)
        if self._unfolded >= _FOLD_AFTER:
            self._fold()

    def tick(self, session: WorkerSession) -> None:
        """Store the sums if they are due."""
        if monotonic() >= self._flush_at:
            self.flush(session)

    def flush(self, session: WorkerSession) -> None:
        self._fold()
        if tallies := self._tallies:
            self._tallies, self._flush_at = defaultdict(JobCounts), monotonic() + _FLUSH_EVERY
            session.write(metrics.record(session.keys, session.now(), tallies))

    def _fold(self) -> None:
        quick = BOUNDS[0]
        for job, times in self._times.items():
            tally = self._tallies[job.name]
            tally.seconds += sum(times)
            # Only jobs too slow to notice the cost are put into buckets one by one.
            slow = [bisect_right(BOUNDS, time) for time in times if time >= quick]
            tally.buckets.update(slow)
            if len(slow) < len(times):
                tally.buckets[0] += len(times) - len(slow)
        self._times.clear()
        self._unfolded = 0
