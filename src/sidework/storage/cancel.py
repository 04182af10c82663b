"""Cancels a job, in whatever state it is."""

from typing import Literal

from ..core.errors import Unavailable
from ..core.states import ENDED, GONE, ListedState
from . import collections
from .features import results
from .keys import Keys
from .locations import find
from .plans import Plan, send
from .scripts import Script
from .store import Store

Cancellation = Literal["cancelled", "stopping", "finished", "unknown"]

_CANCEL = Script("cancel")
_CANCEL_ITERATION = Script("cancel_iteration")
_FIND_IN_RUBY = Script("find_in_ruby")

# No worker can claim the job during the search, so it can only move to a state later in this list.
# Queues are also searched early, because they are usually short.
_SEARCH_ORDER: tuple[ListedState, ...] = (
    "running",
    "queued",
    "waiting",
    "retry",
    "scheduled",
    "queued",
)


def cancel_on_any_shard(store: Store, jid: str) -> Plan[Cancellation]:
    """Cancel a job wherever it is, and return what happened, as `Handle.cancel` does."""
    is_unavailable = store.topology.is_unavailable
    shards = yield from store.shards()
    failure = None
    # A job can only move to the first shard, so ask that one last of those that are available.
    first_shard_last = shards[::-1]
    for keys in sorted(first_shard_last, key=is_unavailable):
        if failure and is_unavailable(keys):
            continue  # Wait for no more than one shard that does not answer.
        try:
            outcome = yield from _cancel_unless_ended(keys, jid)
        except Unavailable as error:
            if not error.is_unreachable:
                raise
            failure = error
            continue
        if outcome != "unknown":
            return outcome
    if failure:
        raise failure
    return "unknown"


def _cancel_unless_ended(keys: Keys, jid: str) -> Plan[Cancellation]:
    if (yield from results.state(keys, jid)) in GONE:
        return "finished"
    if outcome := (yield from cancel(keys, jid)):
        return outcome
    return "finished" if (yield from results.state(keys, jid)) in ENDED else "unknown"


def cancel(keys: Keys, jid: str) -> Plan[Literal["cancelled", "stopping"] | None]:
    """Cancel a job on one shard. Returns None if the job is not there, or is dead."""
    outcome = yield from _CANCEL.once(keys, jid, "begin")
    while outcome is None and (found := (yield from find(keys, jid, _SEARCH_ORDER))):
        outcome = yield from _CANCEL.once(
            keys, jid, found.location.kind, found.location.key, found.raw, found.position
        )
    if outcome is None:
        outcome = yield from _CANCEL.once(keys, jid, "end")
    if outcome is None:
        return "stopping" if (yield from _cancel_in_ruby(keys, jid)) else None
    return "stopping" if outcome == b"stopping" else "cancelled"


def _cancel_in_ruby(keys: Keys, jid: str) -> Plan[bool]:
    """Tell the job to stop if Sidekiq may be running it. Returns whether it seems to be."""
    if not keys.visible_to_sidekiq:
        return False
    runs, version = yield from send(keys, "HMGET", keys("checkpoint", jid), "ex", "version")
    started_in_ruby = runs is not None and version is None
    processes = yield from collections.members(keys, keys("processes"))
    workers = yield from collections.scored_members(keys, keys("workers"))
    ruby_processes = set(processes) - set(workers)
    if not (started_in_ruby or ruby_processes) or (yield from find(keys, jid, ("dead",))):
        return False
    # Sidekiq reports its work only every few seconds, so a job that it does not list is told too.
    yield from _CANCEL_ITERATION.call(keys, jid)
    if started_in_ruby:
        return True
    for process in ruby_processes:
        work, cursor = keys("process", f"{process}:work"), None
        while cursor != b"0":
            cursor, found = yield from _FIND_IN_RUBY.call(keys, jid, work, cursor or 0)
            if found:
                return True
    return False
