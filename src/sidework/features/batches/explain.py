"""What `admin.why` says about batches, chains and their members."""

from ...core.humanize import counted
from ...storage.features import batches
from ...storage.keys import Keys
from ...storage.plans import Plan
from .status import status_of


def explain_member(keys: Keys, batch_id: str) -> Plan[str | None]:
    """Return why an unclaimed member of this batch will not run, if the batch is the reason."""
    status = yield from status_of(keys, batch_id)
    if status.state != "cancelled":
        return None
    return f"Its batch {batch_id} is cancelled, so the worker that takes it will drop it."


def explain_batch(keys: Keys, id: str) -> Plan[str | None]:
    """Return why a batch's callbacks or a chain's next stage have not run.

    Returns None if no batch has this id.
    """
    if ":" in id:  # It could name one of a batch's other keys.
        return None
    status = yield from status_of(keys, id)
    if status.state == "unknown":
        return None

    subject = "It is a batch"
    if status.stages:
        subject = f"It is a chain at stage {status.stage} of {status.stages}"
    if status.state == "open":
        return f"{subject}, and its with block has not ended."
    if status.state == "running" and not status.pending:
        return f"{subject}, and is waiting for a worker to check the outbox for more members."
    if status.state == "running":
        members = counted(status.total, "member")
        return f"{subject}, and is waiting for {status.pending:,} of its {members}."
    if status.state == "stalled":
        dead_ids = yield from batches.dead_members(keys, id)
        which = ", ".join(dead_ids) or "in a nested batch"
        members = counted(status.dead, "dead member")
        return (
            f"{subject}, and is stalled by {members} ({which}). Retry the dead jobs to resume it."
        )
    return f"{subject} that has ended: {status.state}."
