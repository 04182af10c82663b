"""Reads a shard's counters, queues, processes and server settings; pauses queues; sends signals."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec

from ..core.errors import Unavailable
from ..core.states import ListedState
from . import collections
from .keys import Keys
from .locations import Location, locations
from .pipeline import AT_ONCE, Words, reads, writes
from .plans import Plan, send
from .scan import sizes
from .scripts import Script

_REMOVE_QUEUE = Script("remove_queue")
_NEXT_JOBS = Script("enqueue_times")

# How many running jobs to read in one call. sidework records them shortened, and Sidekiq whole.
_SIDEWORK_WORK_PAGE = 200
_SIDEKIQ_WORK_PAGE = 1


class QueueStats(msgspec.Struct):
    """One shard's part of a queue. `next` is JSON with at least the times of its next job."""

    size: int = 0
    paused: bool = False
    next: bytes | None = None


class Registration(msgspec.Struct):
    """What a process has stored for Sidekiq's Busy page: its hash, and its running jobs."""

    fields: dict[str, bytes]
    work: list[bytes]


def now(keys: Keys) -> Plan[float]:
    """Return the time by Redis's clock."""
    seconds, micros = yield from send(keys, "TIME")
    return int(seconds) + int(micros) / 1e6


def sized_locations(keys: Keys, state: ListedState) -> Plan[list[tuple[Keys, Location, int]]]:
    """Return the shard, the location and the number of jobs for each location of a state."""
    found = yield from locations(keys, state)
    counts = yield from sizes(keys, found)
    return [(keys, location, count) for location, count in zip(found, counts, strict=True)]


def counters(keys: Keys, suffixes: Sequence[str]) -> Plan[list[tuple[int, int]]]:
    """Return the processed and failed attempts for each suffix: "" (ever) or ":YYYY-MM-DD"."""
    names = [name + suffix for suffix in suffixes for name in ("processed", "failed")]
    values = yield from _read_counters(keys, names)
    return list(zip(values[::2], values[1::2], strict=True))


def recovered(keys: Keys) -> Plan[int]:
    """Return how many jobs have been recovered from dead workers."""
    return (yield from _read_counters(keys, ["recovered"]))[0]


def _read_counters(keys: Keys, names: Sequence[str]) -> Plan[list[int]]:
    replies = yield from reads(keys, [("GET", keys("stat", name)) for name in names])
    return [int(raw) if raw and raw.isdigit() else 0 for raw in replies]


def queue_stats(keys: Keys) -> Plan[dict[str, QueueStats]]:
    """Return the queues by name, including paused ones that have never had a job."""
    found: dict[str, QueueStats] = {}
    for _, location, size in (yield from sized_locations(keys, "queued")):
        found.setdefault(location.name, QueueStats()).size += size
    with_jobs = [name for name, queue in found.items() if queue.size]
    raws: list[bytes] = []
    while len(raws) < len(with_jobs):
        raws += yield from _NEXT_JOBS.call(keys, *with_jobs[len(raws) : len(raws) + AT_ONCE])
    for name, raw in zip(with_jobs, raws, strict=True):
        found[name].next = raw
    for name in (yield from paused_queues(keys)):
        found.setdefault(name, QueueStats()).paused = True
    return found


def paused_queues(keys: Keys) -> Plan[list[str]]:
    """Return the names of the paused queues."""
    return collections.members(keys, keys("paused"))


def queue_names(keys: Keys) -> Plan[list[str]]:
    """Return the queues that have had a job or are paused. A name may occur twice."""
    used = yield from collections.members(keys, keys("queues"))
    return used + (yield from paused_queues(keys))


def set_paused(keys: Keys, queue: str, paused: bool) -> Plan[None]:
    """Pause or resume a queue, and notify the workers."""
    yield from send(keys, "SADD" if paused else "SREM", keys("paused"), queue)
    yield from writes(keys, [("SPUBLISH", keys("notifications"), "tick")])


def remove_queue(keys: Keys, queue: str) -> Plan[None]:
    """Remove an empty queue from the set of queues."""
    yield from _REMOVE_QUEUE.call(keys, queue)


def registrations(
    keys: Keys, with_work: bool, only: Collection[str] | None = None
) -> Plan[dict[str, Registration]]:
    """Return the processes by identity. One whose hash has expired is left out."""
    names = yield from collections.members(keys, keys("processes"))
    if only is not None:
        names = sorted(set(only).intersection(names))
    hashes = yield from collections.hashes(keys, [keys("process", name) for name in names])
    found = {
        name: Registration(fields, []) for name, fields in zip(names, hashes, strict=True) if fields
    }
    if with_work:
        for suffix in (":work", ":workers"):  # Sidekiq renamed this hash in 6.4.2.
            yield from _add_work(keys, found, suffix)
    return found


def _add_work(keys: Keys, processes: dict[str, Registration], suffix: str) -> Plan[None]:
    """Read the running jobs of each busy process for which none have been found yet."""
    by_page_size: dict[int, list[str]] = {_SIDEWORK_WORK_PAGE: [], _SIDEKIQ_WORK_PAGE: []}
    for name, process in processes.items():
        if not process.work and process.fields.get("busy") != b"0":
            is_sidework = b'"version":"sidework' in process.fields.get("info", b"")
            by_page_size[_SIDEWORK_WORK_PAGE if is_sidework else _SIDEKIQ_WORK_PAGE].append(name)
    for page_size, names in by_page_size.items():
        work_keys = [keys("process", name + suffix) for name in names]
        hashes = yield from collections.hashes(keys, work_keys, page_size)
        for name, work in zip(names, hashes, strict=True):
            processes[name].work = list(work.values())


def signal(keys: Keys, identities: Sequence[str], name: str) -> Plan[None]:
    """Store a signal for each process, and wake those that are sidework workers."""
    commands: list[Words] = []
    for identity in identities:
        signals = keys("process", f"{identity}-signals")
        commands += [
            ("LPUSH", signals, name),
            ("EXPIRE", signals, 60),
            ("SPUBLISH", keys("presence", identity), "tick"),
        ]
    replies = yield from writes(keys, commands)
    for identity, pushed in zip(identities, replies[::3], strict=True):
        if pushed is None:
            raise Unavailable(f"Redis refused the signal for {identity!r}. Check the user's ACL.")


def publish_parameters(keys: Keys, by_job: Mapping[str, Sequence[str]]) -> list[Words]:
    """Return the commands that store each job's parameter names."""
    return [
        ("HSET", keys("parameters"), job, msgspec.json.encode(names))
        for job, names in by_job.items()
    ]


def parameters(keys: Keys, jobs: Collection[str]) -> Plan[dict[str, bytes]]:
    """Return the parameter names, as JSON, that workers have published for these jobs."""
    replies = yield from reads(keys, [("HGET", keys("parameters"), job) for job in jobs])
    return {job: reply for job, reply in zip(jobs, replies, strict=True) if reply}


def server_facts(keys: Keys) -> Plan[dict[str, str]]:
    """Return the fields of INFO and a few settings, as far as the server allows."""
    facts: dict[str, str] = {}
    if info := (yield from _send_if_allowed(keys, "INFO")):
        for line in info.decode(errors="replace").splitlines():
            name, _, value = line.partition(":")
            facts[name] = value
    for name in ("save", "cluster-require-full-coverage"):
        if setting := (yield from _send_if_allowed(keys, "CONFIG", "GET", name)):
            facts[name] = setting[1].decode()
    return facts


def _send_if_allowed(keys: Keys, *words: str) -> Plan[Any]:
    try:
        return (yield from send(keys, *words))
    except Unavailable:
        yield from now(keys)  # This raises if the server is down, and did not just refuse.
        return None
