"""Delivers the jobs in a database's outbox rows to Redis, once however often it is tried.

The call that stores a row's jobs sets a marker, and a later call that finds the marker does
nothing. The marker must outlive the row, so it is set for a month, and shortened to minutes only
once the row is known to be deleted.

A row that is too large for one call is stored in parts. Until the last part, its marker counts the
jobs that have been stored.
"""

import random
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

from ..core.errors import Unavailable
from ..core.payload import Route
from .enqueue import CHUNK_JOBS, Entry, Pusher, chunks, pinned, script_arguments
from .keys import Keys
from .plans import Plan
from .rejections import Rejection
from .scripts import Script
from .store import Store

# A row that was read longer ago than this must be read again, as it may have been delivered since.
FRESH_FOR = 60.0

_MARKER_GRACE = 300  # Seconds for which a marker outlives its row.
_MIN_SHARE = 1 / 1024
_OUTBOX = Script("outbox", adds_jobs=True)


class Row(msgspec.Struct, frozen=True):
    """The contents of an outbox row."""

    written: float
    # The shard for entries that could go to any. Each try must find the previous try's marker.
    shard: int
    entries: list[Entry]


class Delivery(NamedTuple):
    """The outcome of delivering a row."""

    rejection: Rejection | None  # Meaningful only for a row with a single entry.
    shards: list[Keys]  # The shards that have a marker for the row.


def pack(store: Store, entries: list[Entry]) -> bytes:
    """Encode entries as the body of a row."""
    shard = random.randrange(len(store.topology.known_shards))
    return msgspec.msgpack.encode(Row(time.time(), shard, entries))


unpack = msgspec.msgpack.Decoder(Row).decode


def deliver(store: Store, id: str, row: Row) -> Plan[Delivery]:
    """Store a row's jobs, unless they have been stored already."""
    parts = yield from _by_shard(store, row)
    rejection = None
    for keys, entries in parts.items():
        rejection = yield from _deliver_to(keys, store.pusher, id, entries)
    return Delivery(rejection, list(parts))


def recall(store: Store, id: str) -> Plan[Delivery | None]:
    """Return the outcome for a row with a single entry, or None if it has no marker."""
    for keys in (yield from store.shards()):
        marker = yield from _OUTBOX.call(keys, "recall", id)
        if marker is not None:
            return Delivery(_rejection_in(marker), [keys])
    return None


def forget(deleted: Mapping[str, Iterable[Keys]]) -> Plan[None]:
    """Shorten the markers of deleted rows. They now only have to outlast a recent reader."""
    by_shard = defaultdict(list)
    for id, shards in deleted.items():
        for keys in shards:
            by_shard[keys].append(id)
    for keys, ids in by_shard.items():
        for first in range(0, len(ids), CHUNK_JOBS):
            yield from _OUTBOX.call(keys, "forget", _MARKER_GRACE, *ids[first : first + CHUNK_JOBS])


def _deliver_to(
    keys: Keys, pusher: Pusher, id: str, entries: list[Entry]
) -> Plan[Rejection | None]:
    stored = 0
    while True:
        part = next(chunks(entries[stored : stored + CHUNK_JOBS], pusher.outbox_share))
        step = "deliver" if stored + len(part) == len(entries) else "part"
        try:
            reply = yield from _OUTBOX.call(
                keys, step, id, stored, *script_arguments(part), durable=True
            )
        except Unavailable:
            # The row will be tried again, and its size may have been the cause.
            pusher.outbox_share = max(pusher.outbox_share / 2, _MIN_SHARE)
            raise
        pusher.outbox_share = min(pusher.outbox_share * 1.1, 1.0)
        if not isinstance(reply, int):
            return _rejection_in(reply)
        stored = reply


def _rejection_in(marker: bytes) -> Rejection | None:
    return Rejection.from_text(marker.decode(errors="replace")) if marker else None


def _by_shard(store: Store, row: Row) -> Plan[dict[Keys, list[Entry]]]:
    shards = store.topology.known_shards
    if store.topology.is_cluster and row.shard >= len(shards):
        shards = yield from store.shards()
        if row.shard >= len(shards):
            raise Unavailable("The number of shards could not be read from the first one.")
    default_shard, age = shards[row.shard % len(shards)], time.time() - row.written
    destinations = {
        route: (pinned(store.topology, route) or default_shard, _subtract_age(route, age))
        for route in dict(row.entries)
    }
    parts = defaultdict(list)
    for route, raw in row.entries:
        keys, adjusted_route = destinations[route]
        parts[keys].append((adjusted_route, raw))
    return parts


def _subtract_age(route_json: bytes, age: float) -> bytes:
    """Shorten a route's delay and expiry by its row's age, since they count from the enqueue.

    A row that is delivered within a second is left as it is.
    """
    if age < 1 or route_json.startswith(b'{"feature"'):
        return route_json
    route = msgspec.json.decode(route_json, type=Route)
    delay, expires_in = route.delay, route.expires_in
    if delay:
        delay = max(delay - age, 0.001)  # A debounced job has to pass through `schedule`.
    if expires_in:
        expires_in -= age
    return msgspec.json.encode(msgspec.structs.replace(route, delay=delay, expires_in=expires_in))
