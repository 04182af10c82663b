"""The shape of any annotation: a type with something inside that msgspec cannot read is taken apart here."""

import dataclasses
import enum
import types
import typing
from collections import Counter, OrderedDict, abc, deque
from collections.abc import Callable
from typing import Any

from .types import TypeCodec, expect, name_of, native_shape
from .unions import union_shape
from .unknown_fields import is_closed

# For each kind of container, the class that a value arrives as.
_COLLECTIONS: dict[Any, Any] = {
    **{kind: kind for kind in (list, tuple, set, frozenset, deque)},
    **dict.fromkeys((abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable), list),
    **dict.fromkeys((abc.Set, abc.MutableSet), set),
}
_MAPPINGS: dict[Any, Any] = {
    **{kind: kind for kind in (dict, OrderedDict, Counter)},
    **dict.fromkeys((abc.Mapping, abc.MutableMapping), dict),
}


def shape_of(kind: Any, seen: dict[Any, TypeCodec] | None = None) -> TypeCodec:
    """The shape for an annotation. Raises TypeError if no value of it could travel."""
    return native_shape(kind) or _composite(kind, {} if seen is None else seen)


def _composite(kind: Any, seen: dict[Any, TypeCodec]) -> TypeCodec:
    origin, parts = typing.get_origin(kind) or kind, typing.get_args(kind)
    if origin is typing.Annotated:
        return shape_of(parts[0], seen)
    if isinstance(kind, typing.NewType):
        return shape_of(kind.__supertype__, seen)
    if origin in (typing.Union, types.UnionType):
        return union_shape([(part, shape_of(part, seen)) for part in parts])
    if origin is typing.Literal:
        return _choice(
            {
                enum.Enum.__str__(part) if isinstance(part, enum.Enum) else str(part): part
                for part in parts
            }
        )
    if isinstance(kind, enum.EnumType):
        return _choice(kind.__members__)
    if origin in _MAPPINGS:
        key, item = (*(parts or (Any, Any)), int)[:2]  # A Counter names only its keys.
        return _mapping(_MAPPINGS[origin], key, shape_of(item, seen))
    if origin is tuple and parts[-1] is not ...:
        return _row(tuple, [shape_of(part, seen) for part in parts])
    if origin in _COLLECTIONS:
        return _collection(_COLLECTIONS[origin], shape_of(parts[0] if parts else Any, seen))
    if kind in seen:
        return TypeCodec(
            lambda value: seen[kind].dump(value), lambda data, strays: seen[kind].load(data, strays)
        )
    seen[kind] = shape_of(Any)  # Holds the place while a recursive type is being described.
    given = dict(zip(getattr(origin, "__parameters__", ()), parts, strict=False))
    seen[kind] = _named(origin, lambda hint: shape_of(_filled(hint, given), seen))
    return seen[kind]


def _filled(hint: Any, given: dict[Any, Any]) -> Any:
    """`hint` with its type variables replaced."""
    if isinstance(hint, typing.TypeVar):
        return given.get(hint, hint)
    free = getattr(hint, "__parameters__", ()) if typing.get_origin(hint) else ()
    return hint[tuple(given.get(each, each) for each in free)] if free else hint


def _named(kind: Any, shape: Callable[[Any], TypeCodec]) -> TypeCodec:
    if type(kind).__name__ == "TypeAliasType":
        return shape(kind.__value__)
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind) if field.init]
    elif hasattr(kind, "__required_keys__"):
        names = list(kind.__annotations__)
    elif not (names := getattr(kind, "__struct_fields__", None) or getattr(kind, "_fields", [])):
        raise TypeError(f"{name_of(kind)} cannot be rebuilt from JSON")
    hints = typing.get_type_hints(kind)
    fields = {name: shape(hints.get(name, Any)) for name in names}
    return (
        _row(kind._make, list(fields.values())) if hasattr(kind, "_make") else _record(kind, fields)
    )


def _choice(members: abc.Mapping[str, Any]) -> TypeCodec:
    """An Enum or Literal whose values are not all strings or all integers travels by name."""

    def pick(matches: abc.Iterator[Any]) -> Any:
        for match in matches:
            return match
        raise ValueError(f"Expected one of {', '.join(members)}")

    return TypeCodec(
        lambda value: pick(name for name, member in members.items() if member == value),
        lambda data, strays: pick(member for name, member in members.items() if name == data),
    )


def _collection(container: Any, item: TypeCodec) -> TypeCodec:
    accepted = abc.Set if issubclass(container, abc.Set) else container
    return TypeCodec(
        lambda value: [item.dump(each) for each in expect(accepted, value)],
        lambda data, strays: container([item.load(each, strays) for each in expect(list, data)]),
    )


def _row(build: Callable[[Any], Any], items: list[TypeCodec]) -> TypeCodec:
    def pairs(values: Any) -> Any:
        if len(values) != len(items):
            raise ValueError(f"Expected {len(items)} items, got {len(values)}")
        return zip(items, values, strict=True)

    return TypeCodec(
        lambda value: [item.dump(each) for item, each in pairs(expect(tuple, value))],
        lambda data, strays: build(
            item.load(each, strays) for item, each in pairs(expect(list, data))
        ),
    )


def _mapping(container: Any, key: Any, item: TypeCodec) -> TypeCodec:
    if not shape_of(key).native:
        raise TypeError(f"JSON's keys are strings, which cannot be read back as {name_of(key)}")
    keyed = shape_of(dict[key, Any])
    return TypeCodec(
        lambda value: {name: item.dump(each) for name, each in expect(abc.Mapping, value).items()},
        lambda data, strays: container(
            {name: item.load(each, strays) for name, each in keyed.load(data, strays).items()}
        ),
    )


def _record(kind: Any, fields: dict[str, TypeCodec]) -> TypeCodec:
    keyed = issubclass(kind, dict)
    known = {
        *fields,
        *getattr(kind, "__dataclass_fields__", ()),
    }  # With those that `__init__` does not take.
    required = set()
    if keyed:
        # Under postponed annotations, only the evaluated hints know what is NotRequired.
        hints = typing.get_type_hints(kind, include_extras=True)
        required = {
            key
            for key in kind.__required_keys__
            if typing.get_origin(hints[key]) is not typing.NotRequired
        }

    def dump(value: Any) -> Any:
        expect(dict if keyed else kind, value)
        found = value if keyed else {name: getattr(value, name) for name in fields}
        return {name: fields[name].dump(each) for name, each in found.items() if name in fields}

    def load(data: Any, strays: list[Exception]) -> Any:
        for name in required - expect(dict, data).keys():
            raise ValueError(f"Object missing required field `{name}`")
        if is_closed(kind):
            strays += [
                ValueError(f"Object contains unknown field `{name}`")
                for name in data
                if name not in known
            ]
        return kind(
            **{
                name: fields[name].load(each, strays)
                for name, each in data.items()
                if name in fields
            }
        )

    return TypeCodec(dump, load)
