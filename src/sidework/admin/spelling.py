"""Distinguishes a misspelt queue or job name from a correct one that has no jobs at the moment."""

import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches

from ..core.errors import suggest
from ..storage import stats
from ..storage.pipeline import each_shard
from ..storage.plans import Plan
from .context import AdminContext

_DIGITS = re.compile(r"\d+")


def hint_for(name: str, known: Collection[str]) -> str:
    """Return a hint for an unknown name: the closest known name, or else a list of up to 20."""
    return suggest(name, get_close_matches(name, known, n=1) or sorted(known)[:20])


def near_match(name: str, known: Collection[str]) -> str | None:
    """Return the known name that `name` is probably a misspelling of, or None.

    Names that differ only in their digits, such as "mail-1" and "mail-2", do not count.
    """
    if name in known:
        return None
    stem = _DIGITS.sub("", name)
    others = {each.casefold(): each for each in known if _DIGITS.sub("", each) != stem}
    close = get_close_matches(name.strip().casefold(), others, n=1, cutoff=0.75)
    return others[close[0]] if close else None


def suggest_queue(context: AdminContext, queue: str, seen: Iterable[str] = ()) -> Plan[str | None]:
    """Return a near match among the queues that Redis lists, workers serve or a scan has `seen`."""
    by_shard = yield from each_shard(context.store, stats.queue_names)
    known = set(seen).union(*by_shard)
    if queue not in known:
        known |= yield from context.served_queues()
    return near_match(queue, known)


def suggest_job(context: AdminContext, name: str, seen: Iterable[str]) -> Plan[str | None]:
    """Return a near match among the app's jobs and the names that a scan has `seen`."""
    is_defined = bool((yield from context.parameters([name])))
    if is_defined:
        return None
    return near_match(name, {*seen, *(context.definitions or ())})
