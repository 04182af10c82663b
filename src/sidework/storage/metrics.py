"""Stores and reads each job's counts and durations: by minute, by hour and for all time.

They are stored again in the forms of Sidekiq 7 and 8, for its dashboard. Its histograms would not
be enough alone, since they start at 20 ms, and a counter stops at 65,535 jobs a minute.
"""

import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import msgspec

from .collections import hashes
from .keys import Keys
from .pipeline import Words
from .plans import Plan

# The upper bounds of the histogram's buckets, in milliseconds: our own first, and then Sidekiq's.
_FINE_BOUNDS = (1, 2, 5, 10)
_SIDEKIQ_BOUNDS = (
    *(20, 30, 45, 65, 100, 150, 225, 335, 500, 750, 1100, 1700, 2500, 3800, 5750, 8500),
    *(13000, 20000, 30000, 45000, 65000, 100000, 150000, 225000, 335000),
)

BOUNDS = tuple(ms / 1000 for ms in (*_FINE_BOUNDS, *_SIDEKIQ_BOUNDS))
"""The upper bound of each histogram bucket, in seconds.

Bucket `i` counts the durations below `BOUNDS[i]` that fit in no earlier bucket. One more bucket
counts the rest.
"""

MINUTE, HOUR = 60, 3600
KEPT = {MINUTE: 3 * HOUR, HOUR: 8 * 24 * HOUR}  # How long the periods of each length are kept.
_SIDEKIQ_MINUTES_KEPT = 8 * HOUR
_SIDEKIQ_TEN_MINUTES_KEPT = 72 * HOUR


class JobCounts(msgspec.Struct):
    """The totals over some attempts at one job. The durations are those of its successes."""

    failed: int = 0
    seconds: float = 0.0
    buckets: Counter[int] = msgspec.field(default_factory=Counter)

    def add(self, other: "JobCounts") -> None:
        """Add another's totals to these."""
        self.failed += other.failed
        self.seconds += other.seconds
        self.buckets.update(other.buckets)


def record(keys: Keys, now: float, counts_by_job: Mapping[str, JobCounts]) -> list[Words]:
    """Return the commands that add these counts to the periods that contain `now`."""
    if not counts_by_job:
        return []
    utc = time.gmtime(now)
    our_ttls = {_period_key(keys, length, int(now)): kept + length for length, kept in KEPT.items()}
    sidekiq_ttls = _sidekiq_count_ttls(keys, utc)
    commands: list[Words] = []
    for job, counts in counts_by_job.items():
        our_fields = {"f": counts.failed, "us": round(counts.seconds * 1e6)}
        our_fields |= {str(bucket): count for bucket, count in counts.buckets.items()}
        sidekiq_fields = {
            "p": counts.failed + counts.buckets.total(),
            "f": counts.failed,
            "ms": round(counts.seconds * 1000),
        }
        commands += _increments([*our_ttls, keys("metrics")], job, our_fields)
        commands += _increments(sidekiq_ttls, job, sidekiq_fields)
        commands += _sidekiq_histograms(keys, utc, job, counts.buckets)
    commands += [("EXPIRE", key, ttl) for key, ttl in (our_ttls | sidekiq_ttls).items()]
    return commands


def periods(keys: Keys, length: int, starts: Sequence[int]) -> Plan[list[dict[str, JobCounts]]]:
    """Return the counts by job for each minute or hour that begins at one of `starts`."""
    stored = yield from hashes(keys, [_period_key(keys, length, start) for start in starts])
    return [_parse_counts(fields) for fields in stored]


def totals(keys: Keys) -> Plan[dict[str, JobCounts]]:
    """Return the counts by job for all time."""
    (fields,) = yield from hashes(keys, [keys("metrics")])
    return _parse_counts(fields)


def _period_key(keys: Keys, length: int, moment: int) -> str:
    return keys("metrics", f":{length}:{moment - moment % length}")


def _increments(hash_keys: Iterable[str], job: str, fields: Mapping[str, int]) -> list[Words]:
    return [
        ("HINCRBY", key, f"{job}|{name}", amount)
        for key in hash_keys
        for name, amount in fields.items()
        if amount
    ]


def _sidekiq_count_ttls(keys: Keys, utc: time.struct_time) -> dict[str, int]:
    """Return Sidekiq's hashes of counts for this moment, each with its time to live."""
    day, hour, minute = time.strftime("%Y%m%d", utc), utc.tm_hour, utc.tm_min
    return {
        keys("sidekiq_counts", f"{day[2:]}|{hour}:{minute:02}"): _SIDEKIQ_MINUTES_KEPT,
        keys("sidekiq_counts", f"{day[2:]}|{hour}:{minute // 10}"): _SIDEKIQ_TEN_MINUTES_KEPT,
        keys("sidekiq_counts", f"{day}|{hour}:{minute}"): _SIDEKIQ_MINUTES_KEPT,  # Sidekiq 7.
    }


def _sidekiq_histograms(
    keys: Keys, utc: time.struct_time, job: str, buckets: Mapping[int, int]
) -> list[Words]:
    """Return the commands that add to a job's histograms. Fine buckets go into Sidekiq's first."""
    if not buckets:
        return []
    increments: list[str | int] = []
    for bucket, count in buckets.items():
        increments += ["INCRBY", "u16", f"#{max(bucket - len(_FINE_BOUNDS), 0)}", count]
    commands: list[Words] = []
    for key in (
        keys("sidekiq_times", f"{job}-{utc.tm_mday}-{utc.tm_hour}:{utc.tm_min}"),
        keys("sidekiq_7_times", f"{job}-{utc.tm_mday:02}-{utc.tm_hour:02}:{utc.tm_min}"),
    ):
        commands.append(("BITFIELD", key, "OVERFLOW", "SAT", *increments))
        commands.append(("EXPIRE", key, _SIDEKIQ_MINUTES_KEPT))
    return commands


def _parse_counts(fields: Mapping[str, bytes]) -> dict[str, JobCounts]:
    """Each field is "JOB|f" for failures, "JOB|us" for microseconds, or "JOB|N" for a bucket."""
    counts_by_job: dict[str, JobCounts] = {}
    for field, value in fields.items():
        job, _, name = field.rpartition("|")
        if not (job and value.isdigit()):
            continue
        if job not in counts_by_job:
            counts_by_job[job] = JobCounts()
        counts = counts_by_job[job]
        if name == "f":
            counts.failed = int(value)
        elif name == "us":
            counts.seconds = int(value) / 1e6
        elif name.isdecimal() and int(name) <= len(BOUNDS):
            counts.buckets[int(name)] = int(value)
    return counts_by_job
