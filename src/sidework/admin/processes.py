"""Lists the worker processes, including Sidekiq's, and sends them signals through Redis."""

import math
from collections.abc import Collection, Iterable
from datetime import datetime

import msgspec

from ..core.errors import ArgumentError
from ..core.payload import UNREADABLE, Fields
from ..storage import stats
from ..storage.locations import Location
from ..storage.plans import Plan
from ..storage.scan import Cursor
from .context import AdminContext, is_ours, moment
from .entries import Entry, FoundJob
from .query import cursor_of
from .redaction import describe
from .spelling import hint_for

_SILENT_AFTER = 30  # Seconds. Sidekiq sends a heartbeat every ten.


class Process(msgspec.Struct, frozen=True, kw_only=True):
    """A worker process, as of its last heartbeat."""

    identity: str
    hostname: str
    pid: int | None
    tag: str
    version: str
    ours: bool
    """`True` for a sidework worker, and `False` for a Sidekiq process."""
    queues: list[str]
    concurrency: int
    busy: int
    quiet: bool
    silent: bool
    """Whether the process has sent no heartbeat for 30 seconds."""
    rss: int
    """The resident memory, in bytes."""
    started_at: datetime | None
    beat_at: datetime | None
    jobs: list[Entry]

    @property
    def taking(self) -> bool:
        """Whether the process is fetching jobs, which means that it is neither quiet nor silent."""
        return not (self.quiet or self.silent)


def processes(
    context: AdminContext, *, jobs: bool = True, only: Collection[str] | None = None
) -> Plan[list[Process]]:
    """Return the worker processes, including Sidekiq's, sorted by identity.

    `only` is a list of the identities to return. With `jobs=False`, it does not read each
    process's running jobs, which is faster.
    """
    if isinstance(only, str):
        raise ArgumentError(f"Pass the identities as a list: [{only!r}].")
    registered = yield from stats.registrations(context.store.keys, jobs, only)
    found = {identity: each for identity, each in registered.items() if "info" in each.fields}
    now = yield from context.now()
    work = [
        _running_job(context, identity, raw)
        for identity, registration in found.items()
        for raw in registration.work
    ]
    running: dict[str, list[Entry]] = {identity: [] for identity in found}
    for entry in (yield from describe(context, work)):
        running[entry.worker].append(entry)
    return [
        _process(identity, found[identity].fields, running[identity], now)
        for identity in sorted(found)
    ]


def quiet(context: AdminContext, identities: Iterable[str] | None = None) -> Plan[list[str]]:
    """Tell workers to stop fetching jobs, and return the identities of those that were told.

    `identities` defaults to all sidework workers. Raises `ArgumentError` for an unknown identity.
    """
    return _signal(context, identities, "TSTP")


def stop(
    context: AdminContext, identities: Iterable[str] | None = None, *, drain: bool = False
) -> Plan[list[str]]:
    """Tell workers to shut down, and return the identities of those that were told.

    `identities` defaults to all sidework workers. With `drain=True`, they first run the jobs that
    are queued now. Raises `ArgumentError` for an unknown identity, or if a Sidekiq process is told
    to drain.
    """
    return _signal(context, identities, "QUIT" if drain else "TERM")


def dump(context: AdminContext, identities: Iterable[str] | None = None) -> Plan[list[str]]:
    """Tell workers to log the stack of every running job, and return their identities.

    `identities` defaults to all sidework workers. Raises `ArgumentError` for an unknown identity.
    """
    return _signal(context, identities, "TTIN")


def _signal(context: AdminContext, identities: Iterable[str] | None, name: str) -> Plan[list[str]]:
    if isinstance(identities, str):
        raise ArgumentError(f"Pass the identities as a list: [{identities!r}].")
    known = {process.identity: process for process in (yield from processes(context, jobs=False))}
    if identities is None:
        chosen = [identity for identity, process in known.items() if process.ours]
    else:
        chosen = list(dict.fromkeys(identities))
    for identity in chosen:
        if identity not in known:
            hint = hint_for(str(identity), known) if known else "None is running."
            raise ArgumentError(f"There is no process {identity!r}. {hint}")
        if name == "QUIT" and not known[identity].ours:
            raise ArgumentError(
                f"{identity!r} is not a sidework process, so it cannot drain. "
                "Stop it without draining."
            )
    yield from stats.signal(context.store.keys, chosen, name)
    return chosen


def _fields(raw: bytes) -> Fields:
    try:
        return Fields(raw)
    except UNREADABLE:
        return Fields(b"{}")


def _number(raw: bytes | None) -> float:
    """Parse a stored number. Returns 0 if it is missing, invalid or not finite."""
    try:
        number = float(raw or 0)
    except ValueError:
        return 0
    return number if math.isfinite(number) else 0


def _running_job(context: AdminContext, identity: str, raw: bytes) -> FoundJob:
    """Parse one of the running jobs that a process reports with its heartbeat."""
    work = _fields(raw)
    payload = work.get("payload", str | dict, "")
    overrides = {
        "queue": work.get("queue", str, ""),
        "at": moment(work.get("run_at", float)),
        "progress": work.get("progress", tuple[float, float | None]),
    }
    raw = payload.encode() if isinstance(payload, str) else msgspec.json.encode(payload)
    location = Location("running", "hash", context.store.keys("worker", identity), identity)
    return FoundJob(location, raw, cursor=cursor_of(location, Cursor()), overrides=overrides)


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
