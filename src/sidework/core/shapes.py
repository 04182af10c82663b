"""How a value of an annotated type becomes JSON, and comes back.

msgspec does nearly all of it. The main exception is a union whose members look alike in JSON, such as
`str | UUID` or two dataclasses. Its members are tried in order, and a value that would come back as
the wrong one is written as `{"$type": "UUID", "$value": ...}`. That name is only ever looked up among
the union's own members.
"""

import dataclasses
import enum
import inspect
import re
import types
import typing
from collections import Counter, OrderedDict, abc, deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import PurePath
from typing import Any

import msgspec

from .models import dump_model, is_model, load_model
from .sameness import difference

# What a value that does not fit may raise: anything, as the user's own __post_init__ and validators run.
MISFITS = Exception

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


def dump_custom(value: Any) -> Any:
    if isinstance(value, PurePath):
        return str(value)
    if is_model(type(value)):
        return dump_model(value)
    if isinstance(value, str):
        return str.__str__(value)  # A SafeString, for one, gives itself to str().
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, abc.Mapping):
        return dict(value)
    if hasattr(value.__class__, "pk") or hasattr(value, "_sa_instance_state"):  # Of Django, or of SQLAlchemy.
        raise TypeError(
            f"a {value.__class__.__name__} is a database row, which may change before the job runs. "
            "Pass its primary key, and load it in the job"
        )
    raise TypeError(f"JSON has no form for a value or key of type {type(value).__name__}")


def _load_custom(kind: Any, value: Any) -> Any:
    if kind is object:
        return value
    return load_model(kind, value) if is_model(kind) else kind(_expect(str, value))


encode = msgspec.json.Encoder(enc_hook=dump_custom).encode


def decoder(kind: Any) -> Callable[[Any], Any]:
    """A function from JSON to a value of `kind`, which msgspec must be able to read unaided."""
    return msgspec.json.Decoder(kind, dec_hook=_load_custom).decode


@dataclasses.dataclass
class Shape:
    """`dump` readies a value for `encode`, and `load` rebuilds it from plain JSON values."""

    dump: Callable[[Any], Any]
    load: Callable[[Any], Any]
    native: bool = False  # msgspec needs no help with it.
    untyped: bool = False  # It says nothing of the value's type.


def shape_of(kind: Any, seen: dict[Any, Shape] | None = None) -> Shape:
    """The shape for an annotation. Raises TypeError if no value of it could travel."""
    try:
        info = msgspec.inspect.type_info(kind)
        _refuse_foreign_types(info, set())
    except TypeError:
        return _composite(kind, {} if seen is None else seen)
    return Shape(
        lambda value: value,
        lambda data: msgspec.convert(data, kind, str_keys=True, dec_hook=_load_custom),
        native=True,
        untyped=kind is object or isinstance(info, msgspec.inspect.AnyType),
    )


def name_of(kind: Any) -> str:
    """An annotation as text, less the modules: a producer's `__main__` has another name in the worker."""
    return re.sub(r"""('[^']*'|"[^"]*")|(?:\w+\.|<locals>\.)+""", r"\1", inspect.formatannotation(kind))


def _refuse_foreign_types(info: Any, seen: set[int]) -> None:
    if id(info) in seen:
        return
    seen.add(id(info))
    if isinstance(info, msgspec.inspect.CustomType):
        kind: Any = typing.get_origin(info.cls) or info.cls
        if not (kind is object or is_model(kind) or issubclass(kind, PurePath)):
            raise TypeError
    elif isinstance(info, msgspec.inspect.Type | msgspec.inspect.Field | tuple):
        for part in info if isinstance(info, tuple) else msgspec.structs.astuple(info):
            _refuse_foreign_types(part, seen)


def _composite(kind: Any, seen: dict[Any, Shape]) -> Shape:
    """The shape of a type that has something inside which msgspec cannot read."""
    origin, parts = typing.get_origin(kind) or kind, typing.get_args(kind)
    if origin is typing.Annotated:
        return shape_of(parts[0], seen)
    if isinstance(kind, typing.NewType):
        return shape_of(kind.__supertype__, seen)
    if origin in (typing.Union, types.UnionType):
        return _union(parts, seen)
    if origin is typing.Literal:
        return _choice({enum.Enum.__str__(part) if isinstance(part, enum.Enum) else str(part): part for part in parts})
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
        return Shape(lambda value: seen[kind].dump(value), lambda data: seen[kind].load(data))
    seen[kind] = Shape(id, id)  # Holds the place while a recursive type is being described.
    given = dict(zip(getattr(origin, "__parameters__", ()), parts, strict=False))
    seen[kind] = _named(origin, lambda hint: shape_of(_filled(hint, given), seen))
    return seen[kind]


def _filled(hint: Any, given: dict[Any, Any]) -> Any:
    """`hint` with its type variables replaced."""
    if isinstance(hint, typing.TypeVar):
        return given.get(hint, hint)
    free = getattr(hint, "__parameters__", ()) if typing.get_origin(hint) else ()
    return hint[tuple(given.get(each, each) for each in free)] if free else hint


def _named(kind: Any, shape: Callable[[Any], Shape]) -> Shape:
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
    return _row(kind._make, list(fields.values())) if hasattr(kind, "_make") else _record(kind, fields)


def _expect(kind: Any, value: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"Expected `{kind.__name__}`, got `{type(value).__name__}`")
    return value


def _choice(members: abc.Mapping[str, Any]) -> Shape:
    """An Enum or Literal whose values are not all strings or all integers travels by name."""

    def pick(matches: abc.Iterator[Any]) -> Any:
        for match in matches:
            return match
        raise ValueError(f"Expected one of {', '.join(members)}")

    return Shape(
        lambda value: pick(name for name, member in members.items() if member == value),
        lambda data: pick(member for name, member in members.items() if name == data),
    )


def _collection(container: Any, item: Shape) -> Shape:
    accepted = abc.Set if issubclass(container, abc.Set) else container
    return Shape(
        lambda value: [item.dump(each) for each in _expect(accepted, value)],
        lambda data: container(map(item.load, _expect(list, data))),
    )


def _row(build: Callable[[Any], Any], items: list[Shape]) -> Shape:
    def pairs(values: Any) -> Any:
        if len(values) != len(items):
            raise ValueError(f"Expected {len(items)} items, got {len(values)}")
        return zip(items, values, strict=True)

    return Shape(
        lambda value: [item.dump(each) for item, each in pairs(_expect(tuple, value))],
        lambda data: build(item.load(each) for item, each in pairs(_expect(list, data))),
    )


def _mapping(container: Any, key: Any, item: Shape) -> Shape:
    if not shape_of(key).native:
        raise TypeError(f"JSON's keys are strings, which cannot be read back as {name_of(key)}")
    keyed = shape_of(dict[key, Any])
    return Shape(
        lambda value: {name: item.dump(each) for name, each in _expect(abc.Mapping, value).items()},
        lambda data: container({name: item.load(each) for name, each in keyed.load(data).items()}),
    )


def _record(kind: Any, fields: dict[str, Shape]) -> Shape:
    keyed = issubclass(kind, dict)
    required = set()
    if keyed:
        # Under postponed annotations, only the evaluated hints know what is NotRequired.
        hints = typing.get_type_hints(kind, include_extras=True)
        required = {key for key in kind.__required_keys__ if typing.get_origin(hints[key]) is not typing.NotRequired}

    def dump(value: Any) -> Any:
        _expect(dict if keyed else kind, value)
        found = value if keyed else {name: getattr(value, name) for name in fields}
        return {name: fields[name].dump(each) for name, each in found.items() if name in fields}

    def load(data: Any) -> Any:
        for name in required - _expect(dict, data).keys():
            raise ValueError(f"Object missing required field `{name}`")
        return kind(**{name: fields[name].load(each) for name, each in data.items() if name in fields})

    return Shape(dump, load)


def _union(kinds: tuple[Any, ...], seen: dict[Any, Shape]) -> Shape:
    # The written order cannot be relied on: typing's cache hands out `B | A` for `A | B` if it saw that first.
    names = [name_of(kind) for kind in kinds]
    members = {
        name if names.count(name) == 1 else inspect.formatannotation(kind): shape_of(kind, seen)
        for name, kind in sorted(zip(names, kinds, strict=True), key=_reading_order)
    }
    expected = f"Expected `{' | '.join(names)}`"

    def load(data: Any) -> Any:
        if isinstance(data, dict) and data.keys() == {"$type", "$value"}:
            if str(data["$type"]) in members:
                return members[data["$type"]].load(data["$value"])
        else:
            for shape in members.values():
                with suppress(MISFITS):
                    return shape.load(data)
        raise ValueError(expected)

    def written(name: str, data: Any, value: Any, exact: bool) -> Any:
        with suppress(MISFITS):
            if difference(value, load(data), exact) is None:
                return data
        return {"$type": name, "$value": data}

    def dump(value: Any) -> Any:
        equal = []  # Members that would give back an equal value of another type, such as a float for an int.
        for name, shape in members.items():
            try:
                data = msgspec.json.decode(encode(shape.dump(value)))
                got = shape.load(data)
                if difference(value, got, exact=True) is None:
                    return written(name, data, value, exact=True)
                if difference(value, got, exact=shape.untyped) is None:
                    equal.append((name, data))
            except (RecursionError, UnicodeEncodeError):
                raise  # No other member would fare better.
            except MISFITS:
                continue
        if equal:
            return written(*equal[0], value, exact=False)
        raise TypeError(f"{expected}, and this {type(value).__name__} would not come back equal as any of them")

    return Shape(dump, load)


def _reading_order(member: tuple[str, Any]) -> tuple[int, str, str]:
    """Members that accept almost anything go last."""
    name, kind = member
    if kind in (Any, object):
        breadth = 3
    elif kind is bytes or (isinstance(kind, type) and issubclass(kind, PurePath)):
        breadth = 2
    elif (typing.get_origin(kind) or kind) in (str, dict, float):
        breadth = 1
    else:
        breadth = -(kind is int)  # A Decimal and an IntEnum would take its values too.
    return breadth, name, str(kind)
