"""Restricts an action to the jobs that a user saw when confirming it."""

import msgspec

from ..core.errors import ArgumentError
from ..core.humanize import counted
from ..storage.plans import Plan
from ..storage.scan import Scan
from .context import Progress
from .entries import changed_between
from .jobs import count
from .query import Match, Query

# How many seconds a producer's clock may be ahead. A time beyond that is ignored as wrong.
_MAX_CLOCK_SKEW = 60


class Snapshot(msgspec.Struct, frozen=True):
    """The `count` of a selection `at` a time on Redis's clock. Pass it to an action as `only`."""

    count: int
    at: float


def snapshot(query: Query, *, progress: Progress | None = None) -> Plan[Snapshot]:
    """Count the jobs, so that you can ask a user to confirm an action on them.

    An action that receives the snapshot as `only` skips the jobs that arrived later, and never
    changes more jobs than the count.
    """
    at = yield from query.context.now()
    total = yield from count(query, progress=progress)
    return Snapshot(total, at)


class SnapshotFilter:
    """Lets an action have only jobs from before a snapshot, and no more than it counted."""

    def __init__(self, only: Snapshot, now: float) -> None:
        if not isinstance(only, Snapshot):
            raise ArgumentError(f"only takes the result of snapshot(), not {only!r}.")
        self._taken_at = only.at
        self._latest_valid = now + _MAX_CLOCK_SKEW
        self._remaining = only.count

    def take(self, scan: Scan, matches: list[Match]) -> list[Match]:
        """Return the matches that the action may change, and count them against the snapshot."""
        taken = self._earlier(scan, matches)[: max(self._remaining, 0)]
        self._remaining -= len(taken)
        return taken

    def check(self, query: Query, progress: Progress | None) -> Plan[None]:
        """Raise if new jobs have arrived whose times do not distinguish them from the old ones."""
        if query.state == "queued" and query.queue:
            return  # New jobs are at the back of the queue, and `take` stops before them.
        scans = yield from query.scans()
        if sum(scan.size for scan in scans) <= self._remaining:
            return
        found = 0

        def add(scan: Scan, matches: list[Match]) -> None:
            nonlocal found
            found += len(self._earlier(scan, matches))

        yield from query.for_each_page(add, progress)
        if found > self._remaining:
            raise ArgumentError(
                f"Nothing was changed: that was for {counted(self._remaining, 'job')}, and now "
                f"there are {found:,}. Review them, and try again."
            )

    def _earlier(self, scan: Scan, matches: list[Match]) -> list[Match]:
        """Return the matches that did not arrive after the snapshot."""
        start, end = self._taken_at, self._latest_valid
        is_dead = scan.location.state == "dead"
        earlier = []
        for index, header in matches:
            if is_dead:  # The score is the time of death.
                is_later = start < float(scan.positions[index]) <= end
            else:
                is_later = header is not None and changed_between(header, start, end)
            if not is_later:
                earlier.append((index, header))
        return earlier
