"""A loop's position: its cursor, and what is needed to check that the cursor still applies.

A position is recorded after every item but encoded only when it is saved, so recording is cheap.
"""

import math
import re
from datetime import UTC, date, datetime
from decimal import Decimal
from hashlib import blake2b
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec

from ...serialization.values import ValueCodec

_CURSOR_CODEC = ValueCodec("The cursor")
_KEY_TYPES = frozenset({int, str, UUID})
_MIN_INTEGER, _MAX_INTEGER = -(10**100), 10**100


class LoopPosition(msgspec.Struct, gc=False):
    """How far a loop has got. It is never changed, as another thread may be saving it."""

    cursor: Any = None  # From `freeze`.
    last_item: Any = None  # For a loop over a sequence, a `snapshot` of the last item done.
    finished: bool = False
    site: str = ""  # The details of the loop's `CallSite`.


class _EncodedCursor(bytes):
    """A cursor that is already encoded."""


class _Fingerprint(str):
    """A snapshot that is already hashed."""


class StoredPosition(msgspec.Struct, array_like=True):
    """A position as it is stored in Redis."""

    cursor: msgspec.Raw
    fingerprint: str
    finished: bool
    site: str

    @classmethod
    def of(cls, position: LoopPosition) -> "StoredPosition":
        """Encode a position."""
        cursor = position.cursor
        raw = bytes(cursor) if type(cursor) is _EncodedCursor else _CURSOR_CODEC.dump(cursor)
        last_item = "" if position.last_item is None else fingerprint(position.last_item)
        return cls(msgspec.Raw(raw), last_item, position.finished, position.site)

    def position(self) -> LoopPosition:
        """Return the position. Its cursor is decoded only when it is used."""
        last_item = _Fingerprint(self.fingerprint) if self.fingerprint else None
        return LoopPosition(_EncodedCursor(self.cursor), last_item, self.finished, self.site)


def freeze(cursor: Any) -> Any:
    """Return the cursor in a form that cannot change or fail to encode. Raises ArgumentError."""
    if type(cursor) is int and _MIN_INTEGER < cursor < _MAX_INTEGER:
        return cursor  # The most common cursor is spared a call.
    if _can_encode_later(cursor):
        return cursor
    return _EncodedCursor(_CURSOR_CODEC.dump(cursor))


def unfreeze(frozen: Any) -> Any:
    """Return the cursor that was passed to `freeze`."""
    if type(frozen) is _EncodedCursor:
        return _CURSOR_CODEC.load(bytes(frozen))
    return frozen


def _can_encode_later(value: Any) -> bool:
    """Return whether a value is immutable and is sure to encode."""
    kind = type(value)
    if kind is int:
        return _MIN_INTEGER < value < _MAX_INTEGER  # type: ignore[no-any-return]
    if kind is str:  # Either test rules out a lone surrogate.
        return value.isascii() or value.isprintable()  # type: ignore[no-any-return]
    if kind is tuple:
        for part in value:  # noqa: SIM110 (twice as quick as all)
            if not _can_encode_later(part):
                return False
        return True
    if kind is datetime:
        zone = value.tzinfo
        if zone is None or zone is UTC:
            return True
        # Until 1972, some zones had offsets that RFC 3339 cannot write.
        return type(zone) is ZoneInfo and 1972 < value.year < 9999
    if kind is float:
        return math.isfinite(value)
    if kind is Decimal:
        return value.is_finite()  # type: ignore[no-any-return]
    return value is None or kind in (UUID, date, bytes)


def snapshot(item: Any) -> Any:
    """Return a value that identifies the item in any process.

    A row is identified by its key alone, because the job may well update it.
    """
    kind = type(item)
    if kind in _KEY_TYPES:
        return item
    key = item.get("id") if kind is dict else _row_key(item)
    if type(key) in _KEY_TYPES:
        return key
    try:
        return _encode_item(item)
    except (TypeError, ValueError, RecursionError):
        return _stable_repr(item)


def fingerprint(snapshot: Any) -> str:
    """Return a short hash of a snapshot, which is stored in its place."""
    if type(snapshot) is _Fingerprint:
        return str(snapshot)
    return blake2b(ascii(snapshot).encode(), digest_size=8).hexdigest()


def _row_key(item: Any) -> Any:
    return getattr(item, "pk", None) or getattr(item, "id", None)


def _stable_repr(item: Any) -> str:
    """Return the `repr` of the item's key, or else of the item, without memory addresses."""
    key = _row_key(item)
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(item if key is None else key))


_encode_item = msgspec.json.Encoder(enc_hook=_stable_repr, order="deterministic").encode
