"""Detects fields that a dataclass, Struct or TypedDict lacks, which msgspec would silently drop.

The JSON is decoded a second time, as a "check type". In it, each such class is replaced by a
Struct that forbids unknown fields, and every other value is skipped. That costs a fraction of
decoding the real type.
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
_needs_escaping = re.compile(r'["\\\x00-\x1f]').search

# The check types built so far, by the id of the type's description. A type may contain itself.
_Built = dict[int, Any]


def unknown_field_check(info: mi.Type) -> Callable[[Any], Any] | None:
    """Return a function that raises on JSON with an unknown field at any depth.

    Returns None if nothing in the type has fields.
    """
    check_type = _check_type(info, {})
    return None if check_type is msgspec.Raw else msgspec.json.Decoder(check_type).decode


def rejects_unknown_fields(cls: Any) -> bool:
    """Return True unless the class has a pydantic config that allows or ignores unknown fields."""
    config = getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", None)
    return not isinstance(config, dict) or config.get("extra") in (None, "forbid")


def types_within(node: Any, seen: set[int] | None = None) -> Iterator[mi.Type]:
    """Yield a type, as `msgspec.inspect` describes it, and every type nested in it."""
    if seen is None:
        seen = set()
    if isinstance(node, mi.Type):
        if id(node) in seen:
            return
        seen.add(id(node))
        yield node
    if isinstance(node, mi.Type | mi.Field):
        node = msgspec.structs.astuple(node)
    if isinstance(node, tuple):
        for child in node:
            yield from types_within(child, seen)


def _check_type(info: mi.Type, built: _Built) -> Any:
    if not any(isinstance(part, _RECORDS) for part in types_within(info)):
        return msgspec.Raw  # Decoding as Raw skips the value.
    return typing.Union[tuple(_union_members(info, built))]  # noqa: UP007


def _union_members(info: mi.Type, built: _Built) -> list[Any]:
    """Return the types that stand for this one in a union, where Raw is not allowed."""
    if id(info) in built:
        return [built[id(info)]]
    match info:
        case mi.Metadata():
            return _union_members(info.type, built)
        case mi.UnionType():
            return [member for part in info.types for member in _union_members(part, built)]
        case mi.NamedTupleType() | mi.StructType(array_like=True, tag=None):
            return [_check_tuple(info, built)]
        case mi.DataclassType() | mi.StructType() | mi.TypedDictType():
            return [_check_struct(info, built)]
        case mi.DictType():
            return [types.GenericAlias(dict, (str, _check_type(info.value_type, built)))]
        case mi.TupleType():
            items = tuple(_check_type(item, built) for item in info.item_types)
            return [types.GenericAlias(tuple, items)]
        case mi.CollectionType():
            return [types.GenericAlias(list, _check_type(info.item_type, built))]
    return list(_SCALARS)


def _check_tuple(info: Any, built: _Built) -> Any:
    """Return the check type for a class that is encoded as an array."""
    # It is not a Struct, because a union may hold only one Struct that has no tag.
    fields = {f"field{index}": field for index, field in enumerate(info.fields)}
    cls = built[id(info)] = namedtuple("Row", list(fields), defaults=list(fields))
    cls.__annotations__ = {name: _check_type(field.type, built) for name, field in fields.items()}
    return cls


def _check_struct(info: Any, built: _Built) -> Any:
    """Return the check type for a dataclass, Struct or TypedDict."""
    fields = {
        f"field{index}": field
        for index, field in enumerate(info.fields)
        if not _needs_escaping(field.encode_name)
    }
    # A TypedDict may have a key that no Struct can have. Then its keys cannot be checked.
    has_all_fields = len(fields) == len(info.fields)
    real_class = typing.get_origin(info.cls) or info.cls
    struct = built[id(info)] = msgspec.defstruct(
        "KnownFields",
        [(name, Any, None) for name in fields],
        rename={name: field.encode_name for name, field in fields.items()},
        tag=getattr(info, "tag", None),
        tag_field=getattr(info, "tag_field", None),
        array_like=getattr(info, "array_like", False),
        forbid_unknown_fields=has_all_fields and rejects_unknown_fields(real_class),
        gc=False,
    )
    # The annotations are added last, because a field may refer to the struct itself.
    for name, field in fields.items():
        struct.__annotations__[name] = _check_type(field.type, built)
    return struct
