"""The Jinja environment, its filters, and the static files."""

import hashlib
import json
import time
from datetime import datetime
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from ..admin import Entry
from ..admin.context import moment
from ..core.humanize import clip, counted, first_few, format_duration
from ..core.version import VERSION

_HERE = Path(__file__).parent
_CONTENT_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class Asset(NamedTuple):
    """A static file. `version` is a hash of it, which goes into its URL so that it is cached."""

    body: bytes
    content_type: str
    version: str


def _load_asset(file: Path) -> Asset:
    body = file.read_bytes()
    version = hashlib.blake2b(body, digest_size=4).hexdigest()
    return Asset(body, _CONTENT_TYPES[file.suffix], version)


ASSETS = {
    file.name: _load_asset(file)
    for file in (_HERE / "static").iterdir()
    if file.suffix in _CONTENT_TYPES
}


def as_json(value: Any, indent: int | None = None) -> str:
    """Format a value as JSON, without escaping non-ASCII text."""
    return json.dumps(value, ensure_ascii=False, indent=indent)


def named_arguments(job: Entry, parameters: list[str]) -> str:
    """Format a job's arguments one per line, with their names where those are known."""
    names = chain((name for name in parameters if not name.startswith("*")), repeat(""))
    pairs = chain(zip(names, job.args, strict=False), job.kwargs.items())
    lines = []
    for name, value in islice(pairs, 50_000):
        text = as_json(value, 2)
        lines.append(f"{name} = {text}" if name else text)
    return "\n".join(lines)


def arguments(job: Entry) -> str:
    """Format a job's arguments on one line, as in a function call."""
    keywords = [f"{name}={as_json(value)}" for name, value in job.kwargs.items()]
    return clip(", ".join([*map(as_json, job.args), *keywords]), 200)


def compact(number: float) -> str:
    """Format a number with three significant digits, such as "1.25M"."""
    for suffix, size in (("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if number >= size * 0.9995:
            return f"{number / size:.3g}{suffix}"
    return f"{number:.3g}"


def percent(part: float, whole: float) -> str:
    """Format a share as a percentage. One above zero never shows as 0%."""
    share = 100 * part / whole if whole else 0
    return "<0.1%" if 0 < share < 0.1 else f"{share:.1f}".removesuffix(".0") + "%"


def stamp(at: datetime, style: str = "full", text: str = "") -> Markup:
    """Return a `<time>` element, which dashboard.js converts to the browser's time zone.

    With the style "title", the text stays and only the tooltip shows the time.
    """
    if not text:
        text = at.strftime("%H:%M UTC" if style == "clock" else "%Y-%m-%d %H:%M:%S UTC")
    return Markup('<time datetime="{}" data-style="{}">{}</time>').format(
        at.isoformat(), style, text
    )


def relative(at: datetime | None, past: str = "{} ago") -> str:
    """Format a time as "in 5 min" or "2 h ago", with the exact time as a tooltip."""
    if at is None:
        return "—"
    ahead = at.timestamp() - time.time()
    length = format_duration(abs(ahead)) if abs(ahead) >= 10 else f"{abs(ahead):.0f} s"
    return stamp(at, "title", f"in {length}" if ahead > 0.5 else past.format(length))


templates = Environment(
    loader=FileSystemLoader(_HERE / "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.globals |= {"assets": ASSETS, "version": VERSION, "percent": percent}
_FILTERS = (
    arguments,
    as_json,
    clip,
    compact,
    counted,
    moment,
    named_arguments,
    relative,
    first_few,
    stamp,
)
templates.filters |= {each.__name__: each for each in _FILTERS}
templates.filters |= {
    "number": "{:,}".format,
    "span": lambda seconds: "—" if seconds is None else format_duration(seconds),
}
