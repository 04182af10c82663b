"""Checks that recognise values which are sure to decode unchanged, and so need no round trip.

An annotation's `Checks` map each exact type that qualifies to the check that its values must
pass, or to None if they all qualify. Checks never reject a value: one that fails them takes the
round trip. So a type that runs the user's code, or contains itself, simply has no checks.

This module has the checks for plain JSON, and the parts from which `fast_path_types` and
`fast_path_models` build the rest. Without those two, enqueueing a dataclass takes 10 to 20% more
CPU time, and a pydantic model 30 to 45% more.
"""

import math
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from types import NoneType
from typing import Any
from uuid import UUID

Check = Callable[[Any], bool]
Checks = dict[type, Check | None]

_PLAIN_SCALARS: frozenset[type] = frozenset({int, str, bool, NoneType})
_ONLY_FLOAT = frozenset({float})
_MINUTE = timedelta(minutes=1)


def never(value: Any) -> bool:
    """The check for a type that does not qualify."""
    return False


def passes(checks: Checks, value: Any) -> bool:
    """Return whether the value is sure to decode unchanged."""
    check = checks.get(type(value), never)
    return check is None or check(value)


def plain_json_checks(max_depth: int) -> Checks:
    """Return the checks for a value with no annotation."""

    def check(container: Any) -> bool:
        return is_plain(container, max_depth)

    return {**dict.fromkeys(_PLAIN_SCALARS), float: math.isfinite, list: check, dict: check}


def is_plain(container: Any, max_depth: int) -> bool:
    """Return whether a list, tuple or dict holds only plain JSON, within `max_depth` levels."""
    if type(container) is dict:
        for key in container:
            if type(key) is not str:
                return False
        container = container.values()
    for item in container:
        kind = type(item)
        if kind in _PLAIN_SCALARS:
            continue
        if kind is dict or kind is list:
            if max_depth < 2 or not is_plain(item, max_depth - 1):
                return False
        elif kind is not float or not math.isfinite(item):
            return False
    return True


def _has_simple_zone(moment: datetime) -> bool:
    """Return whether an ISO 8601 offset, in whole minutes, fully describes the time's zone."""
    zone = moment.tzinfo
    if zone is UTC:
        return True
    if zone is None:
        return not moment.fold
    return type(zone) is timezone and not zone.utcoffset(None) % _MINUTE


_SCALARS: Checks = {
    NoneType: None,
    bool: None,
    int: None,
    float: math.isfinite,
    str: None,
    bytes: None,
    UUID: None,
    Decimal: Decimal.is_finite,
    timedelta: None,
    date: None,
    datetime: _has_simple_zone,
}


def scalar_checks(cls: type) -> Checks:
    """Return the checks for a scalar annotation that has no constraints."""
    return {cls: _SCALARS[cls]}


def choice_checks(choices: Iterable[Any]) -> Checks:
    """Return the checks for an Enum or a Literal with these values."""
    by_type: dict[type, set[Any]] = {}
    for choice in choices:
        by_type.setdefault(type(choice), set()).add(choice)
    return {cls: values.__contains__ for cls, values in by_type.items()}


def all_items(item_checks: Checks) -> Check:
    """Return a check that every item of a collection passes `item_checks`."""

    def check_floats(items: Iterable[Any]) -> bool:
        # Two loops in C are quicker than one in Python.
        return _ONLY_FLOAT.issuperset(map(type, items)) and math.isfinite(sum(items))

    if item_checks == scalar_checks(float):
        return check_floats
    always_pass = frozenset(cls for cls, check in item_checks.items() if check is None)
    check_for: Any = item_checks.get

    def check_items(items: Iterable[Any]) -> bool:
        for item in items:
            if type(item) not in always_pass and not check_for(type(item), never)(item):
                return False
        return True

    return check_items


def all_entries(key_checks: Checks, value_checks: Checks) -> Check:
    """Return a check that every key and value of a dict passes its checks."""
    check_keys = all_items(key_checks)
    check_values = all_items(value_checks)
    return lambda mapping: check_keys(mapping) and check_values(mapping.values())


def all_attributes(checks_by_name: dict[str, Checks]) -> Check:
    """Return a check that each of these attributes of an object passes its checks."""
    fields = list(checks_by_name.items())

    def check_attributes(record: Any) -> bool:
        for name, checks in fields:
            value = getattr(record, name, ...)  # No check passes the `...` of a missing attribute.
            check = checks.get(type(value), never)  # This is `passes`, inlined for speed.
            if check is not None and not check(value):
                return False
        return True

    return check_attributes
