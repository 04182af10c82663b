"""Reading and saving what features/state.lua keeps."""

from typing import Any

import msgspec

from .keys import Keys
from .plans import Plan, Script, pairs, send

_SAVE = Script("save")


def load(keys: Keys, jid: str) -> Plan[dict[str, bytes]]:
    """A long job's cursors and steps."""
    return pairs((yield from send(keys, "HGETALL", keys("state", jid))))


def save(keys: Keys, worker: str, claim: int, notes: dict[str, Any]) -> Plan[str]:
    """Store notes about a running job. Gives "saved", "cancelled" or "fenced"."""
    reply: bytes = yield from _SAVE.call(keys, worker, claim, msgspec.json.encode(notes), durable=True)
    return reply.decode()
