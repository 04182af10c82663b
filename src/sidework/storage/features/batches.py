"""Orders to features/batch.lua, and reading what it keeps."""

import time
from collections.abc import Iterable
from typing import Any

import msgspec

from ...core.payload import parse
from ..enqueue import Entry
from ..keys import Keys
from ..locations import Where, places
from ..plans import Plan, pairs, send
from ..scripts import Script

_BATCH, _DISMISS = Script("batch"), Script("dismiss")
# Running members come last, as the one that cancels may be among them. Queued ones are dropped when claimed.
_LINGERING: tuple[Where, ...] = ("waiting", "retry", "scheduled", "running")
_SWEPT_FOR = 86400
_BLOCK = 100  # features/chain.lua adds up the bytes of so many results.
_MOST_BYTES = 1 << 21
_COUNTS = ("total", "pending", "dead", "dropped", "open", "held", "stage", "stages")
_FIELDS = ("state", "description", "parent", "created", *_COUNTS)


def order(order: str, id: str, **details: Any) -> bytes:
    """The route of a parcel that is such an order. Orders travel with jobs, so they keep their order."""
    given = {name: value for name, value in details.items() if value is not None}
    return msgspec.json.encode({"feature": "batch", "order": order, "id": id, **given})


def give(keys: Keys, route: bytes) -> Plan[str | None]:
    """Give an order that adds no job, even to a full server. Returns why, if it is refused."""
    why: bytes | None = yield from _BATCH.call(keys, route, durable=True)
    return why.decode() if why else None


def read(keys: Keys, id: str) -> Plan[dict[str, Any] | None]:
    values: Iterable[bytes | None] = yield from send(keys, "HMGET", keys("batch", id), *_FIELDS)
    record = {
        name: value.decode(errors="replace")
        for name, value in zip(_FIELDS, values, strict=True)
        if value
    }
    return (
        record | {name: int(record.get(name, 0)) for name in _COUNTS} if "state" in record else None
    )


def joined_by(entries: Iterable[Entry]) -> tuple[set[str], set[str]]:
    """The batches to which these entries add members, and those that they open."""
    joined, opened = set(), set()
    for route, raw in entries:
        if route.startswith(b'{"feature"'):
            if (given := msgspec.json.decode(route))["order"] == "open":
                opened.add(given["id"])
                joined.add(given.get("parent"))
        elif b'"batch"' in raw:
            joined.add((parse(raw).ties or {}).get("batch"))
    return joined - {None}, opened


def stale_holds(keys: Keys, outbox: str) -> Plan[dict[str, list[str]]]:
    """By batch: that outbox's holds whose transactions are over, since no member or producer is left to be in one."""
    swept = keys("swept", outbox)  # With no time to live, for which a full server might evict it.
    yield from send(keys, "ZADD", keys("expiries"), time.time() + _SWEPT_FOR, swept)
    yield from send(keys, "SET", swept, 1)
    found = {}
    for id in map(bytes.decode, (yield from send(keys, "SRANDMEMBER", keys("unswept"), 1000))):
        holds = []
        for hold, other in (yield from _holds(keys, id)).items():
            if (yield from _answers_for(keys, outbox, other.decode())):
                holds.append(hold.removeprefix("hold "))
        record = yield from read(keys, id)
        if record is None or (holds and not record["open"] and not record["pending"]):
            found[id] = holds
    return found


def _holds(keys: Keys, id: str) -> Plan[dict[str, bytes]]:
    found: dict[str, bytes] = {}
    cursor, words = None, ("MATCH", "hold *", "COUNT", 1000)
    while cursor != b"0":
        cursor, page = yield from send(keys, "HSCAN", keys("batch", id), cursor or 0, *words)
        found |= pairs(page)
    return found


def _answers_for(keys: Keys, outbox: str, other: str) -> Plan[bool]:
    """A name is "table@address". If nobody sweeps a table at some address, its producer knows our database by that."""
    if other == outbox or other.rpartition("@")[0] != outbox.rpartition("@")[0]:
        return other == outbox
    return not (yield from send(keys, "EXISTS", keys("swept", other)))


def dismiss(keys: Keys, id: str) -> Plan[None]:
    """Cancel the members of a cancelled batch. It takes time in proportion to all the jobs in their places."""
    for where in _LINGERING:
        if (record := (yield from read(keys, id))) is None or not record["pending"]:
            return
        for place in (yield from places(keys, where)):
            cursor = 0
            while cursor := int((yield from _DISMISS.call(keys, place.kind, place.key, cursor))):
                pass


def results(keys: Keys, id: str, stage: int, count: int) -> Plan[dict[str, bytes]]:
    """What the `count` jobs of a stage returned, by their index. Each call reads a bounded part."""
    key = keys("batch", f"{id}:results:{stage}")
    found: dict[str, bytes] = {}
    for first in range(0, count, _BLOCK):
        block = range(first, min(first + _BLOCK, count))
        size = len(block) > 1 and (yield from send(keys, "HGET", key, f"bytes {first // _BLOCK}"))
        for part in [block] if int(size or 0) <= _MOST_BYTES else ([index] for index in block):
            names = [name for index in part for name in (str(index), f"{index} zones")]
            values = yield from send(keys, "HMGET", key, *names)
            found |= {
                name: value for name, value in zip(names, values, strict=True) if value is not None
            }
    return found
