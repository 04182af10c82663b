"""Holding an action to the jobs that a person has agreed to."""

import msgspec

from ..core.errors import ArgumentError
from ..core.humanize import counted
from ..storage.plans import Plan
from ..storage.scan import Scan
from .context import Progress
from .headers import changed_between
from .listing import count
from .query import Match, Query

# Seconds by which a producer's clock may be ahead. A job's time beyond that says nothing.
_CLOCK_ERROR = 60


class Snapshot(msgspec.Struct, frozen=True):
    """How many jobs matched `at` a time by Redis's clock. Pass it to an action as `only`."""

    count: int
    at: float


def snapshot(query: Query, *, progress: Progress | None = None) -> Plan[Snapshot]:
    """The count to ask a person about. An action with `only=` this leaves later jobs alone."""
    at = yield from query.site.now()
    return Snapshot((yield from count(query, progress=progress)), at)


class Allowance:
    """What is left of a snapshot while an action goes through the jobs."""

    def __init__(self, only: Snapshot, now: float) -> None:
        if not isinstance(only, Snapshot):
            raise ArgumentError(f"only takes the result of snapshot(), not {only!r}.")
        self._at, self._latest, self._left = only.at, now + _CLOCK_ERROR, only.count

    def take(self, walk: Scan, matches: list[Match]) -> list[Match]:
        """Those of a page's matches that the action may have."""
        taken = self._earlier(walk, matches)[: max(self._left, 0)]
        self._left -= len(taken)
        return taken

    def check(self, query: Query, progress: Progress | None) -> Plan[None]:
        """Refuse if jobs have come in that their times do not tell from those that were counted."""
        if query.state == "queued" and query.queue:
            return  # Later jobs are at the back, where `take` stops short of them.
        if sum(walk.size for walk in (yield from query.walks())) <= self._left:
            return
        found = 0

        def add(walk: Scan, matches: list[Match]) -> None:
            nonlocal found
            found += len(self._earlier(walk, matches))

        yield from query.sweep(add, progress)
        if found > self._left:
            raise ArgumentError(
                f"Nothing was changed: that was for {counted(self._left, 'job')}, and now there "
                f"are {found:,}. Look at them, and ask again."
            )

    def _earlier(self, walk: Scan, matches: list[Match]) -> list[Match]:
        at, latest = self._at, self._latest
        if walk.location.state == "dead":
            return [
                match for match in matches if not at < float(walk.positions[match[0]]) <= latest
            ]
        return [
            (i, head) for i, head in matches if not (head and changed_between(head, at, latest))
        ]
