"""Preserves which fields of a pydantic model were never set.

Every field is encoded, because a default may differ in the worker. The model's JSON then ends
with the paths of the unset fields, as in `"$unset": ["note", "lines.1.count"]`. Without that list,
`model_dump(exclude_unset=True)` in a job would turn a partial update into a full one.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

UNSET_KEY = "$unset"

_MARKER = b',"$unset":'
_MAX_CACHED_BYTES = 500
_SCALARS = frozenset({str, int, float, bool, type(None)})
_split_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_paths = msgspec.json.Decoder(list[str]).decode


class UnsetFields(NamedTuple):
    """The unset fields of one model, which may be nested in another."""

    path: tuple[str | int, ...]  # The field names and item positions that lead to the model.
    names: list[str]


def find_unset(value: Any, prefix: str, paths: list[str]) -> list[str]:
    """Add to `paths` those of the unset fields within `value`, and return it."""
    fields_set = getattr(value, "__pydantic_fields_set__", None)
    if fields_set is not None:
        values = value.__dict__
        names = type(value).__pydantic_fields__
        for name in names:
            if name not in fields_set:
                paths.append(prefix + name)
        for name in names:
            if type(values.get(name)) not in _SCALARS:
                find_unset(values[name], f"{prefix}{name}.", paths)
    elif isinstance(value, (list, tuple, dict)):
        items = value.values() if isinstance(value, dict) else value
        for index, item in enumerate(items):
            if type(item) not in _SCALARS:
                find_unset(item, f"{prefix}{index}.", paths)
    return paths


def append_unset(raw: bytes, paths: list[str]) -> bytes:
    """Return a JSON object with the list of unset fields as its last entry."""
    marker = _MARKER.removeprefix(b",") if raw == b"{}" else _MARKER
    return b"%b%b%b}" % (raw[:-1], marker, msgspec.json.encode(paths))


def split_unset(raw: bytes) -> tuple[bytes, list[UnsetFields] | None]:
    """Return a model's JSON without the list of unset fields, and that list if there is one."""
    head, marker, tail = raw.rpartition(_MARKER)
    if marker:
        unset = _parse_short_tail(tail) if len(tail) < _MAX_CACHED_BYTES else _parse_tail(tail)
        if unset:
            return head + b"}", unset
    # Another client may have encoded the JSON again, and moved the list. One byte is the
    # quickest thing to search for.
    if b"$" in raw and b'"$unset"' in raw and raw[:1] == b"{":
        fields = _split_fields(raw)
        if UNSET_KEY in fields:
            unset = _group_by_model(_decode_paths(fields.pop(UNSET_KEY)))
            return msgspec.json.encode(fields), unset
    return raw, None


def mark_unset(model: Any, unset: list[UnsetFields]) -> None:
    """Mark these fields of a decoded model, and of the models within it, as unset."""
    dict_values: dict[int, list[Any]] = {}  # By the id of each dict on a path.
    for path, names in unset:
        owner = model
        try:
            for part in path:
                if isinstance(part, str):
                    owner = owner.__dict__[part]
                elif isinstance(owner, dict):
                    if id(owner) not in dict_values:
                        dict_values[id(owner)] = list(owner.values())
                    owner = dict_values[id(owner)][part]
                else:
                    owner = owner[part]
            owner.__pydantic_fields_set__.difference_update(names)
        except (LookupError, AttributeError, TypeError):
            continue  # The model has changed, and no longer has this path.


def _parse_tail(tail: bytes) -> list[UnsetFields] | None:
    """Parse the end of a JSON object. Returns None unless it is a list of paths and a brace."""
    try:
        return _group_by_model(_decode_paths(tail[:-1]))
    except msgspec.DecodeError:
        return None


_parse_short_tail = lru_cache(1024)(_parse_tail)


def _group_by_model(paths: Iterable[str]) -> list[UnsetFields]:
    names_by_model: dict[str, list[str]] = {}
    for path in paths:
        model_path, _, name = path.rpartition(".")
        names_by_model.setdefault(model_path, []).append(name)
    return [UnsetFields(_parse_path(path), names) for path, names in names_by_model.items()]


def _parse_path(path: str) -> tuple[str | int, ...]:
    return tuple(int(part) if part.isdecimal() else part for part in path.split(".") if part)
