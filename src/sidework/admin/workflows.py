"""Batches and chains, and periodic calls."""

from contextlib import suppress
from datetime import datetime
from itertools import chain

import msgspec

from ..core.errors import ArgumentError
from ..core.ids import new_id
from ..core.options import whole_number
from ..core.payload import UNREADABLE, Fields
from ..enqueue.handle import Handle
from ..enqueue.producer import Producer, settle
from ..features.batches.commands import BatchCommands
from ..features.batches.status import BatchStatus, status_of
from ..storage.features.batches import unfinished
from ..storage.features.periodic import Schedule, schedules
from ..storage.locations import Location
from ..storage.pipeline import each_shard
from ..storage.plans import Plan
from .context import AdminContext, moment
from .entries import Entry, FoundJob, describe
from .spelling import nearest

_RETIRED_AFTER = 60  # Seconds for which no worker has had a schedule.


class Batches(msgspec.Struct, frozen=True):
    """Some of the `total` batches and chains that have not ended."""

    entries: list[BatchStatus]
    total: int


class PeriodicCall(msgspec.Struct, frozen=True):
    """`job` shows what it enqueues. It is `active` while some worker has it, and is forgotten a week later."""

    id: str
    schedule: str
    job: Entry
    last_at: datetime | None
    next_at: datetime | None
    active: bool


class _Description(msgspec.Struct):
    schedule: str
    next: float
    route: str
    payload: str


def batches(site: AdminContext, limit: int = 25, offset: int = 0) -> Plan[Batches]:
    """The batches and chains that have not ended, the newest first."""
    window = whole_number("offset", offset, least=0), whole_number("limit", limit, least=1)
    ids, total = yield from unfinished(site.store.keys, *window)
    found = []
    for id in ids:
        found.append((yield from status_of(site.store.keys, id)))
    return Batches(found, total)


def batch(site: AdminContext, id: str) -> Plan[BatchStatus]:
    """As `batch.status()`."""
    if not isinstance(id, str) or not id:
        raise ArgumentError(f"A batch's id is the text in batch.id, not {id!r}.")
    # With a colon, it would name one of a batch's other keys.
    return BatchStatus(id, "unknown") if ":" in id else (yield from status_of(site.store.keys, id))


def cancel_batch(site: AdminContext, id: str) -> Plan[BatchStatus]:
    """As `batch.cancel()`. Gives its status afterwards."""
    if (yield from batch(site, id)).state == "unknown":
        raise ArgumentError(
            f"There is no batch {id!r}. One that has ended is forgotten after a day."
        )
    yield from BatchCommands(_producer(site), id).cancel()
    return (yield from batch(site, id))


def periodic(site: AdminContext) -> Plan[list[PeriodicCall]]:
    """The periodic calls that workers have, by the name of their job."""
    found, now = (yield from _schedules(site)), (yield from site.now())
    nowhere = Location("scheduled", "hash", "")
    jobs = yield from describe(
        site, [FoundJob(nowhere, about.payload.encode()) for _, about in found]
    )
    calls = []
    for (each, about), job in zip(found, jobs, strict=True):
        active = now - each.seen < _RETIRED_AFTER
        following = moment(about.next) if active else None
        calls.append(
            PeriodicCall(each.id, about.schedule, job, moment(each.last), following, active)
        )
    return sorted(calls, key=lambda call: (call.job.name, call.id))


def run_periodic(site: AdminContext, id: str) -> Plan[Handle[object]]:
    """Enqueue a periodic call now, beside its schedule."""
    known = {each.id: about for each, about in (yield from _schedules(site))}
    if id not in known:
        hint = nearest(str(id), known) if known else "No worker has any."
        raise ArgumentError(f"There is no periodic call {id!r}. {hint}")
    jid, now = new_id(), (yield from site.now())
    raw = Fields(known[id].payload.encode()).rewrite(
        {"jid": jid, "created_at": now, "enqueued_at": now}
    )
    refusal = yield from site.store.pusher.push_one((known[id].route.encode(), raw))
    return settle(Handle(_producer(site), jid), refusal)


def _schedules(site: AdminContext) -> Plan[list[tuple[Schedule, _Description]]]:
    found = []
    for each in chain.from_iterable((yield from each_shard(site.store, schedules))):
        with suppress(*UNREADABLE):
            found.append((each, msgspec.json.decode(each.description, type=_Description)))
    return found


def _producer(site: AdminContext) -> Producer:
    return Producer(site.store, site.definitions or {}, max_payload=0)  # It seals no payload.
