"""Compares a value with what it decodes to after a round trip through JSON."""

import dataclasses
import marshal
from collections import deque
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

NOT_FINITE = ": JSON has no NaN or infinity"


def difference(sent: Any, decoded: Any, exact: bool) -> str | None:
    """Return where and how `decoded` differs from `sent`, or None if they are the same.

    The text follows the value's name in a message, as in "[0].due: it would arrive changed". It
    quotes neither value. Unless `exact`, an equal value of another type counts as the same, such
    as a str for Django's SafeString.
    """
    is_same = _is_identical(sent, decoded) if exact else sent == decoded
    if is_same:
        return None
    if isinstance(sent, float) and decoded is None:
        return NOT_FINITE
    if type(sent) is not type(decoded):
        is_subclass = isinstance(sent, datetime | dict) and isinstance(sent, type(decoded))
        if exact or not is_subclass:
            return f": the {type(sent).__name__} would arrive as type {type(decoded).__name__}"

    # Each part is its path, what was sent, and what was decoded.
    parts: Iterable[tuple[str, Any, Any]]
    if isinstance(sent, list | tuple | deque) and len(sent) == len(decoded):
        pairs = zip(sent, decoded, strict=True)
        parts = ((f"[{index}]", *pair) for index, pair in enumerate(pairs))
    elif isinstance(sent, dict):
        if problem := _key_difference(sent, decoded, exact):
            return problem
        parts = ((f"[{key!r}]", value, decoded[key]) for key, value in sent.items())
    elif isinstance(sent, set | frozenset) and sent == decoded:
        decoded_members = {member: member for member in decoded}
        parts = (("", member, decoded_members[member]) for member in sent)
    elif sent == decoded or _is_same_moment(sent, decoded):
        return None
    elif names := _field_names(sent):
        parts = ((f".{name}", getattr(sent, name), getattr(decoded, name)) for name in names)
    else:
        return ": it would arrive changed"

    for path, sent_part, decoded_part in parts:
        if problem := difference(sent_part, decoded_part, exact):
            return path + problem
    return None


def _key_difference(sent: dict[Any, Any], decoded: dict[Any, Any], exact: bool) -> str | None:
    if sent.keys() != decoded.keys():
        if all(isinstance(key, str) for key in sent):
            return ": it has keys that its annotation does not declare"
        return ": its keys would arrive changed, as JSON's keys are strings"
    if exact and set(map(type, sent)) != set(map(type, decoded)):
        return ": its keys would arrive as another type"
    return None


def _is_identical(sent: Any, decoded: Any) -> bool:
    """Compare plain values quickly. Unlike `==`, this tells 1 from 1.0 and True at any depth."""
    try:
        return type(sent) is type(decoded) and marshal.dumps(sent, 2) == marshal.dumps(decoded, 2)
    except ValueError:
        return False


def _is_same_moment(sent: Any, decoded: Any) -> bool:
    """Compare in UTC. For `==`, a time in a repeated hour never equals one in another zone."""
    return isinstance(sent, datetime) and sent.astimezone(UTC) == decoded.astimezone(UTC)


def _field_names(value: Any) -> Iterable[str]:
    if dataclasses.is_dataclass(value):
        return [field.name for field in dataclasses.fields(value)]
    if hasattr(value, "__pydantic_private__"):
        return [*type(value).model_fields, "__pydantic_extra__", "__pydantic_private__"]
    return getattr(value, "__struct_fields__", ())
