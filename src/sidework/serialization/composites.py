"""Builds the type codec for any annotation.

If msgspec cannot decode some part of a type, the type is taken apart here, and its codec is
composed from those of its parts.
"""

import dataclasses
import enum
import types
import typing
from collections import Counter, OrderedDict, abc, deque
from collections.abc import Callable
from typing import Any

from .types import TypeCodec, expect, native_type_codec, type_name
from .unions import union_codec
from .unknown_fields import rejects_unknown_fields

# For each container in an annotation, the class that its values are decoded as.
_COLLECTIONS: dict[Any, Any] = {
    list: list,
    tuple: tuple,
    set: set,
    frozenset: frozenset,
    deque: deque,
    abc.Sequence: list,
    abc.MutableSequence: list,
    abc.Collection: list,
    abc.Iterable: list,
    abc.Set: set,
    abc.MutableSet: set,
}
_MAPPINGS: dict[Any, Any] = {
    dict: dict,
    OrderedDict: OrderedDict,
    Counter: Counter,
    abc.Mapping: dict,
    abc.MutableMapping: dict,
}


def type_codec_for(kind: Any, seen: dict[Any, TypeCodec] | None = None) -> TypeCodec:
    """Return the type codec for an annotation. Raises TypeError if it is not supported.

    `seen` holds the classes and aliases met so far, so that a type can contain itself.
    """
    return native_type_codec(kind) or _composite_codec(kind, {} if seen is None else seen)


def _composite_codec(kind: Any, seen: dict[Any, TypeCodec]) -> TypeCodec:
    origin = typing.get_origin(kind) or kind
    args = typing.get_args(kind)
    if origin is typing.Annotated:
        return type_codec_for(args[0], seen)
    if isinstance(kind, typing.NewType):
        return type_codec_for(kind.__supertype__, seen)
    if origin in (typing.Union, types.UnionType):
        return union_codec([(member, type_codec_for(member, seen)) for member in args])
    if origin is typing.Literal:
        return _choice_codec({_literal_name(value): value for value in args})
    if isinstance(kind, enum.EnumType):
        return _choice_codec(kind.__members__)
    if origin in _MAPPINGS:
        if len(args) == 1:  # A Counter names only the type of its keys.
            args = (args[0], int)
        key_type, item_type = args[:2] or (Any, Any)
        return _mapping_codec(_MAPPINGS[origin], key_type, type_codec_for(item_type, seen))
    if origin is tuple and args[-1] is not ...:
        return _tuple_codec(tuple, [type_codec_for(item_type, seen) for item_type in args])
    if origin in _COLLECTIONS:
        item_type = args[0] if args else Any
        return _collection_codec(_COLLECTIONS[origin], type_codec_for(item_type, seen))

    # What is left is a class or a type alias.
    if kind in seen:
        # Its codec may not be finished, so it is looked up on each use.
        return TypeCodec(
            dump=lambda value: seen[kind].dump(value),
            load=lambda data, unknown_fields: seen[kind].load(data, unknown_fields),
        )
    seen[kind] = type_codec_for(Any)  # A placeholder.
    type_arguments = dict(zip(getattr(origin, "__parameters__", ()), args, strict=False))

    def codec_for_part(hint: Any) -> TypeCodec:
        return type_codec_for(_substitute(hint, type_arguments), seen)

    seen[kind] = _class_codec(origin, codec_for_part)
    return seen[kind]


def _literal_name(value: Any) -> str:
    return enum.Enum.__str__(value) if isinstance(value, enum.Enum) else str(value)


def _substitute(hint: Any, type_arguments: dict[Any, Any]) -> Any:
    """Return `hint` with its type variables replaced."""
    if isinstance(hint, typing.TypeVar):
        return type_arguments.get(hint, hint)
    variables = getattr(hint, "__parameters__", ()) if typing.get_origin(hint) else ()
    if not variables:
        return hint
    return hint[tuple(type_arguments.get(variable, variable) for variable in variables)]


def _class_codec(cls: Any, codec_for_part: Callable[[Any], TypeCodec]) -> TypeCodec:
    """Return the codec for a type alias, dataclass, TypedDict, Struct or NamedTuple."""
    if type(cls).__name__ == "TypeAliasType":
        return codec_for_part(cls.__value__)
    if dataclasses.is_dataclass(cls):
        names = [field.name for field in dataclasses.fields(cls) if field.init]
    elif hasattr(cls, "__required_keys__"):  # A TypedDict.
        names = list(cls.__annotations__)
    else:
        names = getattr(cls, "__struct_fields__", None) or getattr(cls, "_fields", [])
        if not names:
            raise TypeError(f"{type_name(cls)} cannot be rebuilt from JSON")
    hints = typing.get_type_hints(cls)
    fields = {name: codec_for_part(hints.get(name, Any)) for name in names}
    if hasattr(cls, "_make"):  # A NamedTuple.
        return _tuple_codec(cls._make, list(fields.values()))
    return _record_codec(cls, fields)


def _choice_codec(members: abc.Mapping[str, Any]) -> TypeCodec:
    """Encode by name an Enum or Literal whose values are not all strings or all integers."""
    expected = f"Expected one of {', '.join(members)}"

    def dump(value: Any) -> str:
        for name, member in members.items():
            if member == value:
                return name
        raise ValueError(expected)

    def load(data: Any, unknown_fields: list[Exception]) -> Any:
        for name, member in members.items():
            if name == data:
                return member
        raise ValueError(expected)

    return TypeCodec(dump, load)


def _collection_codec(container: Any, item_codec: TypeCodec) -> TypeCodec:
    accepted = abc.Set if issubclass(container, abc.Set) else container

    def dump(value: Any) -> Any:
        return [item_codec.dump(item) for item in expect(accepted, value)]

    def load(data: Any, unknown_fields: list[Exception]) -> Any:
        return container([item_codec.load(item, unknown_fields) for item in expect(list, data)])

    return TypeCodec(dump, load)


def _tuple_codec(build: Callable[[Any], Any], item_codecs: list[TypeCodec]) -> TypeCodec:
    def with_codecs(items: Any) -> Any:
        if len(items) != len(item_codecs):
            raise ValueError(f"Expected {len(item_codecs)} items, got {len(items)}")
        return zip(item_codecs, items, strict=True)

    def dump(value: Any) -> Any:
        return [codec.dump(item) for codec, item in with_codecs(expect(tuple, value))]

    def load(data: Any, unknown_fields: list[Exception]) -> Any:
        pairs = with_codecs(expect(list, data))
        return build(codec.load(item, unknown_fields) for codec, item in pairs)

    return TypeCodec(dump, load)


def _mapping_codec(container: Any, key_type: Any, item_codec: TypeCodec) -> TypeCodec:
    if not type_codec_for(key_type).is_native:
        name = type_name(key_type)
        raise TypeError(f"JSON's keys are strings, which cannot be read back as {name}")
    keys_codec = type_codec_for(dict[key_type, Any])

    def dump(value: Any) -> Any:
        return {key: item_codec.dump(item) for key, item in expect(abc.Mapping, value).items()}

    def load(data: Any, unknown_fields: list[Exception]) -> Any:
        items = keys_codec.load(data, unknown_fields).items()
        return container({key: item_codec.load(item, unknown_fields) for key, item in items})

    return TypeCodec(dump, load)


def _record_codec(cls: Any, fields: dict[str, TypeCodec]) -> TypeCodec:
    """Return the codec for a dataclass, Struct or TypedDict."""
    is_typed_dict = issubclass(cls, dict)
    required = _required_keys(cls) if is_typed_dict else set()
    # This includes the fields of a dataclass that its `__init__` does not take.
    known = {*fields, *getattr(cls, "__dataclass_fields__", ())}

    def dump(value: Any) -> Any:
        expect(dict if is_typed_dict else cls, value)
        items = value if is_typed_dict else {name: getattr(value, name) for name in fields}
        return {name: fields[name].dump(item) for name, item in items.items() if name in fields}

    def load(data: Any, unknown_fields: list[Exception]) -> Any:
        if missing := required - expect(dict, data).keys():
            raise ValueError(f"Object missing required field `{min(missing)}`")
        if rejects_unknown_fields(cls):
            for name in data:
                if name not in known:
                    unknown_fields.append(ValueError(f"Object contains unknown field `{name}`"))
        values = {
            name: fields[name].load(item, unknown_fields)
            for name, item in data.items()
            if name in fields
        }
        return cls(**values)

    return TypeCodec(dump, load)


def _required_keys(typed_dict: Any) -> set[str]:
    # Under postponed annotations, only the evaluated hints know what is NotRequired.
    hints = typing.get_type_hints(typed_dict, include_extras=True)
    return {
        key
        for key in typed_dict.__required_keys__
        if typing.get_origin(hints[key]) is not typing.NotRequired
    }
