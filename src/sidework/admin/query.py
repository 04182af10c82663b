"""A query: a state and filters, and the scan of the Redis keys in which its jobs can be."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, compress
from typing import Any, TypedDict

from ..core.errors import ArgumentError, suggest
from ..core.states import LISTED_STATES, ListedState
from ..storage import stats
from ..storage.locations import Location
from ..storage.pipeline import each_shard
from ..storage.plans import Plan
from ..storage.scan import Cursor, Scan
from . import search, spelling
from .context import AdminContext, Progress
from .entries import FoundJob, Header, batch_of, id_of, parse_header, queue_of
from .redaction import RedactedView, Redactor

# A cursor is "start~skip~key": a score or a hash cursor, a count of jobs, and the Redis key.
_CURSOR = re.compile(r"(?s)(|-?(?:inf|\d{1,20}(?:\.\d{1,40})?(?:e[-+]?\d{1,3})?))~(\d{1,10})~(.*)")

# A job's index in the scan's current page, and its header. A plain tuple, as there are millions.
Match = tuple[int, Header | None]

_SEARCHES = {"error": search.in_error, "group": search.in_group, "text": search.in_content}
_MAX_SEEN = 1000  # How many queue names and job names are kept for spelling hints.


class Filters(TypedDict, total=False):
    """The keyword arguments of `admin.jobs`. A job must match every filter that is not `None`."""

    ids: Iterable[str] | None
    """A list of job ids."""
    queue: str | None
    """The exact name of the queue."""
    name: str | None
    """The exact name of the job."""
    error: str | None
    """Any part of the error's class or message, ignoring case."""
    group: str | None
    """The id of an `ErrorGroup`."""
    text: str | None
    """Any part of the name, of an argument's value or of the error, ignoring case, or a job id."""
    batch: str | None
    """The id of the batch that the job belongs to."""
    cursor: str | None
    """The position in the list at which to start."""


class Query:
    """Selects the jobs in one state that match some filters. The constructor validates both."""

    def __init__(self, context: AdminContext, state: ListedState, filters: Filters) -> None:
        if state not in LISTED_STATES:
            hint = suggest(str(state), LISTED_STATES)
            raise ArgumentError(f"There is no state {state!r}. {hint}")
        for name in filters:
            if name not in Filters.__annotations__:
                hint = suggest(name, Filters.__annotations__)
                raise ArgumentError(f"There is no filter {name!r}. {hint}")
        given: dict[str, Any] = {key: value for key, value in filters.items() if value is not None}
        self.context = context
        self.state = state
        self.ids = _checked_ids(given.pop("ids")) if "ids" in given else None
        self.cursor = given.pop("cursor", "")
        for name, value in given.items():
            # An empty filter would match every job, and is more likely an unset variable.
            if not isinstance(value, str) or not value.strip():
                raise ArgumentError(
                    f"The filter {name} must be some text, not {value!r}. "
                    "Leave it out to match all."
                )
        self.queue = given.pop("queue", None)
        self._name = given.pop("name", None)
        self._batch = given.pop("batch", None)
        self._searches = [_SEARCHES[name](value) for name, value in given.items()]
        self._seen_queues: set[str] = set()
        self._seen_names: set[str] = set()
        self._redactor = Redactor(context)
        _parse_cursor(self.cursor)

    def scans(self, cursor: str | None = None, as_listed: bool = True) -> Plan[list[Scan]]:
        """Return a scan for each location that can hold matching jobs, starting at the cursor.

        Dead jobs are listed newest first, and other jobs in the order in which they will run.
        With `as_listed=False`, dead jobs come oldest first unless there is a cursor or `ids`.
        """
        cursor = cursor or self.cursor
        start, start_key = _parse_cursor(cursor)
        downwards = self.state == "dead" and (as_listed or bool(cursor) or self.ids is not None)
        by_shard = yield from each_shard(self.context.store, stats.sized_locations, self.state)
        locations = sorted(chain.from_iterable(by_shard), key=lambda each: each[1].key)
        scans = []
        for keys, location, size in locations:
            if location.kind != "zset" and location.key < start_key:
                continue
            if location.kind == "list" and self.queue not in (None, location.name):
                continue
            scan = Scan(keys, location, size)
            scan.downwards = downwards
            if location.key == start_key:
                scan.start_at(start)
            elif location.kind == "zset":
                # Jobs with equal scores are listed shard by shard, so the shards before the
                # cursor's have already listed all of theirs.
                skip = size if start.start and location.key < start_key else 0
                scan.start_at(Cursor(start.start, skip))
            scans.append(scan)
        return scans

    def matches_all(self, scan: Scan) -> bool:
        """Return whether every entry in the scan's location matches."""
        if self._searches or self._name or self._batch or self.ids is not None:
            return False
        return self.queue is None or scan.location.kind == "list"

    def matches(self, scan: Scan) -> Plan[list[Match]]:
        """Return the matching jobs in the scan's current page."""
        raws, location = scan.raws, scan.location
        found = list(enumerate(map(parse_header, raws)))
        if self.ids is not None:
            found = [(i, header) for i, header in found if id_of(raws[i], header) in self.ids]
        if self.queue is not None:
            if len(self._seen_queues) < _MAX_SEEN:
                self._seen_queues.update(queue_of(location, header) for _, header in found)
            found = [(i, header) for i, header in found if queue_of(location, header) == self.queue]
        if self._name is not None:
            if len(self._seen_names) < _MAX_SEEN:
                self._seen_names.update(header.name for _, header in found if header)
            found = [(i, header) for i, header in found if header and header.name == self._name]
        if self._batch is not None:
            batch = self._batch
            found = [(i, header) for i, header in found if header and batch_of(raws[i]) == batch]
        if self._searches:
            views = yield from self.views(scan, found)
            found = list(compress(found, map(self._matches_searches, views)))
        return found

    def views(self, scan: Scan, matches: list[Match]) -> Plan[Iterator[RedactedView]]:
        """Return a redacted view of each match."""
        return self._redactor.views([(scan.raws[index], header) for index, header in matches])

    def for_each_page(
        self, visit: Callable[[Scan, list[Match]], Plan[object] | None], progress: Progress | None
    ) -> Plan[None]:
        """Call `visit` with each page's matches, oldest first, and run any plan that it returns."""
        scans = yield from self.scans(as_listed=False)
        total = sum(scan.size for scan in scans)
        scanned = 0
        missing_ids = set(self.ids or ())
        for scan in scans:
            if not scan.done:
                yield from scan.set_upper_bound()
            while not scan.done and (self.ids is None or missing_ids):
                scanned += yield from scan.read()
                if matches := (yield from self.matches(scan)):
                    if missing_ids:
                        missing_ids -= {id_of(scan.raws[i], header) for i, header in matches}
                    plan = visit(scan, matches)
                    if plan is not None:
                        yield from plan
                if progress is not None:
                    progress(min(scanned, total), total)

    def check_spelling(self) -> Plan[None]:
        """Raise if the queue or name filter looks misspelt. Call it after a scan found nothing."""
        if queue := self.queue:
            meant = yield from spelling.suggest_queue(self.context, queue, self._seen_queues)
            if meant:
                raise ArgumentError(f"There is no queue {queue!r}. Did you mean {meant!r}?")
        if name := self._name:
            meant = yield from spelling.suggest_job(self.context, name, self._seen_names)
            if meant:
                raise ArgumentError(f"No job here is named {name!r}. Did you mean {meant!r}?")

    def _matches_searches(self, view: RedactedView) -> bool:
        return all(test(view) for test in self._searches)


def cursor_of(location: Location, cursor: Cursor) -> str:
    """Return the cursor that users see for a point in a location."""
    return f"{cursor.start}~{cursor.skip}~{location.key}"


def found_job(scan: Scan, index: int) -> FoundJob:
    """Return the job at an index of the scan's current page."""
    position = scan.positions[index]
    cursor = Cursor(position.decode()) if scan.location.kind == "zset" else Cursor()
    return FoundJob(scan.location, scan.raws[index], position, cursor_of(scan.location, cursor))


def _parse_cursor(cursor: object) -> tuple[Cursor, str]:
    """Return the point at which a user's cursor starts, and the Redis key that it is in."""
    if not cursor:
        return Cursor(), ""
    parts = _CURSOR.fullmatch(cursor) if isinstance(cursor, str) else None
    if parts is None:
        raise ArgumentError(
            f"{cursor!r} is not a valid cursor. "
            "Pass that of a page or an entry, or none to start at the beginning."
        )
    start, skip, key = parts.groups()
    return Cursor(start, int(skip)), key


def _checked_ids(ids: Any) -> frozenset[str]:
    if isinstance(ids, Iterable) and not isinstance(ids, str):
        listed = list(ids)
        if all(isinstance(id, str) for id in listed):
            return frozenset(listed)
    raise ArgumentError(f"ids must be a list of job ids, such as [handle.id], not {ids!r}.")
