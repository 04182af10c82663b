"""Lists the periodic calls, and enqueues one on demand."""

from contextlib import suppress
from datetime import datetime
from itertools import chain

import msgspec

from ..core.errors import ArgumentError
from ..core.ids import new_id
from ..core.payload import UNREADABLE, Fields
from ..enqueue.handle import Handle, apply_result
from ..storage.features.periodic import Schedule, schedules
from ..storage.locations import Location
from ..storage.pipeline import each_shard
from ..storage.plans import Plan
from .context import AdminContext, moment
from .entries import Entry, FoundJob
from .redaction import describe
from .spelling import hint_for

_INACTIVE_AFTER = 60  # Seconds since a worker last had the call.


class PeriodicCall(msgspec.Struct, frozen=True):
    """A call that workers enqueue on a schedule."""

    id: str
    schedule: str
    job: Entry
    """The job that the call enqueues."""
    last_at: datetime | None
    next_at: datetime | None
    active: bool
    """Whether a running worker has this call. An inactive call is deleted after a week."""


class _Description(msgspec.Struct):
    """A periodic call as workers store it."""

    schedule: str
    next: float
    route: str
    payload: str


def periodic(context: AdminContext) -> Plan[list[PeriodicCall]]:
    """Return the periodic calls that workers have registered, sorted by job name."""
    stored = yield from _schedules(context)
    now = yield from context.now()
    placeholder = Location("scheduled", "hash", "")  # These jobs have not been enqueued yet.
    found = [FoundJob(placeholder, description.payload.encode()) for _, description in stored]
    jobs = yield from describe(context, found)
    calls = []
    for (schedule, description), job in zip(stored, jobs, strict=True):
        active = now - schedule.seen < _INACTIVE_AFTER
        last_at = moment(schedule.last)
        next_at = moment(description.next) if active else None
        calls.append(PeriodicCall(schedule.id, description.schedule, job, last_at, next_at, active))
    return sorted(calls, key=lambda call: (call.job.name, call.id))


def run_periodic(context: AdminContext, id: str) -> Plan[Handle[object]]:
    """Enqueue a periodic call now, in addition to its schedule, and return the job's handle.

    `id` is that of a `PeriodicCall`. Raises `ArgumentError` if there is no such call.
    """
    stored = yield from _schedules(context)
    known = {schedule.id: description for schedule, description in stored}
    if id not in known:
        hint = hint_for(str(id), known) if known else "No worker has any."
        raise ArgumentError(f"There is no periodic call {id!r}. {hint}")
    jid = new_id()
    now = yield from context.now()
    changes = {"jid": jid, "created_at": now, "enqueued_at": now}
    raw = Fields(known[id].payload.encode()).rewrite(changes)
    refusal = yield from context.store.pusher.push_one((known[id].route.encode(), raw))
    return apply_result(Handle(context.producer(), jid), refusal)


def _schedules(context: AdminContext) -> Plan[list[tuple[Schedule, _Description]]]:
    found = []
    by_shard = yield from each_shard(context.store, schedules)
    for schedule in chain.from_iterable(by_shard):
        with suppress(*UNREADABLE):
            found.append((schedule, msgspec.json.decode(schedule.description, type=_Description)))
    return found
