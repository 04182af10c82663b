"""How a value of an annotated type becomes JSON, and comes back.

msgspec does nearly all of it. The exception is a union whose members look alike in JSON, such as
`str | UUID` or two dataclasses. Its members are tried in order, and a value that would come back as
the wrong one is written as `{"$type": "UUID", "$value": ...}`. That name is only ever looked up among
the union's own members.
"""

import collections.abc
import contextlib
import dataclasses
import itertools
import sys
import types
import typing
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

import msgspec

from .sameness import difference

# Raised by msgspec, pydantic and the user's own __post_init__ for a value that does not fit.
MISFITS = (msgspec.MsgspecError, TypeError, ValueError, RecursionError, OverflowError)


def _is_model(kind: Any) -> bool:
    pydantic = sys.modules.get("pydantic")
    return pydantic is not None and isinstance(kind, type) and issubclass(kind, pydantic.BaseModel)


def dump_custom(value: Any) -> Any:
    if isinstance(value, PurePath):
        return str(value)
    if _is_model(type(value)):
        return value.model_dump(mode="json", by_alias=True, round_trip=True)
    if isinstance(value, str):
        return str.__str__(value)  # A SafeString, for one, gives itself to str().
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON; pass its id or its fields")


def _load_custom(kind: Any, value: Any) -> Any:
    if kind is object:
        return value
    if _is_model(kind):
        try:
            return kind.model_validate_json(encode(value), by_alias=True, by_name=True)
        except sys.modules["pydantic"].ValidationError as error:
            # pydantic's own text quotes the input, which must stay out of logs.
            causes = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
            raise ValueError("; ".join(causes)) from None
    if not isinstance(value, str):
        raise TypeError(f"Expected a path, got `{type(value).__name__}`")
    return kind(value)


encode = msgspec.json.Encoder(enc_hook=dump_custom).encode


def decoder(kind: Any) -> Callable[[Any], Any]:
    """A function from JSON to a value of `kind`, which msgspec must be able to read unaided."""
    return msgspec.json.Decoder(kind, dec_hook=_load_custom).decode


@dataclasses.dataclass
class Shape:
    """`dump` readies a value for `encode`, and `load` rebuilds it from plain JSON values."""

    dump: Callable[[Any], Any]
    load: Callable[[Any], Any]
    native: bool = False


def shape_of(kind: Any, seen: dict[Any, Shape] | None = None) -> Shape:
    """The shape for an annotation. Raises TypeError if no value of it could travel."""
    try:
        info = msgspec.inspect.type_info(kind)
    except TypeError:
        return _composite(kind, {} if seen is None else seen)
    _refuse_foreign_types(info, set())
    return Shape(
        lambda value: value,
        lambda data: msgspec.convert(data, kind, str_keys=True, dec_hook=_load_custom),
        native=True,
    )


def _refuse_foreign_types(info: Any, seen: set[int]) -> None:
    if id(info) in seen:
        return
    seen.add(id(info))
    if isinstance(info, msgspec.inspect.CustomType):
        kind: Any = typing.get_origin(info.cls) or info.cls
        if not (kind is object or _is_model(kind) or issubclass(kind, PurePath)):
            raise TypeError(f"a {kind.__name__} cannot be rebuilt from JSON")
    elif isinstance(info, msgspec.inspect.Type | msgspec.inspect.Field | tuple):
        for part in info if isinstance(info, tuple) else msgspec.structs.astuple(info):
            _refuse_foreign_types(part, seen)


def _composite(kind: Any, seen: dict[Any, Shape]) -> Shape:
    """The shape of a type that has an awkward union somewhere inside."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Annotated:
        return shape_of(parts[0], seen)
    if origin in (typing.Union, types.UnionType):
        return _union(parts, seen)
    if origin in (dict, collections.abc.Mapping, collections.abc.MutableMapping):
        return _mapping(parts[0], shape_of(parts[1], seen))
    if origin is tuple and parts[-1] is not ...:
        return _row([shape_of(part, seen) for part in parts])
    if origin in (list, tuple, set, frozenset, collections.abc.Sequence):
        return _collection(list if origin is collections.abc.Sequence else origin, shape_of(parts[0], seen))
    if kind in seen:
        return Shape(lambda value: seen[kind].dump(value), lambda data: seen[kind].load(data))
    seen[kind] = Shape(id, id)  # Holds the place while a recursive type is being described.
    if type(kind).__name__ == "TypeAliasType":
        seen[kind] = shape_of(kind.__value__, seen)
    elif dataclasses.is_dataclass(kind) or typing.is_typeddict(kind):
        seen[kind] = _record(kind, seen)
    else:
        raise TypeError(f"{kind} cannot be rebuilt from JSON")
    return seen[kind]


def _collection(container: Any, item: Shape) -> Shape:
    return Shape(
        lambda value: [item.dump(each) for each in value],
        lambda data: container(item.load(each) for each in msgspec.convert(data, list)),
    )


def _row(items: list[Shape]) -> Shape:
    return Shape(
        lambda value: [item.dump(each) for item, each in zip(items, value, strict=True)],
        lambda data: tuple(i.load(each) for i, each in zip(items, msgspec.convert(data, list), strict=True)),
    )


def _mapping(key: Any, item: Shape) -> Shape:
    msgspec.inspect.type_info(key)
    keyed = shape_of(dict[key, Any])
    return Shape(
        lambda value: {name: item.dump(each) for name, each in dict(value).items()},
        lambda data: {name: item.load(each) for name, each in keyed.load(data).items()},
    )


def _record(kind: Any, seen: dict[Any, Shape]) -> Shape:
    hints = typing.get_type_hints(kind)
    keyed = typing.is_typeddict(kind)
    names = hints if keyed else [field.name for field in dataclasses.fields(kind) if field.init]
    fields = {name: shape_of(hints[name], seen) for name in names}

    def dump(value: Any) -> Any:
        if not isinstance(value, dict if keyed else kind):
            raise TypeError(f"Expected a {kind.__name__}, got a {type(value).__name__}")
        found = value if keyed else {name: getattr(value, name) for name in fields}
        return {name: shape.dump(found[name]) for name, shape in fields.items() if name in found}

    def load(data: Any) -> Any:
        found = msgspec.convert(data, dict)
        return kind(**{name: shape.load(found[name]) for name, shape in fields.items() if name in found})

    return Shape(dump, load)


def _union(kinds: tuple[Any, ...], seen: dict[Any, Shape]) -> Shape:
    members: dict[str, tuple[Any, Shape]] = {}
    for kind in sorted(kinds, key=_breadth):
        name = kind.__name__ if isinstance(kind, type) else str(kind)
        members[name if name not in members else f"{kind.__module__}.{name}"] = kind, shape_of(kind, seen)

    def load(data: Any) -> Any:
        if isinstance(data, dict) and data.keys() == {"$type", "$value"} and str(data["$type"]) in members:
            return members[data["$type"]][1].load(data["$value"])
        for _, shape in members.values():
            with contextlib.suppress(*MISFITS):
                return shape.load(data)
        raise ValueError(f"Expected {' or '.join(members)}")

    def survives(value: Any, data: Any, read: Callable[[Any], Any], exact: bool) -> bool:
        return difference(value, read(msgspec.json.decode(encode(data))), exact) is None

    def dump(value: Any) -> Any:
        for exact, (name, (_, shape)) in itertools.product((True, False), members.items()):
            with contextlib.suppress(*MISFITS):
                data = shape.dump(value)
                if survives(value, data, shape.load, exact):
                    return data if survives(value, data, load, exact) else {"$type": name, "$value": data}
        raise TypeError(f"Expected {' or '.join(members)}, got a {type(value).__name__}")

    return Shape(dump, load)


def _breadth(kind: Any) -> int:
    """Orders a union's members for reading: those that accept almost anything go last."""
    if kind is bytes or (isinstance(kind, type) and issubclass(kind, PurePath)):
        return 2
    return int((typing.get_origin(kind) or kind) in (str, dict, float))
