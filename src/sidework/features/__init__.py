"""The optional features of jobs, and the list through which the core calls them.

A feature has one name in three places: `features/X`, `storage/features/X.py` and
`storage/lua/features/X.lua`. To add one, write those files and add it to `ALL`. No feature
imports another. `sidework/feature.py` describes the methods.
"""

from collections.abc import Iterable

from ..core.options import OptionParser
from ..core.states import ListedState
from ..feature import Feature, StoredJob
from ..storage.keys import Keys
from ..storage.locations import FEATURE_LOCATIONS, Location
from ..storage.plans import Plan
from ..storage.store import Store
from . import batches, limits, orphans, periodic, results, resumable, unique

# Where two features disagree about a route or an explanation, the later one wins.
ALL: list[Feature] = [
    results.Results(),
    unique.Uniqueness(),
    limits.Limits(),
    batches.BatchesAndChains(),
    resumable.Resumable(),
    periodic.PeriodicCalls(),
    orphans.Orphans(),
]


def option_parser() -> OptionParser:
    """Return a parser for the core's options and those of every feature."""
    return OptionParser(option for feature in ALL for option in feature.options)


def explain(job: StoredJob) -> Plan[str | None]:
    """Return a sentence on the feature that keeps this job from running, if there is one."""
    return _first_answer(feature.explain(job) for feature in reversed(ALL))


def explain_missing(store: Store, id: str) -> Plan[str | None]:
    """Return a sentence on an id that no stored job has, if a feature knows it."""
    return _first_answer(feature.explain_missing(store, id) for feature in reversed(ALL))


def _first_answer(plans: Iterable[Plan[str | None] | None]) -> Plan[str | None]:
    for plan in plans:
        if plan is not None and (sentence := (yield from plan)):
            return sentence
    return None


def _locations(keys: Keys, state: ListedState) -> list[Location]:
    return [location for feature in ALL for location in feature.locations(keys, state)]


FEATURE_LOCATIONS.append(_locations)
