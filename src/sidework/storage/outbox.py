"""Entries that wait in a row of a database, and their delivery, which is harmless any number of times.

The call that stores a row's jobs sets a marker, and a later call that finds it does nothing. So the marker has to
outlive the row: it is set for a month, and cut down to minutes only once the row is known to be deleted.

A row that is too large for one call is stored in parts, and meanwhile its marker counts the jobs.
"""

import random
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping

import msgspec

from ..core.errors import Unavailable
from ..core.payload import Route
from .enqueue import CHUNK_JOBS, Entry, Pusher, chunks, parcels, pinned
from .keys import Keys
from .plans import Plan
from .scripts import Script
from .store import Store

FRESH_FOR = 60.0  # A row that was read longer ago than this must be read again: it may have been delivered since.
_LINGER = 300
_LEAST_SHARE = 1 / 1024
_OUTBOX = Script("outbox", adds_jobs=True)


class Row(msgspec.Struct, frozen=True):
    """What a row holds."""

    written: float
    shard: int  # For the entries that could go to any: each try must find the marker of the one before.
    entries: list[Entry]


def pack(store: Store, entries: list[Entry]) -> bytes:
    return msgspec.msgpack.encode(
        Row(time.time(), random.randrange(len(store.topology.known_shards)), entries)
    )


unpack = msgspec.msgpack.Decoder(Row).decode


def deliver(store: Store, id: str, row: Row, duplicate: str) -> Plan[tuple[str, list[Keys]]]:
    """Gives why the job of a row of one was refused, or "", and the shards that now have a marker."""
    why, parts = "", (yield from _by_shard(store, row))
    for keys, entries in parts.items():
        why = yield from _deliver_to(keys, store.pusher, id, entries, duplicate)
    return why, list(parts)


def _deliver_to(
    keys: Keys, pusher: Pusher, id: str, entries: list[Entry], duplicate: str
) -> Plan[str]:
    stored = 0
    while True:
        part = next(chunks(entries[stored : stored + CHUNK_JOBS], pusher.outbox_share))
        step = "deliver" if stored + len(part) == len(entries) else "part"
        try:
            reply = yield from _OUTBOX.call(
                keys, step, id, stored, duplicate, *parcels(part), durable=True
            )
        except Unavailable:
            # The row will be tried again, and its size may have been the cause.
            pusher.outbox_share = max(pusher.outbox_share / 2, _LEAST_SHARE)
            raise
        pusher.outbox_share = min(pusher.outbox_share * 1.1, 1.0)
        if not isinstance(reply, int):
            return str(reply.decode(errors="replace"))
        stored = reply


def recall(store: Store, id: str) -> Plan[str | None]:
    """What `deliver` gave for a row of one. None if it has not been delivered lately."""
    for keys in (yield from store.shards()):
        if (reply := (yield from _OUTBOX.call(keys, "recall", id))) is not None:
            return str(reply.decode(errors="replace"))
    return None


def forget(deleted: Mapping[str, Iterable[Keys]]) -> Plan[None]:
    """These rows are gone, so their markers need only outlast whoever has just read them."""
    by_shard = defaultdict(list)
    for id, shards in deleted.items():
        for keys in shards:
            by_shard[keys].append(id)
    for keys, ids in by_shard.items():
        for first in range(0, len(ids), CHUNK_JOBS):
            yield from _OUTBOX.call(keys, "forget", _LINGER, *ids[first : first + CHUNK_JOBS])


def _by_shard(store: Store, row: Row) -> Plan[dict[Keys, list[Entry]]]:
    if row.shard >= len(shards := store.topology.known_shards) > 1:
        shards = yield from store.shards()
        if row.shard >= len(shards):
            raise Unavailable("The number of shards could not be read from the first one.")
    home, age = shards[row.shard % len(shards)], time.time() - row.written
    routes = {
        route: (pinned(store.topology, route) or home, _aged(route, age))
        for route in dict(row.entries)
    }
    parts = defaultdict(list)
    for route, raw in row.entries:
        keys, aged = routes[route]
        parts[keys].append((aged, raw))
    return parts


def _aged(route_json: bytes, age: float) -> bytes:
    """A delay and an expiry count from the call. A commit that follows within a second leaves them as they are."""
    if age < 1 or route_json.startswith(b'{"feature"'):
        return route_json
    route = msgspec.json.decode(route_json, type=Route)
    delay = route.delay and max(
        route.delay - age, 0.001
    )  # A debounced job has to pass through `schedule`.
    expires_in = route.expires_in and route.expires_in - age
    return msgspec.json.encode(msgspec.structs.replace(route, delay=delay, expires_in=expires_in))
