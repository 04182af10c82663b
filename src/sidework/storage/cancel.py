"""Cancelling a job, wherever it is."""

from typing import Literal

from . import collections
from .keys import Keys
from .locations import Where, find
from .plans import Plan, send
from .scripts import Script

_CANCEL = Script("cancel")
_CANCEL_ITERATION = Script("cancel_iteration")
_FIND_IN_RUBY = Script("find_in_ruby")
# Nothing can claim the job meanwhile, so it can only move from left to right. Queues are usually short.
_ORDER: tuple[Where, ...] = ("running", "queued", "waiting", "retry", "scheduled", "queued")


def cancel(keys: Keys, jid: str) -> Plan[Literal["cancelled", "stopping"] | None]:
    """Gives None if the job is nowhere, or dead."""
    outcome = yield from _CANCEL.once(keys, jid, "begin")
    while outcome is None and (found := (yield from find(keys, jid, _ORDER))):
        outcome = yield from _CANCEL.once(
            keys, jid, found.place.kind, found.place.key, found.raw, found.mark
        )
    outcome = outcome or (yield from _CANCEL.once(keys, jid, "end"))
    if outcome is None:
        return "stopping" if (yield from _cancel_in_ruby(keys, jid)) else None
    return "stopping" if outcome == b"stopping" else "cancelled"


def _cancel_in_ruby(keys: Keys, jid: str) -> Plan[bool]:
    """Tell the job to stop if Sidekiq may be running it. Returns whether it seems to be."""
    if not keys.visible_to_sidekiq:
        return False
    runs, version = yield from send(keys, "HMGET", keys("state", jid), "ex", "version")
    has_begun = runs is not None and version is None
    processes = yield from collections.members(keys, keys("processes"))
    theirs = set(processes) - set((yield from collections.scored_members(keys, keys("workers"))))
    if not (has_begun or theirs) or (yield from find(keys, jid, ("dead",))):
        return False
    # Sidekiq reports its work only every few seconds, so a job that it does not list is told too.
    yield from _CANCEL_ITERATION.call(keys, jid)
    for process in () if has_begun else theirs:
        work, cursor = keys("process", f"{process}:work"), None
        while cursor != b"0":
            cursor, found = yield from _FIND_IN_RUBY.call(keys, jid, work, cursor or 0)
            if found:
                return True
    return has_begun
