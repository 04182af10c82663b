"""The places where a job can be, and finding one there by its id."""

import time
from collections.abc import Sequence
from typing import Literal

import msgspec

from ..core.ids import due_in
from . import collections
from .keys import Keys
from .plans import Plan
from .scripts import Script

_FIND = Script("find")

Where = Literal["running", "queued", "waiting", "scheduled", "retry", "dead"]


class Location(msgspec.Struct, frozen=True):
    """One key that holds jobs. `name` is that of the queue or the worker, if it belongs to one."""

    where: Where
    kind: Literal["list", "zset", "hash"]
    key: str
    name: str = ""


class Found(msgspec.Struct, frozen=True):
    """A payload, and its score, field or index in its place."""

    place: Location
    raw: bytes
    mark: bytes | int


def places(keys: Keys, where: Where) -> Plan[list[Location]]:
    """The keys that hold the jobs in one state."""
    if where == "running":
        workers = yield from collections.scored_members(keys, keys("workers"))
        return [Location(where, "hash", keys("worker", worker), worker) for worker in workers]
    if where == "queued":
        queues = yield from collections.members(keys, keys("queues"))
        kinds = ("queue", "landing", "suspects")
        return [
            Location(where, "list", keys(kind, queue), queue) for kind in kinds for queue in queues
        ]
    if where == "waiting":
        return [Location(where, "hash", keys("waiting"))]
    return [Location(where, "zset", keys("schedule" if where == "scheduled" else where))]


def find(keys: Keys, jid: str, wheres: Sequence[Where]) -> Plan[Found | None]:
    """Look through those states in order. It takes time in proportion to the jobs there, in short calls."""
    if "scheduled" in wheres and (due := due_in(jid, time.time())) is not None:
        (place,) = yield from places(keys, "scheduled")
        _, *found = yield from _FIND.call(keys, jid, place.kind, place.key, "around", due)
        if found:
            return Found(place, *found)
    for where in wheres:
        for place in (yield from places(keys, where)):
            cursor = None
            while cursor not in (0, b"0"):
                cursor, *found = yield from _FIND.call(
                    keys, jid, place.kind, place.key, cursor or 0
                )
                if found:
                    return Found(place, *found)
    return None
