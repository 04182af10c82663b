"""What an operator reads of one shard beside its jobs, and the switches that an operator sets there."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec

from ..core.errors import Unavailable
from . import collections
from .keys import Keys
from .locations import Location, Where, places
from .pipeline import AT_ONCE, Words, reads, writes
from .plans import Plan, send
from .scan import sizes
from .scripts import Script

_FORGET, _WAITED = Script("forget"), Script("waited")

# Running jobs to read at once. Ours are recorded cut short, and Sidekiq's whole.
_OUR_WORK, _FOREIGN_WORK = 200, 1


class QueueStats(msgspec.Struct):
    """One shard's part of a queue. `next` is JSON with at least the times of its next job."""

    size: int = 0
    paused: bool = False
    next: bytes | None = None


class Registration(msgspec.Struct):
    """What a process has written for Sidekiq's pages."""

    fields: dict[str, bytes]
    work: list[bytes]


def now(keys: Keys) -> Plan[float]:
    """The time by Redis's clock."""
    seconds, micros = yield from send(keys, "TIME")
    return int(seconds) + int(micros) / 1e6


def sized_places(keys: Keys, where: Where) -> Plan[list[tuple[Keys, Location, int]]]:
    found = yield from places(keys, where)
    return [
        (keys, place, size)
        for place, size in zip(found, (yield from sizes(keys, found)), strict=True)
    ]


def counters(keys: Keys, suffixes: Sequence[str]) -> Plan[list[tuple[int, int]]]:
    """Attempts processed and failed, for each of "" (ever) and ":YYYY-MM-DD"."""
    names = [keys("stat", name + suffix) for suffix in suffixes for name in ("processed", "failed")]
    values = [
        int(raw) if raw and raw.isdigit() else 0
        for raw in (yield from reads(keys, [("GET", n) for n in names]))
    ]
    return list(zip(values[::2], values[1::2], strict=True))


def recovered(keys: Keys) -> Plan[int]:
    (raw,) = yield from reads(keys, [("GET", keys("stat", "recovered"))])
    return int(raw) if raw and raw.isdigit() else 0


def lines(keys: Keys) -> Plan[dict[str, QueueStats]]:
    """The queues by name, with those that are paused and have never had a job."""
    found: dict[str, QueueStats] = {}
    for _, place, size in (yield from sized_places(keys, "queued")):
        found.setdefault(place.name, QueueStats()).size += size
    full = [name for name, line in found.items() if line.size]
    raws: list[bytes] = []
    while len(raws) < len(full):
        raws += yield from _WAITED.call(keys, *full[len(raws) : len(raws) + AT_ONCE])
    for name, raw in zip(full, raws, strict=True):
        found[name].next = raw
    for name in (yield from paused_queues(keys)):
        found.setdefault(name, QueueStats()).paused = True
    return found


def paused_queues(keys: Keys) -> Plan[list[str]]:
    return collections.members(keys, keys("paused"))


def queue_names(keys: Keys) -> Plan[list[str]]:
    """The queues that have had a job or are paused."""
    return (yield from collections.members(keys, keys("queues"))) + (yield from paused_queues(keys))


def set_paused(keys: Keys, queue: str, paused: bool) -> Plan[None]:
    yield from send(keys, "SADD" if paused else "SREM", keys("paused"), queue)
    yield from writes(keys, [("SPUBLISH", keys("news"), "tick")])


def forget_queue(keys: Keys, queue: str) -> Plan[None]:
    yield from _FORGET.call(keys, queue)


def registrations(
    keys: Keys, with_work: bool, only: Collection[str] | None = None
) -> Plan[dict[str, Registration]]:
    """By identity. A member of `processes` whose hash has expired is left out."""
    names = yield from collections.members(keys, keys("processes"))
    names = names if only is None else sorted(set(only).intersection(names))
    hashes = yield from collections.hashes(keys, [keys("process", name) for name in names])
    found = {
        name: Registration(fields, []) for name, fields in zip(names, hashes, strict=True) if fields
    }
    for suffix in (":work", ":workers") if with_work else ():  # Sidekiq renamed this hash in 6.4.2.
        for count in (_OUR_WORK, _FOREIGN_WORK):
            busy = [name for name, each in found.items() if _work_to_read(each) == count]
            hashes = yield from collections.hashes(
                keys, [keys("process", name + suffix) for name in busy], count
            )
            for name, work in zip(busy, hashes, strict=True):
                found[name].work = list(work.values())
    return found


def _work_to_read(process: Registration) -> int:
    if process.work or process.fields.get("busy") == b"0":
        return 0
    is_ours = b'"version":"sidework' in process.fields.get("info", b"")
    return _OUR_WORK if is_ours else _FOREIGN_WORK


def signal(keys: Keys, identities: Sequence[str], name: str) -> Plan[None]:
    """Leave a signal for each process, and wake those that are ours."""
    commands: list[Words] = []
    for identity in identities:
        inbox = keys("process", f"{identity}-signals")
        commands += [
            ("LPUSH", inbox, name),
            ("EXPIRE", inbox, 60),
            ("SPUBLISH", keys("presence", identity), "tick"),
        ]
    for identity, pushed in zip(identities, (yield from writes(keys, commands))[::3], strict=True):
        if pushed is None:
            raise Unavailable(f"Redis refused the signal for {identity!r}. Check the user's ACL.")


def publish_parameters(keys: Keys, by_job: Mapping[str, Sequence[str]]) -> list[Words]:
    return [
        ("HSET", keys("parameters"), job, msgspec.json.encode(names))
        for job, names in by_job.items()
    ]


def parameters(keys: Keys, jobs: Collection[str]) -> Plan[dict[str, bytes]]:
    """What workers have published of those jobs."""
    replies = yield from reads(keys, [("HGET", keys("parameters"), job) for job in jobs])
    return {job: reply for job, reply in zip(jobs, replies, strict=True) if reply}


def server_facts(keys: Keys) -> Plan[dict[str, str]]:
    """The fields of INFO and a few settings, as far as the server will say."""
    facts: dict[str, str] = {}
    if info := (yield from _if_allowed(keys, "INFO")):
        facts |= (line.partition(":")[::2] for line in info.decode(errors="replace").splitlines())
    for name in ("save", "cluster-require-full-coverage"):
        if setting := (yield from _if_allowed(keys, "CONFIG", "GET", name)):
            facts[name] = setting[1].decode()
    return facts


def _if_allowed(keys: Keys, *words: str) -> Plan[Any]:
    try:
        return (yield from send(keys, *words))
    except Unavailable:
        yield from now(keys)  # Raises if it was no refusal but an outage.
        return None
