"""Reads whole sets and hashes of any size, in short calls."""

from collections.abc import Sequence

from .keys import Keys
from .pipeline import reads
from .plans import Plan, pairs


def members(keys: Keys, key: str) -> Plan[list[str]]:
    """Return the members of a set, sorted."""
    (found,) = yield from _scan(keys, "SSCAN", [key], 1000)
    return sorted({member.decode(errors="replace") for member in found})


def scored_members(keys: Keys, key: str) -> Plan[list[str]]:
    """Return the members of a sorted set, sorted by name."""
    (found,) = yield from _scan(keys, "ZSCAN", [key], 1000)
    return sorted(pairs(found))


def scores(keys: Keys, key: str) -> Plan[dict[str, float]]:
    """Return the scores of a sorted set, by member."""
    (found,) = yield from _scan(keys, "ZSCAN", [key], 1000)
    return {member: float(score) for member, score in pairs(found).items()}


def hashes(keys: Keys, names: Sequence[str], count: int = 1000) -> Plan[list[dict[str, bytes]]]:
    """Return the fields of each hash, read about `count` at a time. A missing hash is empty."""
    return list(map(pairs, (yield from _scan(keys, "HSCAN", names, count))))


def _scan(keys: Keys, command: str, names: Sequence[str], count: int) -> Plan[list[list[bytes]]]:
    """Return all that a scan finds in each key. It may find an item twice."""
    found: list[list[bytes]] = [[] for _ in names]
    cursors = dict.fromkeys(range(len(names)), b"0")
    while cursors:
        commands = [
            (command, names[index], cursor, "COUNT", count) for index, cursor in cursors.items()
        ]
        replies = yield from reads(keys, commands)
        for index, reply in zip(list(cursors), replies, strict=True):
            cursors[index], items = reply or (b"0", [])
            found[index] += items
            if cursors[index] == b"0":
                del cursors[index]
    return found
