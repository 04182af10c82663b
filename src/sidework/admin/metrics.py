"""Throughput, failures and times by job, from what workers have flushed."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

import msgspec

from ..core.errors import ArgumentError
from ..core.options import Duration, positive_seconds
from ..storage import metrics as stored
from ..storage.metrics import BOUNDS, HOUR, KEPT, MINUTE, JobCounts
from ..storage.pipeline import each_shard
from ..storage.plans import Plan
from .context import AdminContext


class JobMetrics(msgspec.Struct, frozen=True):
    """The attempts at one job. Times are in seconds, of successes alone, and None if there was none."""

    name: str
    processed: int
    failed: int
    seconds: float
    mean: float | None
    p50: float | None
    p95: float | None
    p99: float | None
    histogram: list[int]
    """A count for each of `BOUNDS`, and one for longer times."""


class Period(msgspec.Struct, frozen=True):
    """A minute or an hour."""

    start: datetime
    seconds: int
    jobs: list[JobMetrics]


class Trend(msgspec.Struct, frozen=True):
    """The figures of a span of time, and the start and the attempts processed and failed of each period in it."""

    jobs: list[JobMetrics]
    seconds: int
    """The length of a period."""
    counts: list[tuple[datetime, int, int]]


def metrics(site: AdminContext, last: Duration | None = HOUR) -> Plan[list[JobMetrics]]:
    """Each job's figures over the `last` so long, or with None for all time. The busiest job comes first."""
    if last is None:
        return _merged((yield from each_shard(site.store, stored.totals)))
    _, periods = yield from _periods(site, last)
    return _merged(part for parts in periods.values() for part in parts)


def timeline(site: AdminContext, last: Duration = HOUR) -> Plan[list[Period]]:
    """The same by minute, or by hour for over three hours. The last period is the present one."""
    length, periods = yield from _periods(site, last)
    return [
        Period(datetime.fromtimestamp(start, UTC), length, _merged(parts))
        for start, parts in periods.items()
    ]


def trend(site: AdminContext, last: Duration = HOUR, *, name: str | None = None) -> Plan[Trend]:
    """`metrics` with the counts of `timeline`, for all jobs or one, in half the time that the two would take."""
    length, periods = yield from _periods(site, last)
    chosen: list[dict[str, JobCounts]] = []
    counts = []
    for start, parts in periods.items():
        chosen += (
            parts := tuple(
                {job: part[job] for job in part if name in (None, job)} for part in parts
            )
        )
        failed = sum(tally.failed for part in parts for tally in part.values())
        succeeded = sum(tally.buckets.total() for part in parts for tally in part.values())
        counts.append((datetime.fromtimestamp(start, UTC), succeeded + failed, failed))
    return Trend(_merged(chosen), length, counts)


def _periods(
    site: AdminContext, last: Duration
) -> Plan[tuple[int, dict[int, tuple[dict[str, JobCounts], ...]]]]:
    span = positive_seconds("last", last)
    if span > KEPT[HOUR]:
        raise ArgumentError(
            f"Figures by the hour are kept for {KEPT[HOUR] // 86400} days. Ask for no more than that."
        )
    length = MINUTE if span <= KEPT[MINUTE] else HOUR
    now = yield from site.now()
    starts = range(int(now - span) // length * length, int(now) + 1, length)
    shards = yield from each_shard(site.store, stored.periods, length, starts)
    return length, dict(zip(starts, zip(*shards, strict=True), strict=True))


def _merged(parts: Iterable[Mapping[str, JobCounts]]) -> list[JobMetrics]:
    tallies: defaultdict[str, JobCounts] = defaultdict(JobCounts)
    for part in parts:
        for name, tally in part.items():
            tallies[name].add(tally)
    return sorted(
        map(_figures, tallies, tallies.values()), key=lambda each: (-each.processed, each.name)
    )


def _figures(name: str, tally: JobCounts) -> JobMetrics:
    histogram = [tally.buckets.get(index, 0) for index in range(len(BOUNDS) + 1)]
    count = sum(histogram)
    mean = tally.seconds / count if count else None
    p50, p95, p99 = (_quantile(histogram, count * share) for share in (0.5, 0.95, 0.99))
    return JobMetrics(
        name, count + tally.failed, tally.failed, tally.seconds, mean, p50, p95, p99, histogram
    )


def _quantile(histogram: list[int], rank: float) -> float | None:
    """Takes the times in a bucket to be evenly spread, and those in the last one to be at its start."""
    for low, high, count in zip((0, *BOUNDS), (*BOUNDS, BOUNDS[-1]), histogram, strict=True):
        if count and rank <= count:
            return low + (high - low) * rank / count
        rank -= count
    return None
