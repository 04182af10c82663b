"""Lists and cancels batches and chains."""

import msgspec

from ..core.errors import ArgumentError
from ..core.options import whole_number
from ..features.batches.commands import BatchCommands
from ..features.batches.status import BatchStatus, status_of
from ..storage.features.batches import unfinished
from ..storage.plans import Plan
from .context import AdminContext


class Batches(msgspec.Struct, frozen=True):
    """One page of the batches and chains that have not ended, and their `total` number."""

    entries: list[BatchStatus]
    total: int


def batches(context: AdminContext, limit: int = 25, offset: int = 0) -> Plan[Batches]:
    """Return the batches and chains that have not ended, newest first.

    It skips the first `offset` of them, and returns at most `limit`.
    """
    offset = whole_number("offset", offset, least=0)
    limit = whole_number("limit", limit, least=1)
    ids, total = yield from unfinished(context.store.keys, offset, limit)
    entries = []
    for id in ids:
        entries.append((yield from status_of(context.store.keys, id)))
    return Batches(entries, total)


def batch(context: AdminContext, id: str) -> Plan[BatchStatus]:
    """Return the status of a batch or chain. Its `state` is "unknown" if there is no such batch."""
    if not isinstance(id, str) or not id:
        raise ArgumentError(f"A batch's id is the text in batch.id, not {id!r}.")
    if ":" in id:  # It could name one of a batch's other keys.
        return BatchStatus(id, "unknown")
    return (yield from status_of(context.store.keys, id))


def cancel_batch(context: AdminContext, id: str) -> Plan[BatchStatus]:
    """Cancel a batch or chain, as `batch.cancel()` does, and return its new status.

    Raises `ArgumentError` if there is no such batch.
    """
    status = yield from batch(context, id)
    if status.state == "unknown":
        raise ArgumentError(f"There is no batch {id!r}. A batch is deleted a day after it ends.")
    yield from BatchCommands(context.producer(), id).cancel()
    return (yield from batch(context, id))
