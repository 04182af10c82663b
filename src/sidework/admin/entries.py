"""From the bytes in Redis, which may be anything, to what an operator is shown."""

import hashlib
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import msgspec

from ..core.failures import unpack
from ..core.payload import UNREADABLE, Fields
from ..storage.places import Place, Where
from ..storage.plans import Plan
from .masking import Veil, before_secrets
from .site import Site, moment

DIGEST = "sha-"  # Starts the id of an entry that has no jid.


class Entry(msgspec.Struct, frozen=True, kw_only=True):
    """A job, with its secrets masked. In a list, long values are cut short and the last two fields are empty."""

    id: str
    state: Where
    name: str = ""
    queue: str = ""
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    failures: int = 0
    """How many attempts it has spent."""
    at: datetime | None = None
    """When it is due, when it died, or for a process's job when it started."""
    created_at: datetime | None = None
    enqueued_at: datetime | None = None
    failed_at: datetime | None = None
    """When it last failed."""
    error_class: str = ""
    error_message: str = ""
    worker: str = ""
    progress: tuple[float, float | None] | None = None
    corrupt: str | None = None
    """If the entry is no job: the start of its text."""
    cursor: str = ""
    """At or just before this job. Passed back, it saves a search from the start."""
    traceback: list[str] = []
    """Innermost frame first."""
    extra: dict[str, Any] = {}
    """The payload's other fields."""


class Head(msgspec.Struct, gc=False):
    """The fields that filters and moves need, which are quick to read."""

    kind: str = msgspec.field(name="class")
    args: msgspec.Raw
    wrapped: Any = None
    jid: Any = None
    queue: Any = None
    enqueued_at: Any = None
    expires_at: Any = None
    retry_count: Any = None
    error_class: Any = None
    error_message: Any = None

    @property
    def name(self) -> str:
        return text(self.wrapped) or self.kind


class Sighting(msgspec.Struct, gc=False):
    """A payload, and what is known of it from where it was."""

    place: Place
    raw: bytes
    mark: Any = None
    cursor: str = ""
    known: dict[str, Any] = {}  # Fields of the Entry.


_BRACKET = ord("[")
_decode_head = msgspec.json.Decoder(Head).decode
_SHOWN = {"class", "jid", "queue", "args", "kwargs", "created_at", "enqueued_at", "failed_at", "retried_at"}
_SHOWN |= {"retry_count", "error_class", "error_message", "error_backtrace"}


def head_of(raw: bytes) -> Head | None:
    """None for what is no job."""
    try:
        head = _decode_head(raw)
    except UNREADABLE:
        return None
    return head if head.kind and memoryview(head.args)[0] == _BRACKET else None


def text(value: object) -> str:
    """A field that should be text, and in a foreign payload may not be."""
    return value if type(value) is str else ""


def id_of(raw: bytes, head: Head | None) -> str:
    return (head and text(head.jid)) or DIGEST + hashlib.sha1(raw, usedforsecurity=False).hexdigest()[:20]


def queue_of(place: Place, head: Head | None) -> str:
    if place.kind == "list":
        return place.name
    return (text(head.queue) or "default") if head else ""


def lateness(raw: bytes, start: float) -> float:
    """By how many seconds a start at that time misses the job's `expires`. One that has saved state never does."""
    fields = Fields(raw)
    return 0 if fields.get("ties", dict, {}).get("state") else max(start - fields.get("expires_at", float, start), 0)


def describe(site: Site, sightings: Sequence[Sighting], brief: bool = True, reveal: bool = False) -> Plan[list[Entry]]:
    heads = [head_of(each.raw) for each in sightings]
    names = yield from site.parameters({head.name for head in heads if head})
    return [
        _entry(each, head, names.get(head.name, ()) if head else (), Veil(brief, reveal), brief)
        for each, head in zip(sightings, heads, strict=True)
    ]


def veil_of(raw: bytes, names: Sequence[str]) -> Veil:
    """A brief one that knows the secrets in a job's arguments, for other values that may repeat them."""
    veil = Veil(brief=True, reveal=False)
    if head := head_of(raw):
        _contents(raw, head, names, veil, brief=True)
    return veil


def _entry(sighting: Sighting, head: Head | None, names: Sequence[str], veil: Veil, brief: bool) -> Entry:
    place, raw = sighting.place, sighting.raw
    known: dict[str, Any] = {
        "id": id_of(raw, head),
        "state": place.where,
        "queue": queue_of(place, head),
        "at": moment(float(sighting.mark)) if place.kind == "zset" else None,
        "worker": place.name if place.where == "running" else "",
        "cursor": sighting.cursor,
        **sighting.known,
    }
    try:
        if head is not None:
            return Entry(**known, **_contents(raw, head, names, veil, brief))
    except UNREADABLE:
        pass
    return Entry(**known, corrupt=before_secrets(raw[: 200 if brief else 10_000].decode(errors="backslashreplace")))


def _contents(raw: bytes, head: Head, names: Sequence[str], veil: Veil, brief: bool) -> dict[str, Any]:
    fields, args = Fields(raw), msgspec.json.decode(head.args)
    if head.wrapped and args and isinstance(args[0], dict) and isinstance(args[0].get("arguments"), list):
        args = args[0]["arguments"]  # Active Job's.
    contents = {
        "name": head.name[:1000],
        "args": veil.arguments(args, names),
        "kwargs": veil.value(fields.get("kwargs", dict, {})),
        "failures": fields.failures,
        "created_at": moment(fields.moment("created_at")),
        "enqueued_at": moment(fields.moment("enqueued_at")),
        "failed_at": moment(fields.moment("retried_at") or fields.moment("failed_at")),
        "error_class": text(head.error_class)[:200],
    }
    if not brief:
        lines = fields.get("error_backtrace", list[str]) or unpack(fields.get("error_backtrace", str, ""))
        others = {name: value for name, value in msgspec.json.decode(raw).items() if name not in _SHOWN}
        contents |= {"extra": veil.value(others), "traceback": [veil.text(line) for line in lines]}
    return contents | {"error_message": veil.text(text(head.error_message), 300 if brief else None)}
