"""The little that filters and moves need of a payload, which may be any bytes."""

import hashlib
from typing import Any

import msgspec

from ..core.payload import UNREADABLE, Fields
from ..storage.locations import Location

DIGEST = "sha-"  # Starts the id of an entry that has no jid.


class Header(msgspec.Struct, gc=False):
    """The fields that filters and moves need, which are quick to read."""

    kind: str = msgspec.field(name="class")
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
        return text(self.wrapped) or self.kind


_BRACKET = ord("[")
_decode_head = msgspec.json.Decoder(Header).decode


def head_of(raw: bytes) -> Header | None:
    """None for what is no job."""
    try:
        head = _decode_head(raw)
    except UNREADABLE:
        return None
    return head if head.kind and memoryview(head.args)[0] == _BRACKET else None


def text(value: object) -> str:
    """A field that should be text, and in a foreign payload may not be."""
    return value if type(value) is str else ""


def id_of(raw: bytes, head: Header | None) -> str:
    return (head and text(head.jid)) or DIGEST + hashlib.sha1(
        raw, usedforsecurity=False
    ).hexdigest()[:20]


def queue_of(place: Location, head: Header | None) -> str:
    if place.kind == "list":
        return place.name
    return (text(head.queue) or "default") if head else ""


def changed_between(head: Header, start: float, end: float) -> bool:
    """Whether the job was made, enqueued or failed after `start` and by `end`."""
    for stamp in (head.created_at, head.enqueued_at, head.failed_at, head.retried_at):
        if type(stamp) is float and start < stamp <= end:
            return True
        if type(stamp) is int and start * 1000 < stamp <= end * 1000:  # Sidekiq 8's milliseconds.
            return True
    return False


def batch_of(raw: bytes) -> object:
    return Fields(raw).get("ties", dict, {}).get("batch")


def lateness(raw: bytes, start: float) -> float:
    """By how many seconds a start at that time misses the job's `expires`. One that has saved state never does."""
    fields = Fields(raw)
    return (
        0
        if fields.get("ties", dict, {}).get("state")
        else max(start - fields.get("expires_at", float, start), 0)
    )
