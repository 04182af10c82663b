"""The processes that work on this server, Ruby's too, and orders to them."""

import math
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import datetime

import msgspec

from ..core.errors import ArgumentError
from ..core.payload import UNREADABLE, Fields
from ..storage import stats
from ..storage.locations import Location
from ..storage.plans import Plan
from ..storage.scan import Cursor
from .context import AdminContext, is_ours, moment
from .entries import Entry, FoundJob, describe
from .query import cursor_of
from .spelling import nearest

_SILENT_AFTER = 30  # Seconds. Sidekiq beats every ten.


class Process(msgspec.Struct, frozen=True, kw_only=True):
    """A worker process, as of its last heartbeat."""

    identity: str
    hostname: str
    pid: int | None
    tag: str
    version: str
    ours: bool
    """False for Sidekiq's."""
    queues: list[str]
    concurrency: int
    busy: int
    quiet: bool
    silent: bool
    """It has sent no heartbeat for 30 s."""
    rss: int
    """In bytes."""
    started_at: datetime | None
    beat_at: datetime | None
    jobs: list[Entry]

    @property
    def taking(self) -> bool:
        """Whether it takes new jobs."""
        return not (self.quiet or self.silent)


def processes(
    site: AdminContext, *, jobs: bool = True, only: Collection[str] | None = None
) -> Plan[list[Process]]:
    """Every process, or `only` those with these identities, with the jobs that it runs unless `jobs` is false."""
    if isinstance(only, str):
        raise ArgumentError(f"Give the identities as a list: [{only!r}].")
    registered = yield from stats.registrations(site.store.keys, jobs, only)
    found = {identity: each for identity, each in registered.items() if "info" in each.fields}
    now = yield from site.now()
    running: dict[str, list[Entry]] = {identity: [] for identity in found}
    work = [_sighting(site, identity, raw) for identity, each in found.items() for raw in each.work]
    for entry in (yield from describe(site, work)):
        running[entry.worker].append(entry)
    return [
        _process(identity, found[identity].fields, running[identity], now)
        for identity in sorted(found)
    ]


def quiet(site: AdminContext, identities: Iterable[str] | None = None) -> Plan[list[str]]:
    """Have those processes, or all of sidework's, take no more jobs. Gives the identities that were told."""
    return _signal(site, identities, "TSTP")


def stop(
    site: AdminContext, identities: Iterable[str] | None = None, *, drain: bool = False
) -> Plan[list[str]]:
    """Have those processes, or all of sidework's, end: with `drain`, once they have run what is queued now."""
    return _signal(site, identities, "QUIT" if drain else "TERM")


def dump(site: AdminContext, identities: Iterable[str] | None = None) -> Plan[list[str]]:
    """Have those processes, or all of sidework's, write the stack of every job to their logs."""
    return _signal(site, identities, "TTIN")


def _signal(site: AdminContext, identities: Iterable[str] | None, name: str) -> Plan[list[str]]:
    if isinstance(identities, str):
        raise ArgumentError(f"Give the identities as a list: [{identities!r}].")
    known = {process.identity: process for process in (yield from processes(site, jobs=False))}
    chosen = (
        [each for each in known if known[each].ours]
        if identities is None
        else list(dict.fromkeys(identities))
    )
    for identity in chosen:
        if identity not in known:
            hint = nearest(str(identity), known) if known else "None is running."
            raise ArgumentError(f"There is no process {identity!r}. {hint}")
        if name == "QUIT" and not known[identity].ours:
            raise ArgumentError(
                f"{identity!r} is not a sidework process, so it cannot drain. Stop it without that."
            )
    yield from stats.signal(site.store.keys, chosen, name)
    return chosen


def _fields(raw: bytes) -> Fields:
    try:
        return Fields(raw)
    except UNREADABLE:
        return Fields(b"{}")


def _number(raw: bytes | None) -> float:
    with suppress(ValueError):
        return number if math.isfinite(number := float(raw or 0)) else 0
    return 0


def _sighting(site: AdminContext, identity: str, raw: bytes) -> FoundJob:
    work = _fields(raw)
    payload = work.get("payload", str | dict, "")
    known = {
        "queue": work.get("queue", str, ""),
        "at": moment(work.get("run_at", float)),
        "progress": work.get("progress", tuple[float, float | None]),
    }
    raw = payload.encode() if isinstance(payload, str) else msgspec.json.encode(payload)
    place = Location("running", "hash", site.store.keys("worker", identity), identity)
    return FoundJob(place, raw, cursor=cursor_of(place, Cursor()), known=known)


def _process(identity: str, fields: dict[str, bytes], jobs: list[Entry], now: float) -> Process:
    info, beat = _fields(fields["info"]), _number(fields.get("beat"))
    return Process(
        identity=identity,
        hostname=info.get("hostname", str, ""),
        pid=info.get("pid", int),
        tag=info.get("tag", str, ""),
        version=info.get("version", str, ""),
        ours=is_ours(info),
        queues=info.get("queues", list[str], []),
        concurrency=int(_number(fields.get("concurrency"))) or info.get("concurrency", int, 0),
        busy=int(_number(fields.get("busy"))),
        quiet=fields.get("quiet") == b"true",
        silent=now - beat > _SILENT_AFTER,
        rss=int(_number(fields.get("rss"))) * 1024,
        started_at=moment(info.get("started_at", float)),
        beat_at=moment(beat or None),
        jobs=sorted(jobs, key=lambda job: job.at.timestamp() if job.at else 0),
    )
