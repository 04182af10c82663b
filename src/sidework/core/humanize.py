"""Formats durations, counts and lists for people to read, in the CLI and the dashboard."""

from collections.abc import Mapping, Sequence
from typing import Any

_SECONDS_PER_UNIT = {"days": 86400, "h": 3600, "min": 60}
_FILTER_PHRASES = {
    "queue": "of the queue",
    "name": "named",
    "batch": "of the batch",
    "group": "of the error group",
    "error": "with the error",
    "text": "matching",
}


def format_duration(seconds: float) -> str:
    """Return a rounded length of time, such as "250 ms", "90 s" or "3 days"."""
    for unit, length in _SECONDS_PER_UNIT.items():
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    if seconds >= 10:
        return f"{seconds:.0f} s"
    if seconds >= 0.9995:  # This would round to "1000 ms".
        return f"{seconds:.1f} s"
    if seconds >= 0.01 or seconds == 0:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds * 1000:.2g} ms"


def counted(count: int, noun: str, plural: str = "") -> str:
    """Return a count with its noun, such as "1 job" or "1,200 jobs"."""
    if count == 1:
        return f"{count} {noun}"
    plural = plural or f"{noun}s"
    return f"{count:,} {plural}"


def clip(text: str, length: int | None = 120) -> str:
    """Return the text, cut to `length` characters and an ellipsis if it is longer."""
    if length is None or len(text) <= length:
        return text
    return text[:length] + "…"


def first_few(names: Sequence[str]) -> str:
    """Return the first three names, and how many more there are."""
    shown = ", ".join(clip(name, 80) for name in names[:3])
    return f"{shown} and {len(names) - 3:,} more" if len(names) > 3 else shown


def filters_in_words(filters: Mapping[str, Any]) -> str:
    """Return the text to follow "jobs", such as " named 'charge', matching 'acme'", or ""."""
    return ",".join(
        f" {phrase} {clip(filters[name], 60)!r}"
        for name, phrase in _FILTER_PHRASES.items()
        if filters.get(name)
    )
