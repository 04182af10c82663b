"""A union whose members look alike in JSON, such as `str | UUID` or two dataclasses.

Its members are tried in order, and a value that would come back as the wrong one is written as
`{"$type": "UUID", "$value": ...}`. That name is only ever looked up among the union's own members.
"""

import inspect
import typing
from contextlib import suppress
from pathlib import PurePath
from typing import Any

import msgspec

from .equality import difference
from .types import MISFITS, TypeCodec, encode, name_of


def union_shape(parts: list[tuple[Any, TypeCodec]]) -> TypeCodec:
    """`parts` are the members, each with its shape."""
    # The written order cannot be relied on: typing's cache hands out `B | A` for `A | B` if it saw that first.
    names = [name_of(kind) for kind, _ in parts]
    members = {
        name if names.count(name) == 1 else inspect.formatannotation(kind): shape
        for name, (kind, shape) in sorted(zip(names, parts, strict=True), key=_reading_order)
    }
    expected = f"Expected `{' | '.join(names)}`"

    def load(data: Any, strays: list[Exception]) -> Any:
        if isinstance(data, dict) and data.keys() == {"$type", "$value"}:
            if str(data["$type"]) in members:
                return members[data["$type"]].load(data["$value"], strays)
        else:
            for shape in members.values():
                with suppress(MISFITS):
                    # Unknown fields do not rule a member out, or a newer Cat could be read as a dict.
                    found: list[Exception] = []
                    value = shape.load(data, found)
                    strays += found
                    return value
        raise ValueError(expected)

    def written(name: str, data: Any, value: Any, exact: bool) -> Any:
        with suppress(MISFITS):
            if difference(value, load(data, []), exact) is None:
                return data
        return {"$type": name, "$value": data}

    def dump(value: Any) -> Any:
        equal = []  # Members that would give back an equal value of another type, such as a float for an int.
        for name, shape in members.items():
            try:
                data = msgspec.json.decode(encode(shape.dump(value)))
                got = shape.load(data, [])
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
        raise TypeError(
            f"{expected}, and this {type(value).__name__} would not come back equal as any of them"
        )

    return TypeCodec(dump, load)


def _reading_order(member: tuple[str, tuple[Any, TypeCodec]]) -> tuple[int, str, str]:
    """Members that accept almost anything go last."""
    name, (kind, _) = member
    if kind in (Any, object):
        breadth = 3
    elif kind is bytes or (isinstance(kind, type) and issubclass(kind, PurePath)):
        breadth = 2
    elif (typing.get_origin(kind) or kind) in (str, dict, float):
        breadth = 1
    else:
        breadth = -(kind is int)  # A Decimal and an IntEnum would take its values too.
    return breadth, name, str(kind)
