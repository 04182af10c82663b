"""A job as Redis stores it: Sidekiq's JSON object, with a few fields of our own.

`jid`, `ties` and `queue` are written first and the arguments last. Scripts search for a field from
either end, so they never have to scan a large value.
"""

import time
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import Any

import msgspec
from msgspec.structs import replace

from ..serialization.codec import Codec
from ..serialization.types import encode
from .ids import due_prefix, new_id
from .options import Options

LARGE = 1 << 14  # Bytes from which it pays to avoid each copy or scan of a payload.
ID_LENGTH = 24

# A rewrite puts the fields that scripts read or set first. Scripts would not find them between
# another client's large field and the arguments. The error's texts may be long, so they come last
# of these.
_IDENTITY = ("jid", "ties", "queue", "enqueued_at", "class", "wrapped")
_STATE = ("expires_at", "due_by", "cancelled", "crashes", "retry_count", "failed_at", "verdict")
_FIRST = dict.fromkeys((*_IDENTITY, *_STATE, "error_class", "error_message", "error_backtrace"))
_MAY_BE_LARGE = ("meta", "zones", "args", "kwargs")
_IMMEDIATE_PAYLOAD = b'{"jid":"%%b",%b,"created_at":%b,"enqueued_at":%b,"args":%%b}'
_DELAYED_PAYLOAD = b'{"jid":"%%b",%b,"created_at":%b,"args":%%b}'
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
    verdict: Any = None  # A failure of the last run that recovery has recorded for its process.
    ties: Any = None
    keep_result: Any = None  # False if the enqueue has turned off the job's own keep_result.


parse = msgspec.json.Decoder(Payload).decode
_parse_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decoder = cache(lambda kind: msgspec.json.Decoder(kind).decode)

# The errors from reading bytes that are not a valid job.
UNREADABLE = (msgspec.MsgspecError, ValueError, RecursionError)


class SkimmedPayload(Payload):
    """A payload that was parsed on the assumption that its arguments reach to its end.

    If they decode, the assumption was right. If they do not, use `parse` before any conclusion.
    """


_parse_head = msgspec.json.Decoder(SkimmedPayload).decode
# By a payload's last two bytes: the field that they seem to close, and how that field starts.
_LAST_FIELD = {b"]}": ("args", b',"args":['), b"}}": ("kwargs", b',"kwargs":{')}
_LONGEST_HEAD = 2000


def skim(raw: bytes, job_names: Container[str]) -> Payload:
    """Parse a large payload without scanning its arguments, if they seem to come last.

    The scan would add 20 to 30% to a worker's CPU time for a job with 100 KB or 1 MB of text.
    A payload whose class is not in `job_names` is parsed in full.
    """
    ending = raw[-2:]
    if ending not in _LAST_FIELD:
        return parse(raw)
    field, opening = _LAST_FIELD[ending]
    position = raw.find(opening, 0, _LONGEST_HEAD)
    if position > 0:
        bracket = position + len(opening) - 1
        with suppress(*UNREADABLE):
            payload = _parse_head(raw[: bracket + 1] + ending)  # With that field left empty.
            setattr(payload, field, msgspec.Raw(memoryview(raw)[bracket:-1]))
            if payload.name in job_names:
                return payload
    return parse(raw)


class Fields:
    """All the fields of a payload, decoded on demand. A rewrite keeps unchanged fields' bytes."""

    def __init__(self, raw: bytes) -> None:
        self._fields = _parse_fields(raw)

    def get(self, name: str, kind: Any = Any, default: Any = None) -> Any:
        """Return a field's value, or `default` if it is absent or not of the type `kind`."""
        if name not in self._fields:
            return default
        try:
            return _decoder(kind)(self._fields[name])
        except UNREADABLE:
            return default

    def moment(self, name: str) -> float | None:
        """Return a time field as epoch seconds. Sidekiq 8 writes integer milliseconds."""
        value: float | None = self.get(name, int | float)
        if isinstance(value, int):
            return value / 1000 if value.bit_length() < 64 else None
        return value

    @property
    def failures(self) -> int:
        """How many of the job's attempts have failed."""
        if "retry_count" not in self._fields:
            return 0
        failures: int = self.get("retry_count", int, -1) + 1
        # Sidekiq's pages need a retry_count on every job in `retry`, even on one that only waits
        # for a worker that knows its name. That wait is not a failure.
        if self.get("uncounted", bool, False):
            failures -= 1
        return max(failures, 0)

    def rewrite(self, changes: Mapping[str, Any]) -> bytes:
        """Return the payload with these fields set, or removed where the value is None."""
        fields: dict[str, Any] = {**_FIRST, **self._fields, **changes}
        for name in _MAY_BE_LARGE:
            fields[name] = fields.pop(name, None)  # This moves it to the end.
        return encode({name: value for name, value in fields.items() if value is not None})


def patched(raw: bytes, changes: Mapping[str, Any], without: Iterable[str] = ()) -> bytes:
    """Return the payload with fields set and removed. The others keep their bytes and order."""
    fields = _parse_fields(raw)
    fields.update(changes)
    for name in without:
        fields.pop(name, None)
    return encode(fields)


def dump_meta(meta: Mapping[str, Any]) -> msgspec.Raw | None:
    """Return the `meta` field's JSON, or None if it is empty. Raises `ArgumentError`."""
    return msgspec.Raw(_META.dump(meta)) if meta else None


class Route(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """Where a new job goes. Its relative times are resolved by Redis's clock."""

    queue: str
    delay: float | None = None
    at: float | None = None
    expires_in: float | None = None
    tied: bool = False
    shard: int | None = None  # In a Cluster, any number that selects the shard with its ties' keys.


class Envelope:
    """The route, and the part of the payload that is the same for every enqueue of a job.

    Payloads are made with `%` from bytes that are encoded once, as this is the enqueue's hot path.
    """

    __slots__ = ("_head", "_is_immediate", "route", "route_json")

    def __init__(self, head: bytes, route: Route) -> None:
        self._head = head  # JSON fields without their braces, and with every "%" doubled.
        self.route = route
        self.route_json = encode(route)
        self._is_immediate = route.delay is None and route.at is None

    @classmethod
    def of(cls, options: Options) -> "Envelope":
        """Return the envelope of a job with these options and no ties."""
        fields: dict[str, Any] = {
            "queue": options.queue,
            "class": options.name,
            "retry": True if options.retry is None else options.retry,
        }
        expires_in = None
        if isinstance(options.expires, datetime):
            fields["expires_at"] = options.expires.timestamp()
        else:
            expires_in = options.expires
        for name in options.turned_off:
            fields[name] = False
        if options.meta:
            fields["meta"] = dump_meta(options.meta)
        head = encode(fields)[1:-1].replace(b"%", b"%%")
        return cls(head, Route(options.queue, options.delay or None, options.at, expires_in))

    def tied(self, ties: Mapping[str, Any], route: Route) -> "Envelope":
        """Return the envelope of the same job with these ties, and this route."""
        head = b'"ties":%b,%b' % (encode(ties).replace(b"%", b"%%"), self._head)
        return Envelope(head, replace(route, tied=True))

    def later_route(self) -> str:
        """Return the route for a job that a script enqueues later."""
        route = self.route
        if not route.delay and not route.at:
            route = replace(route, at=0.0)  # This makes the script set `enqueued_at`.
        return encode(route).decode()

    def new_id(self) -> str:
        """Return a new job id. That of a delayed job starts with its due time, to find it fast."""
        jid = new_id()
        if self._is_immediate:
            return jid
        prefix = self._due_prefix()
        return prefix + jid[len(prefix) :]

    def payload_format(self) -> bytes:
        """Return the payload as of now, with one `%b` for the jid and one for the arguments."""
        # The time ends in 1 because Ruby would drop a trailing zero, and Sidekiq finds a job by
        # encoding it again.
        now = b"%.5f1" % time.time()
        if self._is_immediate:
            return _IMMEDIATE_PAYLOAD % (self._head, now, now)
        return _DELAYED_PAYLOAD % (self._head, now)

    def bulk_payload_format(self) -> bytes:
        """Return a `payload_format` that takes any new id, and adds the due time to it itself."""
        if self._is_immediate:
            return self.payload_format()
        prefix = self._due_prefix()
        jid_format = f"{prefix}%.{ID_LENGTH - len(prefix)}b".encode()
        return self.payload_format().replace(b"%b", jid_format, 1)

    def _due_prefix(self) -> str:
        if self.route.delay is not None:
            return due_prefix(time.time() + self.route.delay)
        return due_prefix(self.route.at or 0.0)
