"""Telling a misspelt queue or job name from one that only has no jobs just now."""

import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches

from ..core.errors import suggest
from ..storage import stats
from ..storage.pipeline import each_shard
from ..storage.plans import Plan
from .context import AdminContext

_DIGITS = re.compile(r"\d+")


def nearest(name: str, known: Collection[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or else twenty of them."""
    return suggest(name, get_close_matches(name, known, n=1) or sorted(known)[:20])


def meant(name: str, known: Collection[str]) -> str | None:
    """The known name that an unknown one is a near miss of. "mail-2" is no misspelling of "mail-1"."""
    if name in known:
        return None
    stem = _DIGITS.sub("", name)
    others = {each.casefold(): each for each in known if _DIGITS.sub("", each) != stem}
    close = get_close_matches(name.strip().casefold(), others, n=1, cutoff=0.75)
    return others[close[0]] if close else None


def meant_queue(site: AdminContext, queue: str, seen: Iterable[str] = ()) -> Plan[str | None]:
    """As `meant`, among the queues that Redis lists, that workers serve, or that were `seen`."""
    known = set(seen).union(*(yield from each_shard(site.store, stats.queue_names)))
    if queue not in known:
        known |= yield from site.served_queues()
    return meant(queue, known)


def meant_job(site: AdminContext, name: str, seen: Iterable[str]) -> Plan[str | None]:
    """As `meant`, among the app's jobs and those that were `seen`."""
    if (yield from site.parameters([name])):
        return None
    return meant(name, {*seen, *(site.definitions or ())})
