"""One job, by its id."""

import re

from ..core.errors import ArgumentError
from ..features import results
from ..features.results import Cancellation
from ..storage.keys import Keys
from ..storage.locations import find
from ..storage.pipeline import each_shard
from ..storage.plans import Plan
from ..storage.scan import Scan, sizes
from .context import AdminContext
from .entries import Entry, FoundJob, describe
from .headers import DIGEST
from .query import STATES, Match, Query, sighting


def job(
    site: AdminContext, id: str, *, cursor: str | None = None, reveal: bool = False
) -> Plan[Entry | None]:
    """The whole of a job, or None if it is nowhere. An entry's `cursor` saves the search; `reveal` masks nothing."""
    if (found := (yield from locate(site, id, cursor))) is None:
        return None
    return (yield from describe(site, [found[1]], brief=False, reveal=reveal))[0]


def cancel(site: AdminContext, id: str) -> Plan[Cancellation]:
    """As `handle.cancel()`."""
    return results.cancel_anywhere(site.store, checked_id(id))


def locate(site: AdminContext, id: str, cursor: str | None) -> Plan[tuple[Keys, FoundJob] | None]:
    """The job's shard and the job. In a queue, its mark is the number of jobs in front of it."""
    checked_id(id)
    found: list[tuple[Keys, FoundJob]] = []

    def note(walk: Scan, matches: list[Match]) -> None:
        found.append((walk.keys, sighting(walk, matches[0][0])))

    for state in STATES if cursor else ():
        query = Query(site, state, {"ids": [id], "cursor": cursor})
        for walk in (yield from query.walks()):
            if cursor and cursor.endswith(f"~{walk.location.key}") and not walk.done:
                yield from walk.read()
                if matches := (yield from query.matches(walk)):
                    note(walk, matches)
                    return found[0]
    # The quick search is for an id that a payload spells as it is.
    if not id.startswith(DIGEST) and re.fullmatch(r"[\w-]+", id, re.ASCII):
        return next(filter(None, (yield from each_shard(site.store, _find, id))), None)
    for state in STATES:
        if not found:
            yield from Query(site, state, {"ids": [id]}).sweep(note, None)
    return found[0] if found else None


def _find(keys: Keys, id: str) -> Plan[tuple[Keys, FoundJob] | None]:
    # A job that is on the move can slip past one search, so the short-lived states get a second.
    found = yield from find(keys, id, (*STATES, "queued", "running"))
    if found is None:
        return None
    mark = found.position
    if found.location.kind == "list":
        mark = max((yield from sizes(keys, [found.location]))[0] - 1 - int(mark), 0)
    return keys, FoundJob(found.location, found.raw, mark)


def checked_id(id: object) -> str:
    if not isinstance(id, str) or not id:
        raise ArgumentError(f"A job's id is the text in handle.id, not {id!r}.")
    return id
