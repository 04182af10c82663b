"""Cancelling a job, wherever it is."""

from typing import Literal

from .keys import Keys
from .places import Where, find
from .plans import Plan, Script

_CANCEL = Script("cancel")
# Nothing can claim the job meanwhile, so it can only move from left to right. Queues are usually short.
_ORDER: tuple[Where, ...] = ("running", "queued", "waiting", "retry", "scheduled", "queued")


def cancel(keys: Keys, jid: str) -> Plan[Literal["cancelled", "stopping"] | None]:
    """Gives None if the job is nowhere, or dead."""
    outcome = yield from _CANCEL.once(keys, jid, "begin")
    while outcome is None and (found := (yield from find(keys, jid, _ORDER))):
        outcome = yield from _CANCEL.once(keys, jid, found.place.kind, found.place.key, found.raw, found.mark)
    outcome = outcome or (yield from _CANCEL.once(keys, jid, "end"))
    return None if outcome is None else "stopping" if outcome == b"stopping" else "cancelled"
