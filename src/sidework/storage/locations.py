"""The keys that hold jobs in each state, and how to find a job among them by its id."""

import time
from collections.abc import Callable, Sequence
from typing import Literal

import msgspec

from ..core.ids import due_in
from ..core.states import ListedState
from . import collections
from .keys import Keys
from .plans import Plan
from .scripts import Script

_FIND = Script("find")


class Location(msgspec.Struct, frozen=True):
    """One key that holds jobs. `name` is the queue or worker that it belongs to, if any."""

    state: ListedState
    kind: Literal["list", "zset", "hash"]
    key: str
    name: str = ""


class Found(msgspec.Struct, frozen=True):
    """A payload and its location. `position` is its score, hash field or list index there."""

    location: Location
    raw: bytes
    position: bytes | int


# Each function returns the keys in which features hold jobs that are in the given state. Storage
# cannot import the features, so `sidework.features` adds the function that asks them.
FEATURE_LOCATIONS: list[Callable[[Keys, ListedState], list[Location]]] = []


def locations(keys: Keys, state: ListedState) -> Plan[list[Location]]:
    """Return all keys of a shard that hold jobs in one state."""
    found = yield from _core_locations(keys, state)
    for feature_locations in FEATURE_LOCATIONS:
        found += feature_locations(keys, state)
    return found


def _core_locations(keys: Keys, state: ListedState) -> Plan[list[Location]]:
    match state:
        case "running":
            workers = yield from collections.scored_members(keys, keys("workers"))
            return [Location(state, "hash", keys("worker", name), name) for name in workers]
        case "queued":
            queues = yield from collections.members(keys, keys("queues"))
            return [
                Location(state, "list", keys(kind, queue), queue)
                for kind in ("queue", "wakeup_list", "quarantine")
                for queue in queues
            ]
        case "scheduled":
            return [_schedule(keys)]
        case "retry" | "dead":
            return [Location(state, "zset", keys(state))]
    return []


def _schedule(keys: Keys) -> Location:
    return Location("scheduled", "zset", keys("schedule"))


def find(keys: Keys, jid: str, states: Sequence[ListedState]) -> Plan[Found | None]:
    """Search the given states in order for a job.

    This takes time in proportion to the number of jobs in those states, but each call is short.
    """
    # A scheduled job's id contains the time when it is due, so look near that score first.
    if "scheduled" in states and (due := due_in(jid, time.time())) is not None:
        location = _schedule(keys)
        _, *found = yield from _FIND.call(keys, jid, location.kind, location.key, "around", due)
        if found:
            return Found(location, *found)
    for state in states:
        for location in (yield from locations(keys, state)):
            cursor = None
            while cursor not in (0, b"0"):
                cursor, *found = yield from _FIND.call(
                    keys, jid, location.kind, location.key, cursor or 0
                )
                if found:
                    return Found(location, *found)
    return None
