"""Enqueues the jobs of periodic calls, and reads their schedules."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import msgspec

from .. import collections
from ..keys import Keys
from ..pipeline import reads
from ..plans import Plan
from ..scripts import Script

# The limits for one call of `fire`. The last tick may take it past the limit on bytes.
MOST_TICKS = 200
MOST_BYTES = 1 << 19

_PERIODIC = Script("periodic")


class Tick(NamedTuple):
    """The latest tick of a schedule, with the fields in the order that periodic.lua takes."""

    schedule: str
    description: bytes
    at: bytes
    route: bytes
    raw: bytes


class Schedule(msgspec.Struct, frozen=True):
    """A periodic call as Redis stores it."""

    id: str
    description: bytes
    seen: float  # When a worker last had it.
    last: float | None  # Its last tick.


def fire(keys: Keys, schedule_set: str, ticks: Iterable[Tick]) -> Plan[bool]:
    """Enqueue the job of each tick that has not had one. Returns False if one is not yet due."""
    reply: int = yield from _PERIODIC.call(keys, schedule_set, *chain.from_iterable(ticks))
    return reply >= 0


def schedules(keys: Keys) -> Plan[list[Schedule]]:
    """Return the schedules that workers have registered on a shard."""
    seen = yield from collections.scores(keys, keys("schedules"))
    schedule_sets = yield from collections.scores(keys, keys("schedule_sets"))
    for digest, heartbeat in schedule_sets.items():
        members = yield from collections.members(keys, keys("schedule_set", digest))
        for id in seen.keys() & members:
            seen[id] = max(seen[id], heartbeat)
    # A description contains a payload. With a command for each, `reads` can bound a reply's size.
    commands = [("HMGET", keys("periodic"), id, id.partition(" ")[0]) for id in seen]
    found = []
    for id, reply in zip(seen, (yield from reads(keys, commands)), strict=True):
        description, last = reply or (None, None)
        with suppress(ValueError):
            if description:
                found.append(Schedule(id, description, seen[id], float(last) if last else None))
    return found
