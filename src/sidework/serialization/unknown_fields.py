"""Finds fields that a dataclass, Struct or TypedDict lacks, which msgspec would drop without a word.

The outline of a type has a Struct that forbids unknown fields in the place of each of those, and skips every other
value. Decoding it costs a fraction of decoding the type.
"""

import re
import types
import typing
from collections import namedtuple
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from msgspec import inspect as mi

_RECORDS = (mi.DataclassType, mi.StructType, mi.TypedDictType)
_SCALARS = (bool, int, float, str, None)
_is_escaped = re.compile(r'["\\\x00-\x1f]').search


def is_closed(kind: Any) -> bool:
    """Whether nobody has said what a class is to do with unknown fields, or has said to refuse them."""
    config = getattr(kind, "model_config", None) or getattr(kind, "__pydantic_config__", None)
    return not isinstance(config, dict) or config.get("extra") in (None, "forbid")


def parts_of(info: Any, seen: set[int] | None = None) -> Iterator[mi.Type]:
    """A type, as `msgspec.inspect` describes it, and every type within it."""
    seen = set() if seen is None else seen
    if isinstance(info, mi.Type):
        if id(info) in seen:
            return
        seen.add(id(info))
        yield info
    if isinstance(info, mi.Type | mi.Field | tuple):
        for part in info if isinstance(info, tuple) else msgspec.structs.astuple(info):
            yield from parts_of(part, seen)


def outline_of(info: mi.Type) -> Callable[[Any], Any] | None:
    """A function that raises on JSON with an unknown field at any depth. None if the type has no fields."""
    outline = _outline(info, {})
    return None if outline is msgspec.Raw else msgspec.json.Decoder(outline).decode


def _outline(info: mi.Type, made: dict[int, Any]) -> Any:
    if not any(isinstance(part, _RECORDS) for part in parts_of(info)):
        return msgspec.Raw
    return typing.Union[tuple(_members(info, made))]  # noqa: UP007


def _members(info: mi.Type, made: dict[int, Any]) -> list[Any]:
    """What may stand in a union for this type, as Raw may not."""
    match info:
        case mi.Metadata():
            return _members(info.type, made)
        case mi.UnionType():
            return [member for part in info.types for member in _members(part, made)]
        case mi.NamedTupleType() | mi.StructType(array_like=True, tag=None):
            return [made.get(id(info)) or _row(info, made)]
        case mi.DataclassType() | mi.StructType() | mi.TypedDictType():
            return [made.get(id(info)) or _struct(info, made)]
        case mi.DictType():
            return [types.GenericAlias(dict, (str, _outline(info.value_type, made)))]
        case mi.TupleType():
            return [
                types.GenericAlias(tuple, tuple(_outline(item, made) for item in info.item_types))
            ]
        case mi.CollectionType():
            return [types.GenericAlias(list, _outline(info.item_type, made))]
    return list(_SCALARS)


def _row(info: Any, made: dict[int, Any]) -> Any:
    """No Struct, since a union may hold only one of those that has no tag."""
    names = [f"field{index}" for index in range(len(info.fields))]
    row = made[id(info)] = namedtuple("row", names, defaults=names)
    row.__annotations__ = {
        name: _outline(field.type, made) for name, field in zip(names, info.fields, strict=True)
    }
    return row


def _struct(info: Any, made: dict[int, Any]) -> Any:
    # A TypedDict may have a key that no Struct can. Its other keys cannot be checked then.
    names = {
        f"field{index}": field
        for index, field in enumerate(info.fields)
        if not _is_escaped(field.encode_name)
    }
    struct = made[id(info)] = msgspec.defstruct(
        "Outline",
        [(name, Any, None) for name in names],
        rename={name: field.encode_name for name, field in names.items()},
        tag=getattr(info, "tag", None),
        tag_field=getattr(info, "tag_field", None),
        array_like=getattr(info, "array_like", False),
        forbid_unknown_fields=is_closed(typing.get_origin(info.cls) or info.cls)
        and len(names) == len(info.fields),
        gc=False,
    )
    # Only now, since a field may refer to the struct itself.
    struct.__annotations__.update(
        {name: _outline(field.type, made) for name, field in names.items()}
    )
    return struct
