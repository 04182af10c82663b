"""The type codec for a union whose members look alike in JSON, such as `str | UUID`.

The members are tried in order. A value that would decode as the wrong member is tagged, as in
`{"$type": "UUID", "$value": ...}`. The tag is only ever looked up among the union's own members.
"""

import inspect
import typing
from contextlib import suppress
from pathlib import PurePath
from typing import Any

import msgspec

from .equality import difference
from .types import TypeCodec, encode, type_name


def union_codec(members: list[tuple[Any, TypeCodec]]) -> TypeCodec:
    """Return the type codec for a union, given each member's annotation and codec."""
    names = [type_name(kind) for kind, _ in members]
    expected = f"Expected `{' | '.join(names)}`"
    by_tag: dict[str, TypeCodec] = {}
    # The written order is not reliable: typing's cache returns `B | A` for `A | B` if it saw
    # that first.
    for kind, codec in sorted(members, key=lambda member: _decoding_order(member[0])):
        name = type_name(kind)
        tag = name if names.count(name) == 1 else inspect.formatannotation(kind)
        by_tag[tag] = codec

    def load(data: Any, unknown_fields: list[Exception]) -> Any:
        if isinstance(data, dict) and data.keys() == {"$type", "$value"}:
            if str(data["$type"]) in by_tag:
                return by_tag[data["$type"]].load(data["$value"], unknown_fields)
            raise ValueError(expected)
        for codec in by_tag.values():
            with suppress(Exception):
                # Unknown fields do not rule a member out. If they did, a newer version of a
                # dataclass could be decoded as a dict.
                unknown_in_member: list[Exception] = []
                value = codec.load(data, unknown_in_member)
                unknown_fields += unknown_in_member
                return value
        raise ValueError(expected)

    def tag_if_needed(tag: str, data: Any, value: Any, exact: bool) -> Any:
        with suppress(Exception):
            if difference(value, load(data, []), exact) is None:
                return data
        return {"$type": tag, "$value": data}

    def dump(value: Any) -> Any:
        # The members that would return an equal value of another type, such as 1.0 for 1.
        inexact = []
        for tag, codec in by_tag.items():
            try:
                data = msgspec.json.decode(encode(codec.dump(value)))
                decoded = codec.load(data, [])
                if difference(value, decoded, exact=True) is None:
                    return tag_if_needed(tag, data, value, exact=True)
                if difference(value, decoded, exact=codec.is_untyped) is None:
                    inexact.append((tag, data))
            except (RecursionError, UnicodeEncodeError):
                raise  # Every other member would fail in the same way.
            except Exception:
                continue
        if inexact:
            tag, data = inexact[0]
            return tag_if_needed(tag, data, value, exact=False)
        raise TypeError(
            f"{expected}, and this {type(value).__name__} would not come back equal as any of them"
        )

    return TypeCodec(dump, load)


def _decoding_order(kind: Any) -> tuple[int, str, str]:
    """Return a sort key that puts last the members that accept almost anything."""
    if kind in (Any, object):
        breadth = 3
    elif kind is bytes or (isinstance(kind, type) and issubclass(kind, PurePath)):
        breadth = 2
    elif (typing.get_origin(kind) or kind) in (str, dict, float):
        breadth = 1
    elif kind is int:
        breadth = -1  # A Decimal or an IntEnum would accept its values too.
    else:
        breadth = 0
    return breadth, type_name(kind), str(kind)
