"""Sends commands to lua/features/batches.lua, and reads the batches and chains that it stores."""

import time
from collections.abc import Iterable
from typing import Any

import msgspec

from ...core.payload import parse
from ...core.states import ListedState
from ..enqueue import Entry
from ..keys import Keys
from ..locations import locations
from ..pipeline import reads
from ..plans import Plan, pairs, send, texts
from ..rejections import Rejection
from ..scripts import Script

_BATCH = Script("batch_command")
_CANCEL_BATCH = Script("cancel_batch")

# Running members come last, because the caller may be one of them. Queued members need no search:
# they are dropped when a worker claims them.
_CANCEL_ORDER: tuple[ListedState, ...] = ("waiting", "retry", "scheduled", "running")

_COUNTS = ("total", "pending", "dead", "dropped", "open", "held", "stage", "stages")
_FIELDS = ("state", "description", "parent", "created", *_COUNTS)
_PAGE = 1000
_SWEPT_MARKER_TTL = 86400
_RESULTS_PER_BLOCK = 100  # batches/chain.lua records the size of each block of results.
_MAX_BLOCK_BYTES = 1 << 21


def command_route(command: str, id: str, **details: Any) -> bytes:
    """Encode a batch command as a route, so that it travels in order with the jobs."""
    given = {name: value for name, value in details.items() if value is not None}
    return msgspec.json.encode({"feature": "batch", "order": command, "id": id, **given})


def send_command(keys: Keys, route: bytes) -> Plan[Rejection | None]:
    """Send a command that adds no job. Redis accepts it even when it is full."""
    reply = yield from _BATCH.call(keys, route, durable=True)
    return Rejection.from_reply(*reply) if reply else None


def read(keys: Keys, id: str) -> Plan[dict[str, Any] | None]:
    """Return a batch's fields, or None if it does not exist."""
    values = yield from send(keys, "HMGET", keys("batch", id), *_FIELDS)
    record = {
        name: value.decode(errors="replace")
        for name, value in zip(_FIELDS, values, strict=True)
        if value
    }
    if "state" not in record:
        return None
    return record | {name: int(record.get(name, 0)) for name in _COUNTS}


def unfinished(keys: Keys, offset: int, limit: int) -> Plan[tuple[list[str], int]]:
    """Return a page of the unfinished batches' ids, newest first, and their total number."""
    key = keys("batches")
    ids: list[str] = []
    while True:
        first, count = offset + len(ids), min(limit - len(ids), _PAGE)
        commands = [("ZREVRANGE", key, first, first + count - 1), ("ZCARD", key)]
        reply, total = yield from reads(keys, commands)
        page = texts(reply)
        ids += page
        if len(ids) >= limit or len(page) < count:
            return ids, total or 0


def dead_members(keys: Keys, id: str) -> Plan[list[str]]:
    """Return the ids of a few of a batch's dead members."""
    (jids,) = yield from reads(keys, [("SRANDMEMBER", keys("batch", f"{id}:dead"), 3)])
    return sorted(texts(jids))


def cancel_members(keys: Keys, id: str) -> Plan[None]:
    """Cancel the members of a cancelled batch.

    This takes time in proportion to all jobs in the states that it searches.
    """
    for state in _CANCEL_ORDER:
        record = yield from read(keys, id)
        if record is None or not record["pending"]:
            return
        for location in (yield from locations(keys, state)):
            cursor = None
            while cursor != 0:
                reply = yield from _CANCEL_BATCH.call(
                    keys, location.kind, location.key, cursor or 0
                )
                cursor = int(reply)


def results(keys: Keys, id: str, stage: int, count: int) -> Plan[dict[str, bytes]]:
    """Return the results of a stage's `count` jobs by index, read in calls of bounded size."""
    key = keys("batch", f"{id}:results:{stage}")
    found: dict[str, bytes] = {}
    for first in range(0, count, _RESULTS_PER_BLOCK):
        block = range(first, min(first + _RESULTS_PER_BLOCK, count))
        parts: list[Iterable[int]] = [block]
        if len(block) > 1:
            size = yield from send(keys, "HGET", key, f"bytes {first // _RESULTS_PER_BLOCK}")
            if int(size or 0) > _MAX_BLOCK_BYTES:
                parts = [[index] for index in block]
        for part in parts:
            names = [name for index in part for name in (str(index), f"{index} zones")]
            values = yield from send(keys, "HMGET", key, *names)
            for name, value in zip(names, values, strict=True):
                if value is not None:
                    found[name] = value
    return found


def joined_by(entries: Iterable[Entry]) -> tuple[set[str], set[str]]:
    """Return the batches to which these entries add members, and the batches that they open."""
    joined, opened = set(), set()
    for route, raw in entries:
        if route.startswith(b'{"feature"'):
            command = msgspec.json.decode(route)
            if command["order"] == "open":
                opened.add(command["id"])
                joined.add(command.get("parent"))
        elif b'"batch"' in raw:
            joined.add((parse(raw).ties or {}).get("batch"))
    return joined - {None}, opened


def stale_holds(keys: Keys, outbox: str) -> Plan[dict[str, list[str]]]:
    """Return, by batch, the holds of an outbox whose transactions have ended.

    A transaction that adds members places a hold, which keeps the batch from finishing. It must
    have ended once the batch has no pending member and no producer that has it open.
    """
    # The marker has no TTL, because a full server might evict a key that has one.
    marker = keys("swept", outbox)
    yield from send(keys, "ZADD", keys("expiries"), time.time() + _SWEPT_MARKER_TTL, marker)
    yield from send(keys, "SET", marker, 1)
    found = {}
    for id in texts((yield from send(keys, "SRANDMEMBER", keys("unswept"), _PAGE))):
        holds = []
        for hold, holder in (yield from _holds(keys, id)).items():
            if (yield from _is_same_outbox(keys, outbox, holder.decode())):
                holds.append(hold.removeprefix("hold "))
        record = yield from read(keys, id)
        if record is None or (holds and not record["open"] and not record["pending"]):
            found[id] = holds
    return found


def _holds(keys: Keys, id: str) -> Plan[dict[str, bytes]]:
    """Return a batch's holds, each with the name of the outbox that placed it."""
    found: dict[str, bytes] = {}
    cursor, options = None, ("MATCH", "hold *", "COUNT", _PAGE)
    while cursor != b"0":
        cursor, page = yield from send(keys, "HSCAN", keys("batch", id), cursor or 0, *options)
        found |= pairs(page)
    return found


def _is_same_outbox(keys: Keys, outbox: str, other: str) -> Plan[bool]:
    """Return whether two names, each "table@address", stand for the same outbox.

    If no worker sweeps the same table at the other address, that is taken to be the address by
    which a producer knows this database.
    """
    if other == outbox:
        return True
    if other.rpartition("@")[0] != outbox.rpartition("@")[0]:
        return False
    return not (yield from send(keys, "EXISTS", keys("swept", other)))
