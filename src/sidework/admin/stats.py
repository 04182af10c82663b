"""Reads the totals, the daily history and the queues, and pauses, resumes and clears a queue."""

from collections import Counter
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

import msgspec

from ..core.errors import ArgumentError
from ..core.options import whole_number
from ..core.payload import UNREADABLE, Fields
from ..core.states import LISTED_STATES
from ..storage.pipeline import each_shard
from ..storage.plans import Plan
from ..storage.stats import (
    counters,
    paused_queues,
    queue_stats,
    recovered,
    remove_queue,
    set_paused,
    sized_locations,
)
from . import actions, spelling
from .context import AdminContext, Progress
from .processes import Process, processes
from .query import Query
from .snapshots import Snapshot

_MAX_HISTORY_DAYS = 5 * 366


class Stats(msgspec.Struct, frozen=True, kw_only=True):
    """The totals over all queues and workers.

    `processed` counts every attempt that has ended, and `failed` those that raised an error.
    """

    enqueued: int
    scheduled: int
    retry: int
    dead: int
    processed: int
    failed: int
    recovered: int
    """How many jobs have been recovered from workers that died."""
    busy: int
    slots: int
    processes: int
    queues: int
    latency: float
    """The highest latency of any queue that is not paused, in seconds."""
    states: dict[str, int]
    """The number of jobs in each state."""


class Day(msgspec.Struct, frozen=True):
    """The numbers of processed and failed attempts on one day, in UTC."""

    date: date
    processed: int
    failed: int


class Queue(msgspec.Struct, frozen=True):
    """A queue and its current size."""

    name: str
    size: int
    latency: float
    """How many seconds the next job has waited."""
    paused: bool
    workers: int
    """How many processes fetch jobs from the queue."""


def stats(context: AdminContext) -> Plan[Stats]:
    """Return the totals: the jobs in each state, the attempts so far, and the workers."""
    workers = yield from processes(context, jobs=False)
    all_queues = yield from _queues(context, workers)
    states: dict[str, int] = {
        "running": sum(worker.busy for worker in workers),
        "queued": sum(queue.size for queue in all_queues),
    }
    for state in LISTED_STATES:
        if state not in states:
            shards = yield from each_shard(context.store, sized_locations, state)
            states[state] = sum(size for shard in shards for _, _, size in shard)
    ((processed, failed),) = yield from _counters(context, [""])
    recovered_by_shard = yield from each_shard(context.store, recovered)
    return Stats(
        enqueued=states["queued"],
        scheduled=states["scheduled"],
        retry=states["retry"],
        dead=states["dead"],
        processed=processed,
        failed=failed,
        recovered=sum(recovered_by_shard),
        busy=states["running"],
        slots=sum(worker.concurrency for worker in workers),
        processes=len(workers),
        queues=len(all_queues),
        latency=max((queue.latency for queue in all_queues if not queue.paused), default=0.0),
        states=states,
    )


def history(context: AdminContext, days: int = 30) -> Plan[list[Day]]:
    """Return the counts for each of the last `days` days, up to five years. Today comes last."""
    if whole_number("days", days, least=1) > _MAX_HISTORY_DAYS:
        raise ArgumentError(
            f"Daily counts are kept for five years, so days is at most {_MAX_HISTORY_DAYS}."
        )
    timestamp = yield from context.now()
    today = datetime.fromtimestamp(timestamp, UTC).date()
    dates = [today - timedelta(days=back) for back in reversed(range(days))]
    counts = yield from _counters(context, [f":{day}" for day in dates])
    return [Day(day, *pair) for day, pair in zip(dates, counts, strict=True)]


def queues(context: AdminContext) -> Plan[list[Queue]]:
    """Return every queue that has had a job, is paused or has a worker, sorted by name."""
    workers = yield from processes(context, jobs=False)
    return (yield from _queues(context, workers))


def now(context: AdminContext) -> Plan[float]:
    """Return the time on Redis's clock, in seconds since 1970."""
    return context.now()


def pause(context: AdminContext, queue: str, *, new: bool = False) -> Plan[None]:
    """Stop sidework's workers from fetching jobs from a queue. Jobs can still be enqueued.

    Raises `ArgumentError` if the queue is unknown and its name is close to that of a known one,
    unless you pass `new=True`.
    """
    _checked(queue)
    if not new and (meant := (yield from spelling.suggest_queue(context, queue))):
        raise ArgumentError(
            f"There is no queue {queue!r}. Did you mean {meant!r}? "
            "To pause a queue before its first job, pass new=True, or --new to the command."
        )
    yield from each_shard(context.store, set_paused, queue, True)


def resume(context: AdminContext, queue: str) -> Plan[None]:
    """Resume a paused queue. Raises `ArgumentError` if the name looks misspelt."""
    _checked(queue)
    by_shard = yield from each_shard(context.store, paused_queues)
    meant = spelling.near_match(queue, set[str]().union(*by_shard))
    if meant and (yield from spelling.suggest_queue(context, queue)):
        raise ArgumentError(f"There is no queue {queue!r}. Did you mean {meant!r}?")
    yield from each_shard(context.store, set_paused, queue, False)


def clear(
    context: AdminContext,
    queue: str,
    *,
    only: Snapshot | None = None,
    progress: Progress | None = None,
) -> Plan[actions.Outcome]:
    """Delete the jobs in a queue, and remove it from the list of queues.

    Its jobs in other states, such as `scheduled`, stay. `only` and `progress` have the same meaning
    as in a `Selection`.
    """
    query = Query(context, "queued", {"queue": _checked(queue)})
    outcome = yield from actions.delete(query, only=only, progress=progress)
    yield from each_shard(context.store, remove_queue, queue)
    return outcome


def _checked(queue: object) -> str:
    # This is less strict than an enqueue, because Ruby can create a queue with any name.
    if not isinstance(queue, str) or not queue.strip():
        raise ArgumentError(f"Name the queue, such as 'default', not {queue!r}.")
    return queue


def _counters(context: AdminContext, suffixes: list[str]) -> Plan[list[tuple[int, int]]]:
    """Return the processed and failed counts for each key suffix, summed over the shards."""
    shards = yield from each_shard(context.store, counters, suffixes)
    return [
        (sum(processed for processed, _ in pairs), sum(failed for _, failed in pairs))
        for pairs in zip(*shards, strict=True)
    ]


def _queues(context: AdminContext, workers: list[Process]) -> Plan[list[Queue]]:
    shards = yield from each_shard(context.store, queue_stats)
    now = yield from context.now()
    served_by = Counter(name for worker in workers if worker.taking for name in set(worker.queues))
    found = []
    for name in sorted(set(served_by).union(*shards)):
        parts = [shard[name] for shard in shards if name in shard]
        size = sum(part.size for part in parts)
        latency = max((_latency(part.next, now) for part in parts), default=0.0)
        paused = any(part.paused for part in parts)
        found.append(Queue(name, size, latency, paused, served_by[name]))
    return found


def _latency(raw: bytes | None, now: float) -> float:
    """Return how long a queued job has waited, or 0 if that is not known."""
    with suppress(*UNREADABLE):
        fields = Fields(raw or b"")
        since = fields.moment("enqueued_at") or fields.moment("created_at")
        if since:
            return max(now - since, 0.0)
    return 0.0
