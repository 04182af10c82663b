"""Counts and times the finished jobs in memory, and stores the totals every few seconds."""

from bisect import bisect_right
from collections import defaultdict
from time import monotonic

from ..core.definition import Definition
from ..core.run import Run
from ..storage import metrics
from ..storage.metrics import BOUNDS, JobCounts
from ..storage.session import WorkerSession
from .executor import NO_JOB

_FLUSH_INTERVAL = 5.0
_MAX_UNCOUNTED = 5000  # Adding up more runs at once would delay acknowledgements.


class Metrics:
    """The observer of finished runs that keeps each job's counts and durations.

    If a write may have been lost, its totals are dropped, so that nothing is counted twice.
    """

    def __init__(self) -> None:
        self._durations: defaultdict[Definition, list[float]] = defaultdict(list)
        self._uncounted = 0  # Runs since `_durations` was last added to `_counts`.
        self._counts: defaultdict[str, JobCounts] = defaultdict(JobCounts)
        self._flush_at = 0.0

    def record(self, runs: list[Run]) -> None:
        """Note the duration of each success, and count each failure."""
        durations = self._durations
        for run in runs:
            if run.move is None or run.move.state == "succeeded":
                durations[run.job].append(run.elapsed)
            elif run.move.failed and run.job is not NO_JOB:
                self._counts[run.job.name].failed += 1
        self._uncounted += len(runs)
        if self._uncounted >= _MAX_UNCOUNTED:
            self._count_durations()

    def flush_if_due(self, session: WorkerSession) -> None:
        """Store the totals if the last write was long enough ago."""
        if monotonic() >= self._flush_at:
            self.flush(session)

    def flush(self, session: WorkerSession) -> None:
        """Store the totals, and start again from zero."""
        self._count_durations()
        if self._counts:
            counts, self._counts = self._counts, defaultdict(JobCounts)
            self._flush_at = monotonic() + _FLUSH_INTERVAL
            session.write(metrics.record(session.keys, session.now(), counts))

    def _count_durations(self) -> None:
        first_bound = BOUNDS[0]
        for job, durations in self._durations.items():
            counts = self._counts[job.name]
            counts.seconds += sum(durations)
            # Only jobs that are too slow to notice the cost are sorted into buckets one by one.
            slow = [bisect_right(BOUNDS, each) for each in durations if each >= first_bound]
            counts.buckets.update(slow)
            if len(slow) < len(durations):
                counts.buckets[0] += len(durations) - len(slow)
        self._durations.clear()
        self._uncounted = 0
