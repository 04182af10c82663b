"""What an operator reads of batches, periodic calls, limits and unique locks, and freeing such a lock."""

from collections.abc import Iterable
from contextlib import suppress

import msgspec

from . import collections
from .keys import Keys
from .pipeline import reads
from .plans import Plan, pairs, send
from .scripts import Script

_UNLOCK = Script("unlock")
_USAGE = Script("usage")
_LOOK_AT = (
    20_000  # Keys or timers. Nothing indexes the keys of a limit, and a full scan has no bound.
)
_MOST_IDS = 1000
_PAGE = 1000


class Schedule(msgspec.Struct, frozen=True):
    """A periodic call's description, when a worker last had it, and its last tick."""

    id: str
    description: bytes
    seen: float
    last: float | None


def unfinished_batches(keys: Keys, offset: int, limit: int) -> Plan[tuple[list[str], int]]:
    """Some ids, the newest first, and how many there are in all."""
    key = keys("batches")
    ids: list[bytes] = []
    while True:
        first, count = offset + len(ids), min(limit - len(ids), _PAGE)
        page, total = yield from reads(
            keys, [("ZREVRANGE", key, first, first + count - 1), ("ZCARD", key)]
        )
        ids += page or ()
        if len(ids) >= limit or len(page or ()) < count:
            return _texts(ids), total or 0


def schedules(keys: Keys) -> Plan[list[Schedule]]:
    seen = yield from _scores(keys, keys("schedules"))
    for digest, heartbeat in (yield from _scores(keys, keys("schedule_sets"))).items():
        for id in seen.keys() & (
            yield from collections.members(keys, keys("schedule_set", digest))
        ):
            seen[id] = max(seen[id], heartbeat)
    # A description has a payload, so each is a command of its own: `reads` stops when it has enough.
    commands = [("HMGET", keys("periodic"), id, id.partition(" ")[0]) for id in seen]
    found = []
    for id, reply in zip(seen, (yield from reads(keys, commands)), strict=True):
        description, last = reply or (None, None)
        with suppress(ValueError):
            if description:
                found.append(Schedule(id, description, seen[id], float(last) if last else None))
    return found


def _scores(keys: Keys, key: str) -> Plan[dict[str, float]]:
    found: dict[str, float] = {}
    cursor = None
    while cursor != b"0":
        (reply,) = yield from reads(keys, [("ZSCAN", key, cursor or 0, "COUNT", _PAGE)])
        cursor, page = reply or (b"0", [])
        found |= {member: float(score) for member, score in pairs(page).items()}
    return found


def limit_sizes(keys: Keys, now: float) -> Plan[dict[str, tuple[int, float]]]:
    """The size and the period of each limit that some worker has."""
    (stored,) = yield from collections.hashes(keys, [keys("limits")])
    sizes = {}
    for name, raw in stored.items():
        with suppress(ValueError):
            n, per, lease = raw.split()
            if float(lease) >= now:
                sizes[name] = int(n), float(per)
    return sizes


def limit_usage(keys: Keys, periods: dict[str, float]) -> Plan[dict[str, tuple[int, int]]]:
    """By "name|key": how much of the limit is used, and how many jobs wait for it. Keys with a line come first."""
    timers = yield from _scan_some(keys, ("ZSCAN", keys("timers")), "limit *")
    found = yield from _scan_some(keys, ("SCAN",), keys.glob("sidework:*|*"))
    ids = [f"{name}|" for name in periods] + [
        timer.removeprefix("limit ") for timer in _texts(timers[::2])
    ]
    for start in (keys("holders"), keys("starts")):
        ids += [key.removeprefix(start) for key in _texts(found) if key.startswith(start)]
    ids = [id for id in dict.fromkeys(ids) if id.partition("|")[0] in periods][:_MOST_IDS]
    counts = []
    for first in range(0, len(ids), 100):
        words = [
            word for id in ids[first : first + 100] for word in (id, periods[id.partition("|")[0]])
        ]
        counts += yield from _USAGE.call(keys, *words)
    return {id: (used, waiting) for id, (used, waiting) in zip(ids, counts, strict=True)}


def _scan_some(keys: Keys, command: tuple[str, ...], pattern: str) -> Plan[list[bytes]]:
    found: list[bytes] = []
    cursor = b"0"
    for _ in range(_LOOK_AT // _PAGE):
        cursor, page = yield from send(keys, *command, cursor, "MATCH", pattern, "COUNT", _PAGE)
        found += page
        if cursor == b"0":
            break
    return found


def blocking_limit(keys: Keys, jid: str, ids: list[str]) -> Plan[tuple[str, int, list[str]] | None]:
    """The limit in whose line a job waits, how many are ahead of it, and some of the jobs that hold it."""
    (ticket,) = yield from reads(keys, [("HGET", keys("tickets"), jid)])
    if not ticket:
        return None
    party = keys("party", "\n".join(ids))  # Only its first stands in a line.
    first, behind = yield from reads(keys, [("ZRANGE", party, 0, 0), ("ZRANK", party, ticket)])
    for id in ids:
        ahead, holders = yield from reads(
            keys,
            [
                ("ZRANK", keys("line", id), first[0] if behind else ticket),
                ("SRANDMEMBER", keys("holders", id), 3),
            ],
        )
        if ahead is not None:
            return id, ahead + (behind or 0), sorted(_texts(holders or ()))
    return None


def dead_members(keys: Keys, batch: str) -> Plan[list[str]]:
    """A few of them."""
    (ids,) = yield from reads(keys, [("SRANDMEMBER", keys("batch", f"{batch}:dead"), 3)])
    return sorted(_texts(ids or ()))


def lock_holder(keys: Keys, key: str) -> Plan[str | None]:
    (jid,) = yield from reads(keys, [("HGET", keys("locks"), key)])
    return None if jid is None else _texts([jid])[0]


def locks(keys: Keys, limit: int) -> Plan[tuple[dict[str, str], int]]:
    """About so many holders by unique key, and how many there are in all."""
    found: dict[str, str] = {}
    cursor, key = b"0", keys("locks")
    while True:
        reply, total = yield from reads(
            keys, [("HSCAN", key, cursor, "COUNT", min(limit, _PAGE)), ("HLEN", key)]
        )
        cursor, page = reply or (b"0", [])
        found |= {name: jid.decode(errors="replace") for name, jid in pairs(page).items()}
        if cursor == b"0" or len(found) >= limit:
            return found, total or 0


def unlock(keys: Keys, jid: str) -> Plan[bool]:
    """Free the unique key that the job holds, if any."""
    return bool((yield from _UNLOCK.once(keys, jid)))


def _texts(raws: Iterable[bytes]) -> list[str]:
    return [raw.decode(errors="replace") for raw in raws]
