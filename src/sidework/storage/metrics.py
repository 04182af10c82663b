"""Counts and times by job, in hashes by minute, by hour and for all time, and again as Sidekiq 7 and 8 keep them.

Sidekiq's histograms would not do alone: they start at 20 ms, and a counter stops at 65,535 jobs a minute.
"""

import time
from collections import Counter
from collections.abc import Mapping, Sequence

import msgspec

from .collections import hashes
from .keys import Keys
from .pipeline import Words
from .plans import Plan

_FINE = (1, 2, 5, 10)
_SIDEKIQ = (
    20,
    30,
    45,
    65,
    100,
    150,
    225,
    335,
    500,
    750,
    1100,
    1700,
    2500,
    3800,
    5750,
    8500,
    13000,
    20000,
    30000,
)
_SIDEKIQ_SLOW = (45000, 65000, 100000, 150000, 225000, 335000)

BOUNDS = tuple(ms / 1000 for ms in (*_FINE, *_SIDEKIQ, *_SIDEKIQ_SLOW))
"""In seconds. Bucket i has the times below BOUNDS[i] that fit no earlier one, and a last bucket has the rest."""

MINUTE, HOUR = 60, 3600
KEPT = {MINUTE: 3 * HOUR, HOUR: 8 * 24 * HOUR}  # For how long periods of each length are kept.


class JobCounts(msgspec.Struct):
    """The attempts at one job. Times are those of successes."""

    failed: int = 0
    seconds: float = 0.0
    buckets: Counter[int] = msgspec.field(default_factory=Counter)

    def add(self, other: "JobCounts") -> None:
        self.failed += other.failed
        self.seconds += other.seconds
        self.buckets.update(other.buckets)


def record(keys: Keys, now: float, tallies: Mapping[str, JobCounts]) -> list[Words]:
    """The commands that add these tallies."""
    t = time.gmtime(now)
    day, eight_hours = time.strftime("%Y%m%d", t), 8 * HOUR
    ours = {_key(keys, length, int(now)): kept + length for length, kept in KEPT.items()}
    theirs = {
        keys("sidekiq_counts", f"{day[2:]}|{t.tm_hour}:{t.tm_min:02}"): eight_hours,
        keys("sidekiq_counts", f"{day[2:]}|{t.tm_hour}:{t.tm_min // 10}"): 72 * HOUR,
        keys("sidekiq_counts", f"{day}|{t.tm_hour}:{t.tm_min}"): eight_hours,  # Sidekiq 7.
    }
    commands: list[Words] = []
    for job, tally in tallies.items():
        own = {
            "f": tally.failed,
            "us": round(tally.seconds * 1e6),
            **{str(i): n for i, n in tally.buckets.items()},
        }
        foreign = {
            "p": tally.failed + tally.buckets.total(),
            "f": tally.failed,
            "ms": round(tally.seconds * 1000),
        }
        for names, fields in (([*ours, keys("metrics")], own), (list(theirs), foreign)):
            commands += [
                ("HINCRBY", key, f"{job}|{name}", n)
                for key in names
                for name, n in fields.items()
                if n
            ]
        steps = [
            word
            for i, n in tally.buckets.items()
            for word in ("INCRBY", "u16", f"#{max(i - len(_FINE), 0)}", n)
        ]
        for key in (
            keys("sidekiq_times", f"{job}-{t.tm_mday}-{t.tm_hour}:{t.tm_min}"),
            keys("sidekiq_7_times", f"{job}-{t.tm_mday:02}-{t.tm_hour:02}:{t.tm_min}"),
        ):
            commands += [
                ("BITFIELD", key, "OVERFLOW", "SAT", *steps),
                ("EXPIRE", key, eight_hours),
            ] * bool(steps)
    return commands + [("EXPIRE", key, kept) for key, kept in (ours | theirs).items()] * bool(
        tallies
    )


def periods(keys: Keys, length: int, starts: Sequence[int]) -> Plan[list[dict[str, JobCounts]]]:
    """The tallies by job, for each of those minutes or hours."""
    names = [_key(keys, length, start) for start in starts]
    return list(map(_tallies, (yield from hashes(keys, names))))


def totals(keys: Keys) -> Plan[dict[str, JobCounts]]:
    """The tallies by job, for all time."""
    return _tallies(*(yield from hashes(keys, [keys("metrics")])))


def _key(keys: Keys, length: int, moment: int) -> str:
    return keys("metrics", f":{length}:{moment - moment % length}")


def _tallies(fields: Mapping[str, bytes]) -> dict[str, JobCounts]:
    tallies: dict[str, JobCounts] = {}
    for field, value in fields.items():
        job, _, name = field.rpartition("|")
        if not (job and value.isdigit()):
            continue
        tally = tallies.get(job) or tallies.setdefault(job, JobCounts())
        if name == "f":
            tally.failed = int(value)
        elif name == "us":
            tally.seconds = int(value) / 1e6
        elif name.isdecimal() and int(name) <= len(BOUNDS):
            tally.buckets[int(name)] = int(value)
    return tallies
