"""What ISO 8601 text leaves out of a `datetime` or a `time`: its ZoneInfo, and its fold.

`==` overlooks both, but arithmetic does not. They are listed beside the JSON, which stays readable in any language:
`{"0.start": ["Europe/Berlin", 0]}`.
"""

import dataclasses
import re
from collections import deque
from collections.abc import Callable
from datetime import datetime, time
from typing import Any
from zoneinfo import ZoneInfo

import msgspec

Zones = dict[str, tuple[str | None, int]]

_SCALARS = frozenset({str, int, float, bool, type(None)})
_UNORDERED = (
    "*"  # The step to a member of a set, or to a key. A time behind one is told by its text.
)
_has_clock = re.compile(rb":\d\d:").search
_decode = msgspec.json.Decoder(Zones).decode


def zones_of(value: Any, *raws: bytes) -> bytes:
    """The list for a value that was written as `raws`. Empty if it needs none."""
    if not any(map(_has_clock, raws)):
        return b""
    zones: Zones = {}

    def note(path: str, moment: Any) -> Any:
        key = moment.tzinfo.key if isinstance(moment.tzinfo, ZoneInfo) else None
        if key or (moment.fold and moment.tzinfo is None):
            zones[path] = (key, moment.fold)
        return moment

    _visit(value, "", note)
    return msgspec.json.encode(zones) if zones else b""


def with_zones(value: Any, listed: bytes | msgspec.Raw) -> Any:
    """A value that has just been read, with its times as they were written."""
    zones = _decode(listed)

    def restore(path: str, moment: Any) -> Any:
        if path not in zones:
            return moment
        key, fold = zones[path]
        zoned = moment.replace(tzinfo=ZoneInfo(key) if key else None, fold=fold)
        # If this host's rules for the zone differ from the writer's, the moment counts.
        return zoned if zoned.utcoffset() == moment.utcoffset() else moment.astimezone(zoned.tzinfo)

    return _visit(value, "", restore)


def _visit(value: Any, path: str, change: Callable[[str, Any], Any]) -> Any:
    """The value with each time in it passed through `change`. If that changes nothing, it is left untouched."""

    def inner(step: Any, part: Any) -> Any:
        return (
            part
            if type(part) in _SCALARS
            else _visit(part, f"{path}.{step}" if path else str(step), change)
        )

    if isinstance(value, datetime | time):
        return change(f"{path} {value.isoformat()}" if _UNORDERED in path else path, value)
    if isinstance(value, dict):
        items = [
            (inner(_UNORDERED, key), inner(key if isinstance(key, str) else index, part))
            for index, (key, part) in enumerate(value.items())
        ]
        if any(
            new[0] is not old[0] or new[1] is not old[1]
            for new, old in zip(items, value.items(), strict=True)
        ):
            return type(value)(dict(items))
    elif isinstance(value, list | tuple | deque | set | frozenset):
        unordered = isinstance(value, set | frozenset)
        parts = [
            inner(_UNORDERED if unordered else index, part) for index, part in enumerate(value)
        ]
        if any(new is not old for new, old in zip(parts, value, strict=True)):
            return getattr(value, "_make", type(value))(parts)
    else:
        for name in _fields(value):
            if (new := inner(name, old := getattr(value, name, None))) is not old:
                (
                    msgspec.structs.force_setattr
                    if isinstance(value, msgspec.Struct)
                    else object.__setattr__
                )(value, name, new)
    return value


def _fields(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return [field.name for field in dataclasses.fields(value)]
    return getattr(value, "__struct_fields__", None) or getattr(value, "__pydantic_fields__", ())
