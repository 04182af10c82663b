"""Reading a selection of jobs: a page, the count, or its failures by cause."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import datetime
from itertools import repeat
from time import monotonic

import msgspec

from ..core.humanize import clip
from ..core.options import whole_number
from ..storage.plans import Plan
from ..storage.scan import PAGE, Scan
from . import errors as causes
from .context import Progress
from .entries import Entry, FoundJob, describe
from .query import Match, Query, cursor_of, sighting

_SEARCH_FOR = 0.05  # Seconds for one page.
_SKIM_BYTES = 8 * 2**20
_MAX_GROUPS = 1000
_MAX_NAMES = 100
_REST = ("(other errors)", "")


class Page(msgspec.Struct, frozen=True):
    """Some jobs. `cursor` leads to the next page, and is None on the last."""

    entries: list[Entry]
    cursor: str | None
    searched: int
    """How many jobs were looked at for this page."""


class ErrorGroup(msgspec.Struct, frozen=True):
    """Jobs that failed alike. Pass `id` as the filter `group`; it is None for what exceeds 1,000 groups."""

    id: str | None
    count: int
    error_class: str
    message: str
    """With … for what varies."""
    names: dict[str, int]
    """The count by job, the commonest first."""
    latest: datetime | None
    example: Entry


def page(query: Query, limit: int = 25, cursor: str | None = None) -> Plan[Page]:
    """Up to `limit` jobs. A search gives what it has after about 50 ms, so go on until `cursor` is None."""
    whole_number("limit", limit, least=1)
    walks = [walk for walk in (yield from query.walks(cursor)) if not walk.done]
    entries: list[Entry] = []
    searched, following, deadline = 0, None, monotonic() + _SEARCH_FOR
    while walks and following is None:
        # The shards of a set are merged by score. Other places come one after another.
        merged = walks[0].location.kind == "zset"
        group, whole = walks if merged else walks[:1], query.takes_all(walks[0])
        matches, room = {}, limit - len(entries)
        found: list[FoundJob] = []
        for walk in group:
            yield from walk.read(min(room, PAGE) if whole else PAGE)
            matches[walk] = dict((yield from query.matches(walk)))
        used, last = dict.fromkeys(group, 0), group[0]
        for last, index in _in_order(group):
            used[last] += 1
            if index in matches[last]:
                found.append(sighting(last, index))
            if len(found) == room or (used[last] == len(last.raws) and not last.done):
                break
        for walk in group:
            walk.keep(used[walk])
        entries += yield from describe(query.site, found)  # Now, so that no payload is kept.
        searched += sum(used.values())
        walks = [walk for walk in walks if not walk.done]
        if walks and (len(entries) == limit or (monotonic() > deadline and not whole)):
            last = last if merged else walks[0]
            following = cursor_of(last.location, last.cursor)
    return Page(entries, following, searched)


def _in_order(walks: list[Scan]) -> Iterable[tuple[Scan, int]]:
    pages = [zip(repeat(walk), range(len(walk.raws))) for walk in walks]
    if len(walks) == 1:
        return pages[0]
    return heapq.merge(
        *pages, key=lambda each: float(each[0].positions[each[1]]), reverse=walks[0].downwards
    )


def count(query: Query, *, progress: Progress | None = None) -> Plan[int]:
    """How many jobs match. With a filter other than the name of a queue, it reads them all."""
    walks = yield from query.walks()
    # A worker's hash has more in it than jobs.
    if all(map(query.takes_all, walks)) and query.state != "running" and not query.cursor:
        return sum(walk.size for walk in walks)
    total = 0

    def add(_: Scan, matches: list[Match]) -> None:
        nonlocal total
        total += len(matches)

    yield from query.sweep(add, progress)
    return total


def errors(
    query: Query, *, sample: int | None = None, progress: Progress | None = None
) -> Plan[list[ErrorGroup]]:
    """The jobs grouped by the cause of their last failure, the largest group first.

    With `sample`, it reads only about so many from the top of the list, and fewer if they are large.
    """
    # These are by the group's id, which is None for the rest.
    names: dict[str | None, Counter[str]] = {}
    examples: dict[str | None, tuple[tuple[str, str], Entry]] = {}

    def add(walk: Scan, matches: list[Match]) -> Plan[None]:
        last = {}
        for (index, head), veil in zip(
            matches, (yield from query.veils(walk, matches)), strict=True
        ):
            cause = causes.cause(veil)
            id: str | None = causes.digest(cause)
            if id not in names:
                id, cause = (id, cause) if len(names) < _MAX_GROUPS else (None, _REST)
                names.setdefault(id, Counter())
            counts, name = names[id], head.name if head else ""
            counts[name if name in counts or len(counts) < _MAX_NAMES else "…"] += 1
            last[id] = cause, index
        newer = [id for id in last if not (walk.downwards and id in examples)]
        entries = yield from describe(query.site, [sighting(walk, last[id][1]) for id in newer])
        examples.update(
            (id, (last[id][0], entry)) for id, entry in zip(newer, entries, strict=True)
        )

    yield from query.sweep(add, progress) if sample is None else _skim(query, add, sample)
    groups = [
        ErrorGroup(
            id,
            names[id].total(),
            error_class,
            clip(message, 200),
            dict(names[id].most_common()),
            entry.at if entry.state == "dead" else entry.failed_at,
            entry,
        )
        for id, ((error_class, message), entry) in examples.items()
    ]
    return sorted(groups, key=lambda group: -group.count)


def _skim(
    query: Query, visit: Callable[[Scan, list[Match]], Plan[None]], sample: int
) -> Plan[None]:
    whole_number("sample", sample, least=1)
    walks = [walk for walk in (yield from query.walks()) if not walk.done]
    for walk in walks:
        left, room = -(-sample // len(walks)), _SKIM_BYTES // len(walks)
        while left > 0 and room > 0 and not walk.done:
            left -= yield from walk.read(min(left, PAGE))
            room -= sum(map(len, walk.raws))
            yield from visit(walk, (yield from query.matches(walk))[:: -1 if walk.downwards else 1])
