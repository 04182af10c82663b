"""Values that a job stores for later: its result, its steps' results, its cursors.

With an annotation they travel as arguments do. Without one, a value of a few common types that JSON lacks
is written with a description of itself: `{"$type": ["tuple", "datetime", null], "$value": [...]}`.
"""

import sys
import types
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any, TypedDict
from uuid import UUID

import msgspec

from ..core.definition import Definition
from ..core.errors import ArgumentError
from .arguments import Signature
from .codec import Codec
from .fast_path import never, plain_proof
from .timezones import with_zones, zones_of
from .types import MISFITS, encode

_NAMED = {kind.__name__: kind for kind in (datetime, date, time, timedelta, Decimal, UUID, bytes)}
_MARK = b'{"$type":'
_ZONES = "$zones"
_UNTYPED = plain_proof(sys.maxsize)


class ValueCodec:
    """One such value's codec. `label` names the value in errors."""

    def __init__(self, label: str, kind: Any = Any) -> None:
        self._label = label
        self._codec = None if kind in (Any, object) else Codec(label, kind)
        self._timed = self._codec is not None and not self._codec.shape.timeless
        self._proof = _UNTYPED if self._codec is None else {}  # The codec's is made on first use.

    @classmethod
    def returned_by(cls, fn: Callable[..., Any], label: str) -> "ValueCodec":
        """By the function's return annotation, if it has one. Raises ArgumentError if that cannot be served."""
        signature = Signature(label, fn)
        try:
            written = fn if isinstance(fn, type) else signature.inspected.return_annotation
        except (TypeError, ValueError):  # Many built-in functions have no signature.
            return cls(label)
        return cls(label, signature.annotation(label, written))

    def dump(self, value: Any) -> bytes:
        """Raises ArgumentError if the value would not come back as it is."""
        try:
            if (test := self._proof.get(type(value), never)) is None:
                return encode(value)
            if test(value) and not (raw := encode(value)).startswith(_MARK):
                return raw
        except MISFITS:
            pass  # The codec says why.
        if self._codec is not None:
            raw = self._codec.dump(value)
            self._proof = self._codec.proof
            return raw
        try:
            described = _describe(value)
        except RecursionError:
            raise ArgumentError(
                f"{self._label}: it is nested too deeply, or contains itself."
            ) from None
        raw = _codec(self._label, encode(described)).dump(value)
        if described is None and not raw.startswith(_MARK):
            return raw
        parts = {"$type": encode(described), "$value": raw, _ZONES: zones_of(value, raw)}
        return encode({name: msgspec.Raw(part) for name, part in parts.items() if part})

    def dump_within(self, value: Any, limit: int) -> tuple[bytes, bytes]:
        """`dump`, for at most so many bytes, and the zones that must be stored beside that, if any."""
        if len(raw := self.dump(value)) > limit:
            raise ArgumentError(
                f"Its {len(raw):,} bytes are over the limit of {limit:,}: return a key instead."
            )
        return raw, zones_of(value, raw) if self._timed else b""

    def load(self, raw: bytes, zones: bytes | None = None) -> Any:
        if self._codec is not None:
            return with_zones(self._codec.load(raw), zones) if zones else self._codec.load(raw)
        if not raw.startswith(_MARK):
            return msgspec.json.decode(raw)
        parts = msgspec.json.decode(raw, type=dict[str, msgspec.Raw])
        value = _codec(self._label, bytes(parts["$type"])).load(parts["$value"])
        return with_zones(value, parts[_ZONES]) if _ZONES in parts else value


@cache
def result_codec(definition: Definition) -> ValueCodec:
    """Raises ArgumentError if the job's return annotation cannot be served."""
    return ValueCodec.returned_by(definition.fn, f"The result of {definition.name}")


def _describe(value: Any) -> Any:
    """None for plain JSON, and for whatever this cannot describe, which the codec then refuses."""
    kind = type(value)
    if kind is tuple:
        return ["tuple", *map(_describe, value)]
    if kind is list:
        items = list(map(_describe, value))
        described = next(filter(None, items), None)
        return described and ["list", described]
    if kind is dict and all(type(key) is str for key in value):
        fields = {key: _describe(item) for key, item in value.items()}
        return fields if any(fields.values()) else None
    return kind.__name__ if _NAMED.get(kind.__name__) is kind else None


def _annotation(described: Any) -> Any:
    if isinstance(described, list):
        container = tuple if described[0] == "tuple" else list
        return types.GenericAlias(container, tuple(map(_annotation, described[1:])))
    if isinstance(described, dict):
        return TypedDict("dict", {key: _annotation(item) for key, item in described.items()})  # type: ignore[operator]
    return _NAMED[described] if described else Any


@lru_cache(256)
def _codec(label: str, described: bytes) -> Codec:
    return Codec(label, _annotation(msgspec.json.decode(described)))
