"""Orders to features/batch.lua, and reading what it keeps."""

from collections.abc import Iterable
from typing import Any

import msgspec

from .keys import Keys
from .places import Where, places
from .plans import Plan, Script, pairs, send

_DISMISS = Script("dismiss")
# Running members come last, as the one that cancels may be among them. Queued ones are dropped when claimed.
_LINGERING: tuple[Where, ...] = ("waiting", "retry", "scheduled", "running")
_COUNTS = ("total", "pending", "dead", "dropped", "open", "stage", "stages")
_FIELDS = ("state", "description", "parent", "created", "ended", *_COUNTS)


def order(order: str, id: str, **details: Any) -> bytes:
    """The route of a parcel that is such an order. Orders travel with jobs, so they keep their order."""
    given = {name: value for name, value in details.items() if value is not None}
    return msgspec.json.encode({"feature": "batch", "order": order, "id": id, **given})


def read(keys: Keys, id: str) -> Plan[dict[str, Any] | None]:
    values: Iterable[bytes | None] = yield from send(keys, "HMGET", keys("batch", id), *_FIELDS)
    record = {name: value.decode(errors="replace") for name, value in zip(_FIELDS, values, strict=True) if value}
    return record | {name: int(record.get(name, 0)) for name in _COUNTS} if "state" in record else None


def dismiss(keys: Keys, id: str) -> Plan[None]:
    """Cancel the members of a cancelled batch. It takes time in proportion to all the jobs in their places."""
    for where in _LINGERING:
        if (record := (yield from read(keys, id))) is None or not record["pending"]:
            return
        for place in (yield from places(keys, where)):
            cursor = 0
            while cursor := int((yield from _DISMISS.call(keys, place.kind, place.key, cursor))):
                pass


def results(keys: Keys, id: str, stage: int) -> Plan[dict[str, bytes]]:
    """What the jobs of a stage returned, by their index."""
    return pairs((yield from send(keys, "HGETALL", keys("batch", f"{id}:results:{stage}"))))
