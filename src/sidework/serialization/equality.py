"""Whether a value that went through JSON came back as it was sent."""

import dataclasses
import marshal
from collections import deque
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

NOT_FINITE = ": JSON has no NaN or infinity"


def difference(sent: Any, got: Any, exact: bool) -> str | None:
    """Where and how `got` differs from `sent`, quoting neither; None if they are the same.

    Unless `exact`, an equal value of another type will do, such as a str for a SafeString.
    """
    retyped = type(sent) is not type(got)
    if _identical(sent, got) if exact else sent == got:
        return None
    if isinstance(sent, float) and got is None:
        return NOT_FINITE
    if retyped and (
        exact or not (isinstance(sent, datetime | dict) and isinstance(sent, type(got)))
    ):
        return f": the {type(sent).__name__} would arrive as type {type(got).__name__}"
    parts: Iterable[tuple[str, Any, Any]]
    if isinstance(sent, list | tuple | deque) and len(sent) == len(got):
        parts = ((f"[{index}]", *pair) for index, pair in enumerate(zip(sent, got, strict=True)))
    elif isinstance(sent, dict):
        if sent.keys() != got.keys():
            if all(isinstance(key, str) for key in sent):
                return ": it has keys that its annotation does not declare"
            return ": its keys would arrive changed, as JSON's keys are strings"
        if exact and set(map(type, sent)) != set(map(type, got)):
            return ": its keys would arrive as another type"
        parts = ((f"[{key!r}]", value, got[key]) for key, value in sent.items())
    elif isinstance(sent, set | frozenset) and sent == got:
        twins = {each: each for each in got}
        parts = (("", each, twins[each]) for each in sent)
    elif sent == got or _same_moment(sent, got):
        return None
    elif names := _fields(sent):
        parts = ((f".{name}", getattr(sent, name), getattr(got, name)) for name in names)
    else:
        return ": it would arrive changed"
    for place, sent_part, got_part in parts:
        if (found := difference(sent_part, got_part, exact)) is not None:
            return place + found
    return None


def _identical(sent: Any, got: Any) -> bool:
    """A quick yes for plain values, which unlike `==` tells 1 from 1.0 and True at any depth."""
    try:
        return type(sent) is type(got) and marshal.dumps(sent, 2) == marshal.dumps(got, 2)
    except ValueError:
        return False


def _same_moment(sent: Any, got: Any) -> bool:
    """Python never calls a time in a repeated hour equal to one in another zone."""
    return isinstance(sent, datetime) and sent.astimezone(UTC) == got.astimezone(UTC)


def _fields(value: Any) -> Iterable[str]:
    if dataclasses.is_dataclass(value):
        return [field.name for field in dataclasses.fields(value)]
    if hasattr(value, "__pydantic_private__"):
        return [*type(value).model_fields, "__pydantic_extra__", "__pydantic_private__"]
    return getattr(value, "__struct_fields__", ())
