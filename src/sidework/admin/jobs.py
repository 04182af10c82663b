"""Reads jobs: one by its id, or a selection as pages, as a count or grouped by error."""

import heapq
import re
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import datetime
from itertools import repeat
from time import monotonic

import msgspec

from ..core.errors import ArgumentError
from ..core.humanize import clip
from ..core.options import whole_number
from ..core.states import LISTED_STATES
from ..storage.cancel import Cancellation, cancel_on_any_shard
from ..storage.keys import Keys
from ..storage.locations import find
from ..storage.pipeline import each_shard
from ..storage.plans import Plan
from ..storage.scan import PAGE, Scan, sizes
from .context import AdminContext, Progress
from .entries import DIGEST_PREFIX, Entry, FoundJob
from .errors import cause, digest
from .query import Match, Query, cursor_of, found_job
from .redaction import describe

_SEARCH_SECONDS = 0.05  # For one page.
_SAMPLE_BYTES = 8 * 2**20
_MAX_GROUPS = 1000
_MAX_NAMES = 100
_OTHER_ERRORS = ("(other errors)", "")


class Page(msgspec.Struct, frozen=True):
    """One page of a selection of jobs."""

    entries: list[Entry]
    cursor: str | None
    """The `cursor` argument for the next page, or `None` on the last page."""
    searched: int
    """How many jobs were scanned for this page."""


class ErrorGroup(msgspec.Struct, frozen=True):
    """A group of jobs that failed with the same error."""

    id: str | None
    """The value for the `group` filter. It is `None` for the group that collects the remaining
    jobs when there are more than 1,000 groups."""
    count: int
    error_class: str
    message: str
    """The first line of the message, with "…" in place of each part that varies."""
    names: dict[str, int]
    """The number of jobs with each name, most common first."""
    latest: datetime | None
    example: Entry


def job(
    context: AdminContext, id: str, *, cursor: str | None = None, reveal: bool = False
) -> Plan[Entry | None]:
    """Return the complete job with this id, or `None` if it is not in Redis.

    Redis has no index by id, so this searches. Pass an entry's `cursor` to shorten the search.
    With `reveal=True`, secrets are not masked.
    """
    located = yield from locate(context, id, cursor)
    if located is None:
        return None
    _, found = located
    (entry,) = yield from describe(context, [found], brief=False, reveal=reveal)
    return entry


def cancel(context: AdminContext, id: str) -> Plan[Cancellation]:
    """Cancel the job with this id, as `handle.cancel()` does.

    Returns "cancelled", "stopping" if the job is running, "finished" or "unknown".
    """
    return cancel_on_any_shard(context.store, checked_id(id))


def checked_id(id: object) -> str:
    """Return the job id, or raise `ArgumentError` if it is not a non-empty string."""
    if not isinstance(id, str) or not id:
        raise ArgumentError(f"A job's id is the text in handle.id, not {id!r}.")
    return id


def locate(
    context: AdminContext, id: str, cursor: str | None
) -> Plan[tuple[Keys, FoundJob] | None]:
    """Find a job by its id, and return its shard and the job."""
    checked_id(id)
    if cursor and (located := (yield from _find_at_cursor(context, id, cursor))):
        return located
    # Redis can search by itself only for an id that appears literally in the payload.
    if id.startswith(DIGEST_PREFIX) or not re.fullmatch(r"[\w-]+", id, re.ASCII):
        return (yield from _find_by_reading(context, id))
    by_shard = yield from each_shard(context.store, _find_in_shard, id)
    return next(filter(None, by_shard), None)


def _find_at_cursor(
    context: AdminContext, id: str, cursor: str
) -> Plan[tuple[Keys, FoundJob] | None]:
    """Look for the job in the one page that starts at the cursor."""
    for state in LISTED_STATES:
        query = Query(context, state, {"ids": [id], "cursor": cursor})
        for scan in (yield from query.scans()):
            if cursor.endswith(f"~{scan.location.key}") and not scan.done:
                yield from scan.read()
                if matches := (yield from query.matches(scan)):
                    index, _ = matches[0]
                    return scan.keys, found_job(scan, index)
    return None


def _find_by_reading(context: AdminContext, id: str) -> Plan[tuple[Keys, FoundJob] | None]:
    located = []

    def collect(scan: Scan, matches: list[Match]) -> None:
        index, _ = matches[0]
        located.append((scan.keys, found_job(scan, index)))

    for state in LISTED_STATES:
        yield from Query(context, state, {"ids": [id]}).for_each_page(collect, None)
        if located:
            return located[0]
    return None


def _find_in_shard(keys: Keys, id: str) -> Plan[tuple[Keys, FoundJob] | None]:
    # A job that changes state during the search can be missed, so the short-lived states are
    # searched twice.
    found = yield from find(keys, id, (*LISTED_STATES, "queued", "running"))
    if found is None:
        return None
    position = found.position
    if found.location.kind == "list":  # Convert the index to the number of jobs ahead.
        (size,) = yield from sizes(keys, [found.location])
        position = max(size - 1 - int(position), 0)
    return keys, FoundJob(found.location, found.raw, position)


def page(query: Query, limit: int = 25, cursor: str | None = None) -> Plan[Page]:
    """Return up to `limit` jobs, from the start or from the `cursor` of the previous page.

    A search returns what it has found after about 50 ms, so a page can be empty even though later
    jobs match. Keep requesting pages until `Page.cursor` is `None`.
    """
    whole_number("limit", limit, least=1)
    scans = [scan for scan in (yield from query.scans(cursor)) if not scan.done]
    entries: list[Entry] = []
    searched = 0
    deadline = monotonic() + _SEARCH_SECONDS
    while scans:
        # The shards of a sorted set are merged by score. Other locations are read one by one.
        is_merged = scans[0].location.kind == "zset"
        current = scans if is_merged else scans[:1]
        is_search = not query.matches_all(scans[0])
        wanted = limit - len(entries)
        matching = {}
        for scan in current:
            yield from scan.read(PAGE if is_search else min(wanted, PAGE))
            matching[scan] = {index for index, _ in (yield from query.matches(scan))}

        found: list[FoundJob] = []
        consumed = dict.fromkeys(current, 0)
        last_scan = current[0]
        for last_scan, index in _in_order(current):
            consumed[last_scan] += 1
            if index in matching[last_scan]:
                found.append(found_job(last_scan, index))
            # When one shard's page runs out, its next page may have the next job in order.
            needs_read = consumed[last_scan] == len(last_scan.raws) and not last_scan.done
            if len(found) == wanted or needs_read:
                break
        for scan in current:
            scan.keep(consumed[scan])
        entries += yield from describe(query.context, found)  # Now, so that no payload is kept.
        searched += sum(consumed.values())

        scans = [scan for scan in scans if not scan.done]
        is_out_of_time = is_search and monotonic() > deadline
        if scans and (len(entries) == limit or is_out_of_time):
            next_scan = last_scan if is_merged else scans[0]
            return Page(entries, cursor_of(next_scan.location, next_scan.cursor), searched)
    return Page(entries, None, searched)


def _in_order(scans: list[Scan]) -> Iterable[tuple[Scan, int]]:
    """Return the scan and the index of each job in the current pages, merged by score."""
    pages = [zip(repeat(scan), range(len(scan.raws))) for scan in scans]
    if len(scans) == 1:
        return pages[0]

    def score(item: tuple[Scan, int]) -> float:
        scan, index = item
        return float(scan.positions[index])

    return heapq.merge(*pages, key=score, reverse=scans[0].downwards)


def count(query: Query, *, progress: Progress | None = None) -> Plan[int]:
    """Return the number of jobs in the selection.

    This reads every job in the state if there is a filter, other than `queue` for queued jobs.
    """
    scans = yield from query.scans()
    # Running jobs must be read, because a worker's hash also has fields that are not jobs.
    if all(map(query.matches_all, scans)) and query.state != "running" and not query.cursor:
        return sum(scan.size for scan in scans)
    total = 0

    def add(_: Scan, matches: list[Match]) -> None:
        nonlocal total
        total += len(matches)

    yield from query.for_each_page(add, progress)
    return total


def errors(
    query: Query, *, sample: int | None = None, progress: Progress | None = None
) -> Plan[list[ErrorGroup]]:
    """Group the jobs by their last error, and return the groups with the largest first.

    With `sample`, it reads only about that many jobs from the start of the list, or fewer if they
    are large.
    """
    # Both are by the group's id, which is None for the jobs that exceed the limit on groups.
    names: dict[str | None, Counter[str]] = {}
    examples: dict[str | None, tuple[tuple[str, str], Entry]] = {}

    def add_page(scan: Scan, matches: list[Match]) -> Plan[None]:
        last_in_page = {}
        views = yield from query.views(scan, matches)
        for (index, header), view in zip(matches, views, strict=True):
            job_cause = cause(view)
            id: str | None = digest(job_cause)
            if id not in names:
                if len(names) >= _MAX_GROUPS:
                    id, job_cause = None, _OTHER_ERRORS
                names.setdefault(id, Counter())
            counts = names[id]
            name = header.name if header else ""
            if name not in counts and len(counts) >= _MAX_NAMES:
                name = "…"
            counts[name] += 1
            last_in_page[id] = job_cause, index
        # A group's example is its newest job. In a downward scan, that is on the earliest page.
        if scan.downwards:
            last_in_page = {id: last for id, last in last_in_page.items() if id not in examples}
        found = [found_job(scan, index) for _, index in last_in_page.values()]
        entries = yield from describe(query.context, found)
        for (id, (job_cause, _)), entry in zip(last_in_page.items(), entries, strict=True):
            examples[id] = job_cause, entry

    if sample is None:
        yield from query.for_each_page(add_page, progress)
    else:
        yield from _read_sample(query, add_page, sample)
    groups = [
        ErrorGroup(
            id=id,
            count=names[id].total(),
            error_class=error_class,
            message=clip(message, 200),
            names=dict(names[id].most_common()),
            latest=entry.at if entry.state == "dead" else entry.failed_at,
            example=entry,
        )
        for id, ((error_class, message), entry) in examples.items()
    ]
    return sorted(groups, key=lambda group: -group.count)


def _read_sample(
    query: Query, visit: Callable[[Scan, list[Match]], Plan[None]], sample: int
) -> Plan[None]:
    """Pass the matches among the first `sample` jobs to `visit`, oldest first within each page."""
    whole_number("sample", sample, least=1)
    scans = [scan for scan in (yield from query.scans()) if not scan.done]
    for scan in scans:
        jobs_left = (sample + len(scans) - 1) // len(scans)
        bytes_left = _SAMPLE_BYTES // len(scans)
        while jobs_left > 0 and bytes_left > 0 and not scan.done:
            jobs_left -= yield from scan.read(min(jobs_left, PAGE))
            bytes_left -= sum(map(len, scan.raws))
            matches = yield from query.matches(scan)
            if scan.downwards:
                matches.reverse()
            yield from visit(scan, matches)
