"""Retries, reschedules, kills and deletes a selection of jobs, one page at a time."""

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
from .entries import Header, id_of, lateness, queue_of
from .query import Match, Query
from .snapshots import Snapshot, SnapshotFilter

_MAX_REASONS = 100
_NOT_A_JOB = "It is not a job, so no worker could run it. Delete it."
_EXPIRED = (
    "It would start after its `expires`, so a worker would drop it. Enqueue it again, or delete it."
)
# Payload fields that record crashes or an unknown name. If a job kept them when it left `dead`,
# a worker would send it straight back.
_CRASH_FIELDS = ("crashes", "verdict", "unknown_since")

# Returns a job's new payload (b"" if it is unchanged), and its queue or due time ("" if neither).
_Prepare = Callable[[Location, bytes, Header | None], tuple[bytes, str | float]]


class _Refused(Exception):
    """Raised with the reason why a job cannot be moved."""


class Outcome(msgspec.Struct, frozen=True):
    """The result of an action: how many jobs it `moved`, and how many it `refused` to move."""

    moved: int
    refused: int
    reasons: dict[str, str]
    """Why each of the first 100 refused jobs stayed where it was, by job id."""


def retry(
    query: Query,
    *,
    rate: float | None = None,
    only: Snapshot | None = None,
    progress: Progress | None = None,
) -> Plan[Outcome]:
    """Move scheduled, retrying or dead jobs to the back of their queues.

    With `rate`, it schedules them instead, at `rate` jobs a second starting now. A failed job's
    last attempt is restored, so a dead job runs one more time. A dead job is refused if it has
    expired, or if another job holds its unique key.
    """
    if query.state not in ("scheduled", "retry", "dead"):
        raise ArgumentError(
            f"A {query.state} job cannot be retried. Retry those in scheduled, retry or dead."
        )
    if rate is not None and not _is_valid_rate(rate):
        raise ArgumentError(f"rate is a number of jobs a second above zero, not {rate!r}.")
    now = yield from query.context.now()
    due_times = None if rate is None else count(now, 1 / rate)
    prepare = _prepare_to_run(now, due_times, restore_attempt=query.state != "scheduled")
    state: NewState = "queued" if rate is None else "scheduled"
    return (yield from _move(query, state, prepare, only, progress, enqueued_at=now))


def reschedule(
    query: Query,
    *,
    at: datetime | None = None,
    delay: Duration | None = None,
    only: Snapshot | None = None,
    progress: Progress | None = None,
) -> Plan[Outcome]:
    """Move the jobs to `scheduled`, to run `at` a time or after a `delay`.

    Raises `ArgumentError` unless you pass exactly one of the two.
    """
    if (at is None) == (delay is None):
        raise ArgumentError("Say when the jobs are due with either at= or delay=.")
    now = yield from query.context.now()
    due = moment("at", at) if at is not None else now + seconds("delay", delay)
    # The times differ by a microsecond, because Sidekiq's API identifies entries by their score.
    due_times = (due + index / 1e6 for index in count())
    prepare = _prepare_to_run(now, due_times, restore_attempt=query.state == "dead")
    return (yield from _move(query, "scheduled", prepare, only, progress, enqueued_at=now))


def kill(
    query: Query, *, only: Snapshot | None = None, progress: Progress | None = None
) -> Plan[Outcome]:
    """Move the jobs to `dead`, where they can still be retried. No hook runs."""
    if query.state == "dead":
        raise ArgumentError("These jobs are dead already. To remove them, delete them.")

    def prepare(location: Location, raw: bytes, header: Header | None) -> tuple[bytes, str]:
        changes = _identity(location, header) if header else {}
        new_payload = patched(raw, changes) if changes else b""
        return new_payload, ""

    return (yield from _move(query, "dead", prepare, only, progress))


def delete(
    query: Query, *, only: Snapshot | None = None, progress: Progress | None = None
) -> Plan[Outcome]:
    """Delete the jobs permanently."""
    return _move(query, "deleted", lambda location, raw, header: (b"", ""), only, progress)


def _is_valid_rate(rate: object) -> bool:
    if isinstance(rate, bool) or not isinstance(rate, int | float):
        return False
    return 1e-6 <= rate < math.inf


def _identity(location: Location, header: Header) -> dict[str, Any]:
    """Return the fields that another client's job may lack, and needs in a sorted set.

    It needs its queue, and an id that distinguishes it from identical jobs.
    """
    changes = {}
    if not header.jid:
        changes["jid"] = new_id()
    if location.kind == "list" and header.queue != location.name:
        changes["queue"] = location.name
    return changes


def _prepare_to_run(
    now: float, due_times: Iterator[float] | None, restore_attempt: bool
) -> _Prepare:
    """Return a function that prepares a job for the next due time, or else for its queue."""

    def prepare(location: Location, raw: bytes, header: Header | None) -> tuple[bytes, str | float]:
        if header is None:
            raise _Refused(_NOT_A_JOB)
        due = next(due_times) if due_times else None
        is_dead = location.state == "dead"
        if is_dead and header.expires_at is not None:
            start = now if due is None else max(due, now)
            if lateness(raw, start):
                raise _Refused(_EXPIRED)
        changes = _identity(location, header)
        changes["enqueued_at"] = now
        if restore_attempt and type(header.retry_count) is int:
            changes["retry_count"] = max(header.retry_count - 1, -1)
        raw = patched(raw, changes, _CRASH_FIELDS if is_dead else ())
        target = queue_of(location, header) if due is None else due
        return raw, target

    return prepare


def _move(
    query: Query,
    state: NewState,
    prepare: _Prepare,
    only: Snapshot | None,
    progress: Progress | None,
    enqueued_at: float | None = None,
) -> Plan[Outcome]:
    """Move every job that the query matches to `state`.

    `enqueued_at` is the value that `prepare` writes. A job that has it was already moved by this
    action and has reappeared in the scan, so it is skipped.
    """
    if query.state == "running":
        raise ArgumentError("A running job belongs to its worker. Cancel it, or stop the worker.")
    snapshot_filter = None
    if only is not None:
        snapshot_filter = SnapshotFilter(only, (yield from query.context.now()))
        yield from snapshot_filter.check(query, progress)
    moved = refused = 0
    reasons: dict[str, str] = {}

    def move_page(scan: Scan, matches: list[Match]) -> Plan[None]:
        nonlocal moved, refused
        if snapshot_filter:
            matches = snapshot_filter.take(scan, matches)
        steps: list[Step] = []
        refusals: dict[int, str] = {}
        for index, header in matches:
            if enqueued_at is not None and header and header.enqueued_at == enqueued_at:
                continue
            try:
                steps.append((index, *prepare(scan.location, scan.raws[index], header)))
            except _Refused as reason:
                refusals[index] = str(reason)
            except UNREADABLE:
                refusals[index] = _NOT_A_JOB
        done, refused_by_redis = yield from scan.move(state, steps)
        refusals |= refused_by_redis
        moved += done
        refused += len(refusals)
        if refusals:
            for index, header in matches:
                if index in refusals and len(reasons) < _MAX_REASONS:
                    reasons[id_of(scan.raws[index], header)] = refusals[index]

    yield from query.for_each_page(move_page, progress)
    if not (moved or refused):
        yield from query.check_spelling()
    return Outcome(moved, refused, reasons)
