"""A job as Redis holds it: Sidekiq's JSON object, with a few fields of our own.

`jid`, `ties` and `queue` are written first and the arguments last. Scripts look for a field from
either end, and pass over nothing large.
"""

import time
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import Any

import msgspec

from ..serialization.codec import Codec
from ..serialization.types import encode
from .ids import due_prefix, new_id
from .options import Options

LARGE = 1 << 14  # Bytes from which each pass over a payload is worth saving.

_LAST_FIELDS = {b"]}": ("args", b',"args":['), b"}}": ("kwargs", b',"kwargs":{')}
# What scripts read or set. They would not find it between another client's large field and the
# arguments. The error's texts may be long, so they come after the rest.
_IDENTITY = ("jid", "ties", "queue", "enqueued_at", "class", "wrapped")
_STATE = ("expires_at", "due_by", "cancelled", "crashes", "retry_count", "failed_at", "verdict")
_FIRST = dict.fromkeys((*_IDENTITY, *_STATE, "error_class", "error_message", "error_backtrace"))
_MAY_BE_LARGE = ("meta", "zones", "args", "kwargs")
_ABSENT = msgspec.Raw()
_META = Codec("meta", Any)


class Payload(msgspec.Struct, gc=False):
    """The fields that a worker needs before it starts a job."""

    name: str = msgspec.field(name="class")
    args: msgspec.Raw
    kwargs: msgspec.Raw = _ABSENT
    zones: msgspec.Raw = _ABSENT
    jid: Any = ""
    expires_at: Any = None
    verdict: Any = (
        None  # Left by recovery: the last run failed in a way that its process could not record.
    )
    ties: Any = None
    keep_result: Any = None  # False if the enqueue has turned off the job's own keep_result.


parse = msgspec.json.Decoder(Payload).decode
_parse_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decoder = cache(lambda kind: msgspec.json.Decoder(kind).decode)

# What reading bytes that are no job can raise.
UNREADABLE = (msgspec.MsgspecError, ValueError, RecursionError)


class Guess(Payload):
    """A payload whose arguments were taken to reach its end. If they decode, they do."""


_parse_head = msgspec.json.Decoder(Guess).decode


def parse_large(raw: bytes, known: Container[str]) -> Payload:
    """`parse`. Passing over the arguments costs nearly as much as decoding them, so if they come last, it does not."""
    name, opening = _LAST_FIELDS.get(raw[-2:], ("", b""))
    if name and (at := raw.find(opening, 0, 2000)) > 0:
        start = at + len(opening) - 1
        with suppress(*UNREADABLE):
            payload = _parse_head(raw[: start + 1] + raw[-2:])
            setattr(payload, name, msgspec.Raw(memoryview(raw)[start:-1]))
            if payload.name in known:
                return payload
    return parse(raw)


class Fields:
    """Every field of a payload. A rewrite keeps the bytes of those that it does not change."""

    def __init__(self, raw: bytes) -> None:
        self._fields = _parse_fields(raw)

    def get(self, name: str, kind: Any = Any, default: Any = None) -> Any:
        """A field's value, or `default` if it is absent or not of that type."""
        if name not in self._fields:
            return default
        try:
            return _decoder(kind)(self._fields[name])
        except UNREADABLE:
            return default

    def moment(self, name: str) -> float | None:
        """A time field as epoch seconds. Sidekiq 8 writes them as integer milliseconds."""
        value: float | None = self.get(name, int | float)
        if isinstance(value, int):
            return value / 1000 if value.bit_length() < 64 else None
        return value

    @property
    def failures(self) -> int:
        """How many attempts the job has spent."""
        if "retry_count" not in self._fields:
            return 0
        # Sidekiq's pages need a retry_count in `retry`, even on a job that only waits to be known.
        return max(self.get("retry_count", int, -1) + 1 - self.get("uncounted", bool, False), 0)

    def rewrite(self, changes: Mapping[str, Any]) -> bytes:
        """The payload with these fields set, or removed where the value is None."""
        fields: dict[str, Any] = {**_FIRST, **self._fields, **changes}
        for name in _MAY_BE_LARGE:
            fields[name] = fields.pop(name, None)
        return encode({name: value for name, value in fields.items() if value is not None})


def patched(raw: bytes, changes: Mapping[str, Any], without: Iterable[str] = ()) -> bytes:
    """The payload with some fields set and some removed. The others keep their bytes and their order."""
    fields = _parse_fields(raw)
    fields.update(changes)
    for name in without:
        fields.pop(name, None)
    return encode(fields)


def dump_meta(meta: Mapping[str, Any]) -> msgspec.Raw | None:
    """The `meta` field, which is left out when empty. Raises ArgumentError."""
    return msgspec.Raw(_META.dump(meta)) if meta else None


class Route(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """Where a new job goes, and what Redis's clock has to settle on the way."""

    queue: str
    delay: float | None = None
    at: float | None = None
    expires_in: float | None = None
    tied: bool = False
    shard: int | None = (
        None  # In a Cluster: any number that picks the shard which has the keys of its ties.
    )


class Envelope:
    """All of a payload that stays the same from one enqueue of a job to the next."""

    __slots__ = ("_at_once", "_head", "route", "route_json")

    def __init__(self, head: bytes, route: Route) -> None:
        self._head, self.route, self.route_json = head, route, encode(route)
        self._at_once = route.delay is None and route.at is None

    @classmethod
    def of(cls, options: Options) -> "Envelope":
        expires = options.expires
        fields = {
            "queue": options.queue,
            "class": options.name,
            "retry": True if options.retry is None else options.retry,
            "expires_at": expires.timestamp() if isinstance(expires, datetime) else None,
            **dict.fromkeys(options.turned_off, False),
            "meta": dump_meta(options.meta),
        }
        head = encode({name: value for name, value in fields.items() if value is not None})[1:-1]
        expires_in = None if isinstance(expires, datetime) else expires
        return cls(
            head.replace(b"%", b"%%"),
            Route(options.queue, options.delay or None, options.at, expires_in),
        )

    def tied(self, ties: Mapping[str, Any], route: Route) -> "Envelope":
        """Return the envelope of the same job with these ties, and this route."""
        head = b'"ties":%b,%b' % (encode(ties).replace(b"%", b"%%"), self._head)
        return Envelope(head, msgspec.structs.replace(route, tied=True))

    def later_route(self) -> str:
        """The route for when a script enqueues the job, which then sets `enqueued_at`."""
        route = self.route
        return encode(
            route if route.delay or route.at else msgspec.structs.replace(route, at=0.0)
        ).decode()

    def new_id(self) -> str:
        fresh = new_id()
        return fresh if self._at_once else (due := self._due()) + fresh[len(due) :]

    def payload_format(self) -> bytes:
        """The payload as of now, with a `%b` for the jid and one for the arguments."""
        # Ruby would drop a trailing zero, and Sidekiq finds a job by encoding it again.
        stamp = b"%.5f1" % time.time()
        if self._at_once:
            return b'{"jid":"%%b",%b,"created_at":%b,"enqueued_at":%b,"args":%%b}' % (
                self._head,
                stamp,
                stamp,
            )
        return b'{"jid":"%%b",%b,"created_at":%b,"args":%%b}' % (self._head, stamp)

    def bulk_payload_format(self) -> bytes:
        """The same, but it makes the jid itself, from any fresh one."""
        if self._at_once:
            return self.payload_format()
        return self.payload_format().replace(
            b"%b", f"{(due := self._due())}%.{24 - len(due)}b".encode(), 1
        )

    def _due(self) -> str:
        route = self.route
        return due_prefix(route.at or 0.0 if route.delay is None else time.time() + route.delay)
