"""Preserves what ISO 8601 text omits from a `datetime` or a `time`: its ZoneInfo and its fold.

`==` ignores both, but arithmetic does not. They are stored by path beside the value's JSON, which
so stays readable in any language: `{"0.start": ["Europe/Berlin", 0]}`.

The text itself is written by msgspec. `Codec.dump` checks that it decodes to an equal value, unless
`fast_path` knows that it will. That check does not cover the zones that are stored here.
"""

import dataclasses
import re
from collections import deque
from collections.abc import Callable
from datetime import datetime, time
from typing import Any
from zoneinfo import ZoneInfo

import msgspec

Zones = dict[str, tuple[str | None, int]]  # By path: the zone's name and the fold.

_SCALARS = frozenset({str, int, float, bool, type(None)})
# In a path, this stands for a set's member or a dict's key. They have no position, so the time's
# own text is added to the path.
_UNORDERED = "*"
_find_time_of_day = re.compile(rb":\d\d:").search
_decode_zones = msgspec.json.Decoder(Zones).decode


def zones_of(value: Any, *raws: bytes) -> bytes:
    """Return the JSON of the zones in a value that was encoded as `raws`, or b"" if it has none."""
    if not any(map(_find_time_of_day, raws)):
        return b""
    zones: Zones = {}

    def record(path: str, moment: Any) -> Any:
        name = moment.tzinfo.key if isinstance(moment.tzinfo, ZoneInfo) else None
        if name or (moment.fold and moment.tzinfo is None):
            zones[path] = (name, moment.fold)
        return moment

    _map_times(value, "", record)
    return msgspec.json.encode(zones) if zones else b""


def with_zones(value: Any, raw_zones: bytes | msgspec.Raw) -> Any:
    """Return a freshly decoded value with the zones from `zones_of` restored."""
    zones = _decode_zones(raw_zones)

    def restore(path: str, moment: Any) -> Any:
        if path not in zones:
            return moment
        name, fold = zones[path]
        zoned = moment.replace(tzinfo=ZoneInfo(name) if name else None, fold=fold)
        if zoned.utcoffset() == moment.utcoffset():
            return zoned
        # This host's rules for the zone differ from the producer's. Keep the same instant.
        return moment.astimezone(zoned.tzinfo)

    return _map_times(value, "", restore)


def _map_times(value: Any, path: str, change: Callable[[str, Any], Any]) -> Any:
    """Return the value with `change` applied to each time in it.

    A container is rebuilt only if something in it changes. An object is changed in place.
    """

    def visit(name: Any, child: Any) -> Any:
        if type(child) in _SCALARS:
            return child
        return _map_times(child, f"{path}.{name}" if path else str(name), change)

    if isinstance(value, datetime | time):
        return change(f"{path} {value.isoformat()}" if _UNORDERED in path else path, value)
    if isinstance(value, dict):
        entries = []
        has_changed = False
        for index, (key, item) in enumerate(value.items()):
            new_key = visit(_UNORDERED, key)
            new_item = visit(key if isinstance(key, str) else index, item)
            entries.append((new_key, new_item))
            if new_key is not key or new_item is not item:
                has_changed = True
        return type(value)(dict(entries)) if has_changed else value
    if isinstance(value, list | tuple | deque | set | frozenset):
        is_set = isinstance(value, set | frozenset)
        items = [visit(_UNORDERED if is_set else index, item) for index, item in enumerate(value)]
        if all(new is old for new, old in zip(items, value, strict=True)):
            return value
        build = getattr(value, "_make", type(value))  # A named tuple has `_make`.
        return build(items)
    for name in _field_names(value):
        old = getattr(value, name, None)
        new = visit(name, old)
        if new is not old:
            _set_even_if_frozen(value, name, new)
    return value


def _set_even_if_frozen(record: Any, name: str, value: Any) -> None:
    if isinstance(record, msgspec.Struct):
        msgspec.structs.force_setattr(record, name, value)
    else:
        object.__setattr__(record, name, value)


def _field_names(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return [field.name for field in dataclasses.fields(value)]
    return getattr(value, "__struct_fields__", None) or getattr(value, "__pydantic_fields__", ())
