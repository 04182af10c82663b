"""Totals, daily history, and the queues with their switches."""

from collections import Counter
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

import msgspec

from ..core.errors import ArgumentError
from ..core.options import whole_number
from ..core.payload import UNREADABLE, Fields
from ..storage import stats as survey
from ..storage.pipeline import each_shard
from ..storage.plans import Plan
from . import actions, spelling
from .context import AdminContext, Progress
from .processes import Process, processes
from .query import STATES, Query
from .snapshots import Snapshot

_LONGEST_HISTORY = 5 * 366


class Stats(msgspec.Struct, frozen=True, kw_only=True):
    """`processed` counts every attempt that has ended, and `failed` those of them that raised."""

    enqueued: int
    scheduled: int
    retry: int
    dead: int
    processed: int
    failed: int
    recovered: int
    """How many jobs have been taken back from workers that died."""
    busy: int
    slots: int
    processes: int
    queues: int
    latency: float
    """The longest of any queue that is not paused."""
    states: dict[str, int]
    """The number of jobs in every state that there is."""


class Day(msgspec.Struct, frozen=True):
    """The attempts of one day in UTC."""

    date: date
    processed: int
    failed: int


class Queue(msgspec.Struct, frozen=True):
    """`latency` is how many seconds its next job has waited, and `workers` how many processes take from it."""

    name: str
    size: int
    latency: float
    paused: bool
    workers: int


def stats(site: AdminContext) -> Plan[Stats]:
    """The totals."""
    fleet = yield from processes(site, jobs=False)
    lines = yield from _queues(site, fleet)
    states: dict[str, int] = {
        "running": sum(each.busy for each in fleet),
        "queued": sum(each.size for each in lines),
    }
    for state in STATES:
        if state not in states:
            shards = yield from each_shard(site.store, survey.sized_locations, state)
            states[state] = sum(size for shard in shards for _, _, size in shard)
    ((processed, failed),) = yield from _counters(site, [""])
    return Stats(
        enqueued=states["queued"],
        scheduled=states["scheduled"],
        retry=states["retry"],
        dead=states["dead"],
        processed=processed,
        failed=failed,
        recovered=sum((yield from each_shard(site.store, survey.recovered))),
        busy=states["running"],
        slots=sum(each.concurrency for each in fleet),
        processes=len(fleet),
        queues=len(lines),
        latency=max((each.latency for each in lines if not each.paused), default=0.0),
        states=states,
    )


def history(site: AdminContext, days: int = 30) -> Plan[list[Day]]:
    """The last so many days, with today at the end."""
    if whole_number("days", days, least=1) > _LONGEST_HISTORY:
        raise ArgumentError(
            f"Daily counts are kept for five years, so days is at most {_LONGEST_HISTORY}."
        )
    today = datetime.fromtimestamp((yield from site.now()), UTC).date()
    dates = [today - timedelta(days=back) for back in reversed(range(days))]
    counts = yield from _counters(site, [f":{each}" for each in dates])
    return [Day(each, *pair) for each, pair in zip(dates, counts, strict=True)]


def queues(site: AdminContext) -> Plan[list[Queue]]:
    """Every queue that has had a job, is paused, or has a worker."""
    return (yield from _queues(site, (yield from processes(site, jobs=False))))


def now(site: AdminContext) -> Plan[float]:
    """The time by Redis's clock, in seconds since 1970."""
    return site.now()


def pause(site: AdminContext, queue: str, *, new: bool = False) -> Plan[None]:
    """Have sidework's workers take nothing from a queue. Jobs can still be put into it.

    An unknown name that is nearly a known one is refused, unless you say that the queue is `new`.
    """
    _checked(queue)
    if not new and (meant := (yield from spelling.meant_queue(site, queue))):
        raise ArgumentError(
            f"There is no queue {queue!r}. Did you mean {meant!r}? "
            "To pause a queue before its first job, pass new=True, or --new to the command."
        )
    yield from each_shard(site.store, survey.set_paused, queue, True)


def resume(site: AdminContext, queue: str) -> Plan[None]:
    """Undo `pause`."""
    _checked(queue)
    paused = set[str]().union(*(yield from each_shard(site.store, survey.paused_queues)))
    if (meant := spelling.meant(queue, paused)) and (yield from spelling.meant_queue(site, queue)):
        raise ArgumentError(f"There is no queue {queue!r}. Did you mean {meant!r}?")
    yield from each_shard(site.store, survey.set_paused, queue, False)


def clear(
    site: AdminContext,
    queue: str,
    *,
    only: Snapshot | None = None,
    progress: Progress | None = None,
) -> Plan[actions.Outcome]:
    """Delete a queue's jobs, and take it off the list of queues."""
    query = Query(site, "queued", {"queue": _checked(queue)})
    outcome = yield from actions.delete(query, only=only, progress=progress)
    yield from each_shard(site.store, survey.remove_queue, queue)
    return outcome


def _checked(queue: object) -> str:
    # Not as strict as an enqueue, since Ruby can make a queue of any name.
    if not isinstance(queue, str) or not queue.strip():
        raise ArgumentError(f"Name the queue, such as 'default', not {queue!r}.")
    return queue


def _counters(site: AdminContext, suffixes: list[str]) -> Plan[list[tuple[int, int]]]:
    shards = yield from each_shard(site.store, survey.counters, suffixes)
    return [
        (sum(p for p, _ in parts), sum(f for _, f in parts)) for parts in zip(*shards, strict=True)
    ]


def _queues(site: AdminContext, fleet: list[Process]) -> Plan[list[Queue]]:
    shards = yield from each_shard(site.store, survey.queue_stats)
    now = yield from site.now()
    workers = Counter(name for each in fleet if each.taking for name in set(each.queues))
    found = []
    for name in sorted(set(workers).union(*shards)):
        parts = [shard[name] for shard in shards if name in shard]
        latency = max((_waited(part.next, now) for part in parts), default=0.0)
        size, paused = sum(part.size for part in parts), any(part.paused for part in parts)
        found.append(Queue(name, size, latency, paused, workers[name]))
    return found


def _waited(raw: bytes | None, now: float) -> float:
    with suppress(*UNREADABLE):
        fields = Fields(raw or b"")
        return max(now - (fields.moment("enqueued_at") or fields.moment("created_at") or now), 0.0)
    return 0.0
