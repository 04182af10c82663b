"""Rows in columns. Rich's tables would take longer to load than a command takes, and half a millisecond a row."""

import os
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from itertools import zip_longest

import click

from .output import safe, say

Cell = str | int | tuple[str, str]  # Text, a count, or text and its colour.

_WHOLE = ("Id", "Group", "Identity", "Example")  # Columns that are copied into other commands.
_NARROWEST = 14


def print_table(headers: Sequence[str], rows: Iterable[Sequence[Cell]], empty: str = "") -> None:
    click.echo(table(headers, rows)) if (rows := list(rows)) else say(empty)


def table(headers: Sequence[str], rows: Sequence[Sequence[Cell]]) -> str:
    """On a terminal, long columns share the room that the others leave, and wrap. A pipe gets whole lines.

    There, too, a last column named Error gets a line of its own below each row, and then the others are cut.
    """
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    has_colour = room is not None and not os.environ.get("NO_COLOR")
    below = room is not None and headers[-1] == "Error"
    count = len(headers) - below
    to_right = [isinstance(cell, int) for cell in rows[0]]
    rows = [[(header, "bold") for header in headers], *rows] if any(headers) else rows
    texts = [list(map(_text, row)) for row in rows]
    widths = [max(map(_width, column)) for column in zip(*texts, strict=True)][:count]
    if room is not None:
        _narrow(widths, headers, room)
    lines = []
    for row, cells in zip(rows, texts, strict=True):
        for parts in [cells[:count]] if room is None else _fitted(cells, widths, wrap=not below):
            padded = map(_padded, parts, widths, to_right)
            lines.append("  ".join(map(_painted, padded, row) if has_colour else padded).rstrip())
        if room is not None and below and cells[-1] and row is not rows[0]:
            error = f"  {_cut(cells[-1], room - 2)}"
            lines.append(click.style(error, fg="red") if has_colour else error)
    return "\n".join(lines)


def _text(cell: Cell) -> str:
    return (
        f"{cell:,}" if isinstance(cell, int) else safe(cell[0] if isinstance(cell, tuple) else cell)
    )


def _narrow(widths: list[int], headers: Sequence[str], room: int) -> None:
    yielding = [i for i in range(len(widths)) if headers[i] not in _WHOLE]
    while yielding and sum(widths) + 2 * (len(widths) - 1) > room:
        if widths[widest := max(yielding, key=widths.__getitem__)] <= _NARROWEST:
            break
        widths[widest] = min(widths[widest] - 1, max(room, _NARROWEST))


def _fitted(cells: list[str], widths: list[int], wrap: bool) -> Iterable[Sequence[str]]:
    """The lines of one row."""
    return (
        zip_longest(*map(_wrapped, cells, widths), fillvalue="")
        if wrap
        else [list(map(_cut, cells, widths))]
    )


def _padded(text: str, width: int, to_right: bool) -> str:
    gap = " " * (width - _width(text))
    return gap + text if to_right else text + gap


def _painted(text: str, cell: Cell) -> str:
    if not isinstance(cell, tuple):
        return text
    return click.style(text, bold=True) if cell[1] == "bold" else click.style(text, fg=cell[1])


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _cut(text: str, width: int) -> str:
    if _width(text) <= width:
        return text
    from rich.cells import set_cell_size

    return set_cell_size(text, width - 1) + "…"


def _wrapped(text: str, width: int) -> list[str]:
    if _width(text) <= width:
        return [text]
    from rich.cells import chop_cells

    return [
        part
        for line in textwrap.wrap(text, width, break_on_hyphens=False)
        for part in chop_cells(line, width)
    ]
