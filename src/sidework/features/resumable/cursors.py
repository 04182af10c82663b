"""Where a loop stands. It is noted after every item and encoded only when saved, so it must be cheap to note."""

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

# A frozen cursor, a snapshot of the last item done or None, whether the loop is finished, and its site's details.
Position = tuple[Any, Any, bool, str]

_CURSOR = ValueCodec("The cursor")
_KEYS = frozenset({int, str, UUID})
_HUGE = 10**100


class Frozen(bytes):
    """A cursor that is encoded already."""


class Fingerprint(str):
    """A snapshot that is hashed already."""


class Saved(msgspec.Struct, array_like=True):
    """A position as Redis has it."""

    cursor: msgspec.Raw
    fingerprint: str
    finished: bool
    site: str

    @classmethod
    def of(cls, position: Position) -> "Saved":
        cursor, item, finished, site = position
        raw = bytes(cursor) if type(cursor) is Frozen else _CURSOR.dump(cursor)
        return cls(msgspec.Raw(raw), "" if item is None else fingerprint(item), finished, site)

    def position(self) -> Position:
        return Frozen(self.cursor), Fingerprint(self.fingerprint) or None, self.finished, self.site


def freeze(cursor: Any) -> Any:
    """A cursor that cannot change any more and is sure to encode. Raises ArgumentError."""
    return cursor if _is_sure(cursor) else Frozen(_CURSOR.dump(cursor))


def thaw(frozen: Any) -> Any:
    return _CURSOR.load(bytes(frozen)) if type(frozen) is Frozen else frozen


def _is_sure(value: Any) -> bool:
    kind = type(value)
    if kind is int:
        return -_HUGE < value < _HUGE  # type: ignore[no-any-return]
    if kind is str:
        return value.isascii() or value.isprintable()  # type: ignore[no-any-return]
    if kind is tuple:
        for part in value:  # noqa: SIM110 (twice as quick as all)
            if not _is_sure(part):
                return False
        return True
    if kind is datetime:  # Until 1972, some zones had offsets that RFC 3339 cannot write.
        zone = value.tzinfo
        return zone is None or zone is UTC or (type(zone) is ZoneInfo and 1972 < value.year < 9999)
    if kind is float:
        return math.isfinite(value)
    return value is None or kind in (UUID, date, bytes) or (kind is Decimal and value.is_finite())


def snapshot(item: Any) -> Any:
    """What identifies an item in any process. A row goes by its key alone, since the job may well update it."""
    kind = type(item)
    if kind in _KEYS:
        return item
    key = item.get("id") if kind is dict else getattr(item, "pk", None) or getattr(item, "id", None)
    if type(key) in _KEYS:
        return key
    try:
        return _encode(item)
    except (TypeError, ValueError, RecursionError):
        return _describe(item)


def fingerprint(snapshot: Any) -> str:
    if type(snapshot) is Fingerprint:
        return str(snapshot)
    return blake2b(ascii(snapshot).encode(), digest_size=8).hexdigest()


def _describe(item: Any) -> str:
    key = getattr(item, "pk", None) or getattr(item, "id", None)
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(item if key is None else key))


_encode = msgspec.json.Encoder(enc_hook=_describe, order="deterministic").encode
