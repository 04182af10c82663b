"""Reads the sizes, usage and wait lists of limits. lua/features/ enforces them.

A limit's id is its name and its key, as "name|key".
"""

from contextlib import suppress

from .. import collections
from ..keys import Keys
from ..locations import Location
from ..pipeline import reads
from ..plans import Plan, send, texts
from ..scripts import Script

_USAGE = Script("limit_usage")

# Nothing indexes the keys of a limit, so they are found by scanning at most this many entries.
_MAX_SCANNED = 20_000
_SCAN_PAGE = 1000
_MAX_IDS = 1000
_IDS_PER_CALL = 100


def limit_sizes(keys: Keys, now: float) -> Plan[dict[str, tuple[int, float]]]:
    """Return the size and period of each limit that some worker has, by name."""
    (stored,) = yield from collections.hashes(keys, [keys("limits")])
    found = {}
    for name, raw in stored.items():
        with suppress(ValueError):
            size, period, lease_end = raw.split()
            if float(lease_end) >= now:
                found[name] = int(size), float(period)
    return found


def limit_usage(keys: Keys, periods: dict[str, float]) -> Plan[dict[str, tuple[int, int]]]:
    """Return, by id, how much of each limit is used and how many jobs wait for it.

    `periods` has the period of each limit to report, by name. Keys with waiting jobs come first.
    """
    ids = yield from _ids_in_use(keys, periods)
    counts = []
    for first in range(0, len(ids), _IDS_PER_CALL):
        args: list[str | float] = []
        for id in ids[first : first + _IDS_PER_CALL]:
            args += (id, periods[_name_in(id)])
        counts += yield from _USAGE.call(keys, *args)
    return {id: (used, waiting) for id, (used, waiting) in zip(ids, counts, strict=True)}


def blocking_limit(keys: Keys, jid: str, ids: list[str]) -> Plan[tuple[str, int, list[str]] | None]:
    """Find which of a job's limits it waits for.

    Returns that limit's id, the number of jobs ahead, and a few of the jobs that hold the limit.
    """
    (number,) = yield from reads(keys, [("HGET", keys("sequence_numbers"), jid)])
    if not number:
        return None
    # Jobs that need the same several limits form a wait group. Only its first is on a wait list.
    group = keys("wait_group", "\n".join(ids))
    first, rank_in_group = yield from reads(
        keys, [("ZRANGE", group, 0, 0), ("ZRANK", group, number)]
    )
    listed = first[0] if rank_in_group else number
    for id in ids:
        commands = [
            ("ZRANK", keys("wait_list", id), listed),
            ("SRANDMEMBER", keys("holders", id), 3),
        ]
        ahead, holders = yield from reads(keys, commands)
        if ahead is not None:
            return id, ahead + (rank_in_group or 0), sorted(texts(holders))
    return None


def _ids_in_use(keys: Keys, periods: dict[str, float]) -> Plan[list[str]]:
    timers = yield from _scan_some(keys, ("ZSCAN", keys("timers")), "limit *")
    limit_keys = yield from _scan_some(keys, ("SCAN",), keys.glob("sidework:*|*"))
    ids = [f"{name}|" for name in periods]
    ids += [timer.removeprefix("limit ") for timer in timers[::2]]
    for start in (keys("holders"), keys("starts")):
        ids += [key.removeprefix(start) for key in limit_keys if key.startswith(start)]
    return [id for id in dict.fromkeys(ids) if _name_in(id) in periods][:_MAX_IDS]


def _name_in(id: str) -> str:
    return id.partition("|")[0]


def _scan_some(keys: Keys, command: tuple[str, ...], pattern: str) -> Plan[list[str]]:
    found: list[str] = []
    cursor = b"0"
    for _ in range(_MAX_SCANNED // _SCAN_PAGE):
        cursor, page = yield from send(
            keys, *command, cursor, "MATCH", pattern, "COUNT", _SCAN_PAGE
        )
        found += texts(page)
        if cursor == b"0":
            break
    return found


def waiting_jobs(keys: Keys) -> Location:
    """Return the location of the jobs that wait for a limit."""
    return Location("waiting", "hash", keys("waiting"))
