"""Throughput, failures and run times for each job name, from the counts that workers store."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime

import msgspec

from ..core.errors import ArgumentError
from ..core.options import Duration, positive_seconds
from ..storage.metrics import BOUNDS, HOUR, KEPT, MINUTE, JobCounts, periods, totals
from ..storage.pipeline import each_shard
from ..storage.plans import Plan
from .context import AdminContext


class JobMetrics(msgspec.Struct, frozen=True):
    """The counts and run times for one job name.

    `processed` counts all attempts, and `failed` those that failed. `seconds` is the total run time
    of the successful attempts. `mean` and the percentiles are their run times in seconds, or `None`
    if no attempt succeeded.
    """

    name: str
    processed: int
    failed: int
    seconds: float
    mean: float | None
    p50: float | None
    p95: float | None
    p99: float | None
    histogram: list[int]
    """The number of successes in each bucket of `BOUNDS`, followed by the number of longer ones."""


class Period(msgspec.Struct, frozen=True):
    """The metrics of one minute or one hour, which begins at `start` and lasts `seconds`."""

    start: datetime
    seconds: int
    jobs: list[JobMetrics]


class Trend(msgspec.Struct, frozen=True):
    """The metrics of a span of time, with the counts for each period in it."""

    jobs: list[JobMetrics]
    seconds: int
    """The length of each period."""
    counts: list[tuple[datetime, int, int]]
    """The start of each period, and its numbers of processed and failed attempts."""


_CountsByName = Mapping[str, JobCounts]


def metrics(context: AdminContext, last: Duration | None = HOUR) -> Plan[list[JobMetrics]]:
    """Return the metrics of each job name, busiest first.

    `last` is how far back to look, in seconds or as a `timedelta`, up to 8 days. With `None`, it
    returns the all-time totals.
    """
    if last is None:
        return _merge((yield from each_shard(context.store, totals)))
    _, by_start = yield from _read_periods(context, last)
    return _merge(shard for shards in by_start.values() for shard in shards)


def timeline(context: AdminContext, last: Duration = HOUR) -> Plan[list[Period]]:
    """Return the metrics of each minute, or of each hour if `last` is over three hours.

    The current period comes last. `last` has the same meaning as in `metrics`.
    """
    length, by_start = yield from _read_periods(context, last)
    return [
        Period(datetime.fromtimestamp(start, UTC), length, _merge(shards))
        for start, shards in by_start.items()
    ]


def trend(context: AdminContext, last: Duration = HOUR, *, name: str | None = None) -> Plan[Trend]:
    """Return the result of `metrics` together with the counts for each period.

    With `name`, it covers only that job. It is faster than calling both `metrics` and `timeline`.
    """
    length, by_start = yield from _read_periods(context, last)
    selected: list[_CountsByName] = []
    points = []
    for start, shards in by_start.items():
        if name is not None:
            shards = [{name: shard[name]} for shard in shards if name in shard]
        selected += shards
        failed = sum(counts.failed for shard in shards for counts in shard.values())
        succeeded = sum(counts.buckets.total() for shard in shards for counts in shard.values())
        points.append((datetime.fromtimestamp(start, UTC), succeeded + failed, failed))
    return Trend(_merge(selected), length, points)


def _read_periods(
    context: AdminContext, last: Duration
) -> Plan[tuple[int, dict[int, Sequence[_CountsByName]]]]:
    """Return the length of a period, and each shard's counts by the start of the period."""
    span = positive_seconds("last", last)
    if span > KEPT[HOUR]:
        days = KEPT[HOUR] // 86400
        raise ArgumentError(f"Hourly metrics are kept for {days} days. Ask for no more than that.")
    length = MINUTE if span <= KEPT[MINUTE] else HOUR
    now = yield from context.now()
    starts = range(int(now - span) // length * length, int(now) + 1, length)
    by_shard = yield from each_shard(context.store, periods, length, starts)
    by_period = zip(*by_shard, strict=True)
    return length, dict(zip(starts, by_period, strict=True))


def _merge(parts: Iterable[_CountsByName]) -> list[JobMetrics]:
    sums: defaultdict[str, JobCounts] = defaultdict(JobCounts)
    for part in parts:
        for name, counts in part.items():
            sums[name].add(counts)
    jobs = [_job_metrics(name, counts) for name, counts in sums.items()]
    return sorted(jobs, key=lambda job: (-job.processed, job.name))


def _job_metrics(name: str, counts: JobCounts) -> JobMetrics:
    histogram = [counts.buckets.get(index, 0) for index in range(len(BOUNDS) + 1)]
    succeeded = sum(histogram)
    return JobMetrics(
        name=name,
        processed=succeeded + counts.failed,
        failed=counts.failed,
        seconds=counts.seconds,
        mean=counts.seconds / succeeded if succeeded else None,
        p50=_quantile(histogram, succeeded * 0.5),
        p95=_quantile(histogram, succeeded * 0.95),
        p99=_quantile(histogram, succeeded * 0.99),
        histogram=histogram,
    )


def _quantile(histogram: list[int], rank: float) -> float | None:
    """Estimate the time at a rank by interpolation. The last bucket counts as its lower bound."""
    for low, high, count in zip((0, *BOUNDS), (*BOUNDS, BOUNDS[-1]), histogram, strict=True):
        if count and rank <= count:
            return low + (high - low) * rank / count
        rank -= count
    return None
