"""What `why` says about locks, limits and batches."""

from typing import Any

from ..core.humanize import counted, span
from ..features.batches.status import status_of
from ..storage import coordination
from ..storage.keys import Keys
from ..storage.plans import Plan
from .context import AdminContext
from .limits import shown_keys


def lock(keys: Keys, jid: str, tie: Any) -> Plan[str | None]:
    """For a dead job."""
    holder = (
        (yield from coordination.lock_holder(keys, str(tie.get("key"))))
        if isinstance(tie, dict)
        else None
    )
    if holder in (None, jid):
        return None
    return f"It is dead, and cannot be retried while the job {holder} holds its unique key."


def limit(site: AdminContext, keys: Keys, jid: str, tie: Any, now: float) -> Plan[str]:
    """For a waiting job."""
    ids = list(map(str, tie.get("of", ()))) if isinstance(tie, dict) else []
    if (found := (yield from coordination.blocking_limit(keys, jid, ids))) is None:
        return "It is over a limit, and waits for room."
    id, ahead, holders = found
    name, key = (yield from shown_keys(site, [id]))[id]
    parts = [f"It waits for the limit {name!r}" + (f" with the key {key!r}" if key else "")]
    if size := (yield from coordination.limit_sizes(keys, now)).get(name):
        parts.append(
            f"which allows {size[0]:,} " + (f"in {span(size[1])}" if size[1] else "at once")
        )
    if holders:
        parts.append(f"and is held by {', '.join(holders)}")
    return " ".join([", ".join(parts[:2]), *parts[2:]]) + (
        f"; it is behind {counted(ahead, 'other')}." if ahead else "."
    )


def membership(keys: Keys, tie: Any) -> Plan[str | None]:
    """For a job that no worker has claimed."""
    if isinstance(tie, str) and (yield from status_of(keys, tie)).state == "cancelled":
        return f"Its batch {tie} is cancelled, so the worker that takes it will drop it."
    return None


def batch(keys: Keys, id: str) -> Plan[str | None]:
    """Why a batch's callbacks or a chain's next stage have not run. None if the id is no batch's."""
    if ":" in id or (status := (yield from status_of(keys, id))).state == "unknown":
        return None
    subject = (
        f"It is a chain at stage {status.stage} of {status.stages}"
        if status.stages
        else "It is a batch"
    )
    if status.state == "open":
        return f"{subject} to which its producer is still adding."
    if status.state == "running" and not status.pending:
        return f"{subject}, and waits for a worker to look for more members in the outbox."
    if status.state == "running":
        return f"{subject}, and waits for {counted(status.pending, 'member')} of {status.total:,}."
    if status.state == "stalled":
        named = (
            ", ".join((yield from coordination.dead_members(keys, id))) or "in a batch within it"
        )
        return f"{subject}, held by {counted(status.dead, 'dead member')} ({named}); retry them to go on."
    return f"{subject} that has ended: {status.state}."
