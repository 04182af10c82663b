"""Retrying, rescheduling, killing and deleting a selection of jobs, a page at a time."""

import math
from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import count
from typing import Any

import msgspec

from ..core.errors import ArgumentError
from ..core.ids import new_id
from ..core.options import Duration, moment, seconds
from ..core.payload import UNREADABLE, patched
from ..storage.locations import Location
from ..storage.plans import Plan
from ..storage.scan import NewState, Scan, Step
from .context import Progress
from .headers import Header, id_of, lateness, queue_of
from .query import Match, Query
from .snapshots import Allowance, Snapshot

_MAX_REASONS = 100
_NO_JOB = "It is not a job, so no worker could run it. Delete it."
_EXPIRED = (
    "It would start after its `expires`, so a worker would drop it. Enqueue it anew, or delete it."
)
# What a worker's death or ignorance left on a job, and would send it straight back to `dead`.
_MARKS = ("crashes", "verdict", "unknown_since")

_Prepare = Callable[[Location, bytes, Header | None], tuple[bytes, str | float]]


class _Unfit(Exception):
    """Why a job must stay where it is."""


class Outcome(msgspec.Struct, frozen=True):
    """What an action did. A job that was refused is where it was."""

    moved: int
    refused: int
    reasons: dict[str, str]
    """By id, for the first hundred that were refused."""


def retry(
    query: Query,
    *,
    rate: float | None = None,
    only: Snapshot | None = None,
    progress: Progress | None = None,
) -> Plan[Outcome]:
    """Put the jobs at the back of their queues, or with `rate` schedule so many a second from now on.

    A job that has failed gets its last attempt back, so one from `dead` runs once more.
    """
    if query.state not in ("scheduled", "retry", "dead"):
        raise ArgumentError(
            f"A {query.state} job is not waiting for its time. Retry those in scheduled, retry or dead."
        )
    if rate is not None and (
        isinstance(rate, bool) or not isinstance(rate, int | float) or not 1e-6 <= rate < math.inf
    ):
        raise ArgumentError(f"rate is a number of jobs a second above zero, not {rate!r}.")
    now = yield from query.site.now()
    refund = query.state in ("retry", "dead")
    if rate is None:
        return (yield from _act(query, "queued", _sender(now, refund, None), now, only, progress))
    return (
        yield from _act(
            query, "scheduled", _sender(now, refund, count(now, 1 / rate)), now, only, progress
        )
    )


def reschedule(
    query: Query,
    *,
    at: datetime | None = None,
    delay: Duration | None = None,
    only: Snapshot | None = None,
    progress: Progress | None = None,
) -> Plan[Outcome]:
    """Move the jobs to `scheduled`, due `at` a time or after a `delay`."""
    if (at is None) == (delay is None):
        raise ArgumentError("Say when the jobs are due with either at= or delay=.")
    now = yield from query.site.now()
    due = moment("at", at) if at is not None else now + seconds("delay", delay)
    # Sidekiq's API tells entries apart by their score.
    dues = (due + index / 1e6 for index in count())
    return (
        yield from _act(
            query, "scheduled", _sender(now, query.state == "dead", dues), now, only, progress
        )
    )


def kill(
    query: Query, *, only: Snapshot | None = None, progress: Progress | None = None
) -> Plan[Outcome]:
    """Move the jobs to `dead`, from where they can still be retried. No hook runs."""
    if query.state == "dead":
        raise ArgumentError("These jobs are dead already. To be rid of them, delete them.")

    def prepare(place: Location, raw: bytes, head: Header | None) -> tuple[bytes, str]:
        changes = _identity(place, head) if head else {}
        return patched(raw, changes) if changes else b"", ""

    return (yield from _act(query, "dead", prepare, None, only, progress))


def delete(
    query: Query, *, only: Snapshot | None = None, progress: Progress | None = None
) -> Plan[Outcome]:
    """Remove the jobs for good."""
    return _act(query, "deleted", lambda place, raw, head: (b"", ""), None, only, progress)


def _identity(place: Location, head: Header) -> dict[str, Any]:
    """What a foreign job may lack, and needs in a set: its queue, and an id that tells it from its equals."""
    changes = {} if head.jid else {"jid": new_id()}
    return (
        changes
        if place.kind != "list" or head.queue == place.name
        else changes | {"queue": place.name}
    )


def _sender(now: float, refund: bool, dues: Iterator[float] | None) -> _Prepare:
    def prepare(place: Location, raw: bytes, head: Header | None) -> tuple[bytes, str | float]:
        if head is None:
            raise _Unfit(_NO_JOB)
        due = next(dues) if dues else None
        if (
            place.state == "dead"
            and head.expires_at is not None
            and lateness(raw, max(due or now, now))
        ):
            raise _Unfit(_EXPIRED)
        changes = _identity(place, head)
        changes["enqueued_at"] = now
        if refund and type(head.retry_count) is int:
            changes["retry_count"] = max(head.retry_count - 1, -1)
        raw = patched(raw, changes, _MARKS if place.state == "dead" else ())
        return raw, queue_of(place, head) if due is None else due

    return prepare


def _act(
    query: Query,
    state: NewState,
    prepare: _Prepare,
    stamp: float | None,
    only: Snapshot | None,
    progress: Progress | None,
) -> Plan[Outcome]:
    """`stamp` is the `enqueued_at` that `prepare` writes. It tells the jobs that have come round again."""
    if query.state == "running":
        raise ArgumentError("A running job belongs to its worker. Cancel it, or stop the worker.")
    allowance = None if only is None else Allowance(only, (yield from query.site.now()))
    if allowance:
        yield from allowance.check(query, progress)
    moved = refused = 0
    reasons: dict[str, str] = {}

    def visit(walk: Scan, matches: list[Match]) -> Plan[None]:
        nonlocal moved, refused
        matches = allowance.take(walk, matches) if allowance else matches
        steps: list[Step] = []
        unfit = {}
        for index, head in matches:
            try:
                if stamp is None or head is None or head.enqueued_at != stamp:
                    steps.append((index, *prepare(walk.location, walk.raws[index], head)))
            except _Unfit as why:
                unfit[index] = str(why)
            except UNREADABLE:
                unfit[index] = _NO_JOB
        done, refusals = yield from walk.move(state, steps)
        refusals |= unfit
        moved, refused = moved + done, refused + len(refusals)
        for index, head in matches if refusals else ():
            if index in refusals and len(reasons) < _MAX_REASONS:
                reasons[id_of(walk.raws[index], head)] = refusals[index]

    yield from query.sweep(visit, progress)
    if not (moved or refused):
        yield from query.refuse_misspelt()
    return Outcome(moved, refused, reasons)
