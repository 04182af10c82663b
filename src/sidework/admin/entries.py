"""The forms of a stored job in the admin API.

A `FoundJob` is a payload with its location. A `Header` is the few fields of a payload that filters
and actions need. An `Entry` is what users see, which redaction.py makes. Other clients write to
Redis too, so a payload can be any bytes.
"""

import hashlib
from datetime import datetime
from typing import Any

import msgspec

from ..core.payload import UNREADABLE, Fields
from ..core.states import ListedState
from ..storage.locations import Location

DIGEST_PREFIX = "sha-"  # A payload without a jid is identified by this and its hash.


class Entry(msgspec.Struct, frozen=True, kw_only=True):
    """A job in Redis, with its secrets masked.

    In a list of jobs, long values are truncated, and `traceback` and `extra` are empty.
    `admin.job(id)` returns the complete entry.
    """

    id: str
    state: ListedState
    name: str = ""
    queue: str = ""
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    failures: int = 0
    """The number of failed attempts."""
    at: datetime | None = None
    """When the job is due, or when it died. In `Process.jobs`, when it started."""
    created_at: datetime | None = None
    enqueued_at: datetime | None = None
    failed_at: datetime | None = None
    """When the job last failed."""
    error_class: str = ""
    error_message: str = ""
    worker: str = ""
    progress: tuple[float, float | None] | None = None
    corrupt: str | None = None
    """The start of the stored text if it is not a valid job, and otherwise `None`."""
    cursor: str = ""
    """A position at or before this job. Pass it to `admin.job` to shorten the search."""
    traceback: list[str] = []
    """The traceback of the last error, with the innermost frame first."""
    extra: dict[str, Any] = {}
    """The payload's other fields."""


class FoundJob(msgspec.Struct, gc=False):
    """A payload, and where it was found."""

    location: Location
    raw: bytes
    position: Any = None  # Its score, hash field or index.
    cursor: str = ""
    overrides: dict[str, Any] = {}  # Fields of the Entry that do not come from the payload.


class Header(msgspec.Struct, gc=False):
    """The fields that filters and actions need. They decode much faster than a whole payload."""

    class_name: str = msgspec.field(name="class")
    args: msgspec.Raw
    wrapped: Any = None
    jid: Any = None
    queue: Any = None
    created_at: Any = None
    enqueued_at: Any = None
    failed_at: Any = None
    retried_at: Any = None
    expires_at: Any = None
    retry_count: Any = None
    error_class: Any = None
    error_message: Any = None

    @property
    def name(self) -> str:
        """The job's name. For an Active Job, it is that of the wrapped class."""
        return text_of(self.wrapped) or self.class_name


_OPEN_BRACKET = ord("[")
_decode_header = msgspec.json.Decoder(Header).decode


def parse_header(raw: bytes) -> Header | None:
    """Return a payload's header, or None if the payload is not a valid job."""
    try:
        header = _decode_header(raw)
    except UNREADABLE:
        return None
    if header.class_name and memoryview(header.args)[0] == _OPEN_BRACKET:
        return header
    return None


def text_of(value: object) -> str:
    """Return a field that should be a string, or "" if another client stored something else."""
    return value if type(value) is str else ""


def id_of(raw: bytes, header: Header | None) -> str:
    """Return the job's jid, or else an id made from a hash of its payload."""
    if header and (jid := text_of(header.jid)):
        return jid
    return DIGEST_PREFIX + hashlib.sha1(raw, usedforsecurity=False).hexdigest()[:20]


def queue_of(location: Location, header: Header | None) -> str:
    """Return the queue that the job is in, or else the one that its payload names."""
    if location.kind == "list":
        return location.name
    if header is None:
        return ""
    return text_of(header.queue) or "default"


def changed_between(header: Header, start: float, end: float) -> bool:
    """Return whether the job was created, was enqueued or failed after `start` and by `end`."""
    for at in (header.created_at, header.enqueued_at, header.failed_at, header.retried_at):
        if type(at) is float and start < at <= end:
            return True
        if type(at) is int and start * 1000 < at <= end * 1000:  # Sidekiq 8 uses milliseconds.
            return True
    return False


def batch_of(raw: bytes) -> object:
    """Return the id of the job's batch, or None."""
    return Fields(raw).get("ties", dict, {}).get("batch")


def lateness(raw: bytes, start: float) -> float:
    """Return how many seconds `start` is after the job's expiry, or 0 if it is in time."""
    fields = Fields(raw)
    if fields.get("ties", dict, {}).get("state"):  # A job with saved progress never expires.
        return 0
    expires_at: float = fields.get("expires_at", float, start)
    return max(start - expires_at, 0)
