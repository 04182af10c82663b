"""Converts the values that a job stores for later: its result, its steps' results, its cursors.

With an annotation, they are encoded as arguments are. Without one, a few common types that JSON
lacks are stored with a description: `{"$type": ["tuple", "datetime", null], "$value": [...]}`.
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
from .fast_path import never, plain_json_checks
from .timezones import with_zones, zones_of
from .types import encode

_DESCRIBABLE = {
    cls.__name__: cls for cls in (datetime, date, time, timedelta, Decimal, UUID, bytes)
}
_DESCRIBED_PREFIX = b'{"$type":'
_PLAIN_JSON = plain_json_checks(max_depth=sys.maxsize)


class ValueCodec:
    """The codec for a stored value with the annotation `kind`. `label` names it in errors."""

    def __init__(self, label: str, kind: Any = Any) -> None:
        self._label = label
        self._codec = None if kind in (Any, object) else Codec(label, kind)
        self._may_hold_times = self._codec is not None and self._codec.type_codec.may_hold_times
        # An annotation's checks are built on first use.
        self._checks = _PLAIN_JSON if self._codec is None else {}

    @classmethod
    def returned_by(cls, fn: Callable[..., Any], label: str) -> "ValueCodec":
        """Return the codec for what a function returns.

        Raises ArgumentError if its return annotation is not supported.
        """
        signature = Signature(label, fn)
        try:
            annotation = fn if isinstance(fn, type) else signature.inspected.return_annotation
        except (TypeError, ValueError):  # Many built-in functions have no signature.
            return cls(label)
        return cls(label, signature.resolve(label, annotation))

    def dump(self, value: Any) -> bytes:
        """Return the value as JSON. Raises ArgumentError if it would not decode unchanged."""
        try:
            check = self._checks.get(type(value), never)
            if check is None:
                return encode(value)
            if check(value):
                raw = encode(value)
                if not raw.startswith(_DESCRIBED_PREFIX):
                    return raw
        except Exception:
            pass  # The codec below reports what is wrong.
        if self._codec is None:
            return self._dump_with_description(value)
        raw = self._codec.dump(value)
        self._checks = self._codec.checks
        return raw

    def _dump_with_description(self, value: Any) -> bytes:
        try:
            description = _describe(value)
        except RecursionError:
            message = f"{self._label}: it is nested too deeply, or contains itself."
            raise ArgumentError(message) from None
        raw_description = encode(description)
        raw = _described_codec(self._label, raw_description).dump(value)
        if description is None and not raw.startswith(_DESCRIBED_PREFIX):
            return raw
        parts = {"$type": raw_description, "$value": raw, "$zones": zones_of(value, raw)}
        return encode({name: msgspec.Raw(part) for name, part in parts.items() if part})

    def dump_within(self, value: Any, limit: int) -> tuple[bytes, bytes]:
        """Return the value as JSON, and the time zones to store beside it, or b"" for none.

        Raises ArgumentError as `dump` does, and if the JSON has more than `limit` bytes.
        """
        raw = self.dump(value)
        if len(raw) > limit:
            raise ArgumentError(
                f"Its {len(raw):,} bytes are over the limit of {limit:,}: return a key instead."
            )
        zones = zones_of(value, raw) if self._may_hold_times else b""
        return raw, zones

    def load(self, raw: bytes, zones: bytes | None = None) -> Any:
        """Return the value that `dump` or `dump_within` encoded."""
        if self._codec is not None:
            value = self._codec.load(raw)
            return with_zones(value, zones) if zones else value
        if not raw.startswith(_DESCRIBED_PREFIX):
            return msgspec.json.decode(raw)
        parts = msgspec.json.decode(raw, type=dict[str, msgspec.Raw])
        value = _described_codec(self._label, bytes(parts["$type"])).load(parts["$value"])
        return with_zones(value, parts["$zones"]) if "$zones" in parts else value


@cache
def result_codec(definition: Definition) -> ValueCodec:
    """Return the codec for a job's result. Raises ArgumentError for an unsupported annotation."""
    return ValueCodec.returned_by(definition.fn, f"The result of {definition.name}")


def _describe(value: Any) -> Any:
    """Return a description of the value's type.

    It is None for plain JSON, and also for an unsupported type, which the codec then rejects.
    """
    cls = type(value)
    if cls is tuple:
        return ["tuple", *map(_describe, value)]
    if cls is list:
        descriptions = [each for each in map(_describe, value) if each]
        return ["list", descriptions[0]] if descriptions else None
    if cls is dict and all(type(key) is str for key in value):
        fields = {key: _describe(item) for key, item in value.items()}
        return fields if any(fields.values()) else None
    return cls.__name__ if _DESCRIBABLE.get(cls.__name__) is cls else None


def _annotation_for(description: Any) -> Any:
    """Return the annotation that a description stands for."""
    if isinstance(description, list):
        container = tuple if description[0] == "tuple" else list
        return types.GenericAlias(container, tuple(map(_annotation_for, description[1:])))
    if isinstance(description, dict):
        fields = {key: _annotation_for(item) for key, item in description.items()}
        return TypedDict("dict", fields)  # type: ignore[operator]
    return _DESCRIBABLE[description] if description else Any


@lru_cache(256)
def _described_codec(label: str, raw_description: bytes) -> Codec:
    return Codec(label, _annotation_for(msgspec.json.decode(raw_description)))
