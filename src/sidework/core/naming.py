"""Naming the targets of an operator's action, in its question and in its report."""

from collections.abc import Mapping, Sequence
from typing import Any

from .humanize import clip

_FILTERS = {
    "queue": "of the queue",
    "name": "named",
    "batch": "of the batch",
    "group": "of the error group",
    "error": "with the error",
    "text": "matching",
}


def some(names: Sequence[str]) -> str:
    """The first three names, and how many more there are."""
    shown = ", ".join(clip(name, 80) for name in names[:3])
    return f"{shown} and {len(names) - 3:,} more" if len(names) > 3 else shown


def filters_in_words(filters: Mapping[str, Any]) -> str:
    """What follows "jobs", such as " named 'charge', matching 'acme'". Empty with no filter."""
    given = [name for name in _FILTERS if filters.get(name)]
    return ",".join(f" {_FILTERS[name]} {clip(filters[name], 60)!r}" for name in given)
