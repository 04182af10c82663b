"""Loads and saves the cursors and steps of resumable jobs."""

from contextlib import suppress
from typing import Any

import msgspec

from ..keys import Keys
from ..plans import Plan, pairs
from ..scripts import Script

_LOAD = Script("read_checkpoint")
_SAVE = Script("checkpoint")


def load(keys: Keys, jid: str) -> Plan[dict[str, bytes]]:
    """Return a job's stored cursors and steps, read in short calls."""
    stored: dict[str, bytes] = {}
    cursor = None
    while cursor != b"0":
        cursor, entries = yield from _LOAD.call(keys, jid, cursor or 0)
        stored |= pairs(entries)
    return stored


def save(keys: Keys, worker: str, claim: int, updates: dict[str, Any]) -> Plan[str]:
    """Store updates for a running job. Returns "saved", "cancelled" or "fenced"."""
    reply: bytes = yield from _SAVE.call(
        keys, worker, claim, msgspec.json.encode(updates), durable=True
    )
    return reply.decode()


def latest_cursor(stored: dict[str, bytes]) -> bytes:
    """Return the JSON of the cursor that advanced last, from the result of `load`."""
    with suppress(KeyError, IndexError, msgspec.DecodeError):
        positions = msgspec.json.decode(stored["positions"], type=dict[str, list[msgspec.Raw]])
        return bytes(positions[stored["latest"].decode(errors="replace")][0])
    return stored.get("c", b"null")
