"""The templates, the files beside them, and how values are written."""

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
from ..core.humanize import clip, counted, span
from ..core.naming import some
from ..core.version import VERSION

_HERE = Path(__file__).parent
_KINDS = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class Asset(NamedTuple):
    body: bytes
    kind: str
    version: str


ASSETS = {
    file.name: Asset(
        body := file.read_bytes(),
        _KINDS[file.suffix],
        hashlib.blake2b(body, digest_size=4).hexdigest(),
    )
    for file in (_HERE / "static").iterdir()
    if file.suffix in _KINDS
}


def as_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent)


def named_arguments(job: Entry, parameters: list[str]) -> str:
    """One to a line, by name where that is known."""
    names = chain((name for name in parameters if not name.startswith("*")), repeat(""))
    pairs = islice(chain(zip(names, job.args, strict=False), job.kwargs.items()), 50_000)
    return "\n".join(f"{name} = " * bool(name) + as_json(value, 2) for name, value in pairs)


def arguments(job: Entry) -> str:
    """As in a call, on one line."""
    return clip(
        ", ".join([*map(as_json, job.args), *(f"{k}={as_json(v)}" for k, v in job.kwargs.items())]),
        200,
    )


def compact(number: float) -> str:
    for suffix, size in (("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if number >= size * 0.9995:
            return f"{number / size:.3g}{suffix}"
    return f"{number:.3g}"


def percent(part: float, whole: float) -> str:
    share = 100 * part / whole if whole else 0
    return "<0.1%" if 0 < share < 0.1 else f"{share:.1f}".removesuffix(".0") + "%"


def stamp(at: datetime, style: str = "full", text: str = "") -> Markup:
    """The script writes it in the reader's zone: as the text, or for the style "title" as the tooltip."""
    text = text or at.strftime("%H:%M UTC" if style == "clock" else "%Y-%m-%d %H:%M:%S UTC")
    return Markup('<time datetime="{}" data-style="{}">{}</time>').format(
        at.isoformat(), style, text
    )


def relative(at: datetime | None, past: str = "{} ago") -> str:
    if at is None:
        return "—"
    ahead = at.timestamp() - time.time()
    length = span(abs(ahead)) if abs(ahead) >= 10 else f"{abs(ahead):.0f} s"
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
    some,
    stamp,
)
templates.filters |= {each.__name__: each for each in _FILTERS}
templates.filters |= {
    "number": "{:,}".format,
    "span": lambda seconds: "—" if seconds is None else span(seconds),
}
