"""Tables: drawn by Rich on a terminal, and as padded text in a pipe.

Rich is imported only where it is needed, since it adds about 30 ms to a command.
"""

import shutil
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import click

from .output import Styled, safe, say

if TYPE_CHECKING:
    from rich.table import Table
    from rich.text import Text

Cell = str | int | Styled
Row = Sequence[Cell]

_ID_COLUMNS = ("Id", "Group", "Identity", "Example")  # People copy these, so they stay whole.
_MIN_WIDTH = 14  # No column is narrowed to less than this.
_GAP = 2


def print_table(headers: Sequence[str], rows: Iterable[Row], empty: str = "") -> None:
    """Print the rows, or the sentence `empty` if there are none. Numbers align to the right."""
    rows = list(rows)
    if not rows:
        say(empty)
    elif sys.stdout.isatty():
        _print_to_terminal(headers, rows)
    else:
        _print_to_pipe(headers, rows)


def rich_table(headers: Sequence[str], rows: Sequence[Row], wrap: bool = True) -> "Table":
    """Return a table with no borders. Cells that are too long wrap, or else are truncated."""
    from rich.table import Table

    table = Table(box=None, padding=(0, _GAP, 0, 0), pad_edge=False, show_header=any(headers))
    for header, cell in zip(headers, rows[0], strict=True):
        table.add_column(
            _rich_text(header, wrap),
            justify="right" if isinstance(cell, int) else "left",
            no_wrap=header in _ID_COLUMNS,
        )
    for row in rows:
        table.add_row(*(_rich_text(cell, wrap) for cell in row))
    return table


def _print_to_terminal(headers: Sequence[str], rows: Sequence[Row]) -> None:
    """Fit the table to the terminal. A last column named Error goes below each row."""
    from rich.console import Console
    from rich.segment import Segments

    errors = None
    if headers[-1] == "Error":
        errors = [_text(row[-1]) for row in rows]
        headers, rows = headers[:-1], [row[:-1] for row in rows]
    # In a very narrow terminal, Rich would drop whole columns. Long lines are better.
    size = shutil.get_terminal_size()
    console = Console(width=max(size.columns, _min_width(headers, rows)), height=size.lines)
    table = rich_table(headers, rows, wrap=errors is None)
    if errors is None:
        return console.print(table)
    header_line, *lines = console.render_lines(table, pad=False, new_lines=True)
    console.print(Segments(header_line))
    for line, error in zip(lines, errors, strict=True):
        console.print(Segments(line))
        if error:
            text = _rich_text(Styled(f"  {error}", "red"), wrap=False)
            console.print(text, no_wrap=True, overflow="ellipsis")


def _print_to_pipe(headers: Sequence[str], rows: Sequence[Row]) -> None:
    """Print each row on one line, however long it is."""
    is_number = [isinstance(cell, int) for cell in rows[0]]
    if any(headers):
        rows = [headers, *rows]
    texts = [[_text(cell) for cell in row] for row in rows]
    widths = _column_widths(texts)
    lines = [(" " * _GAP).join(map(_pad, row, widths, is_number)).rstrip() for row in texts]
    click.echo("\n".join(lines))


def _rich_text(cell: Cell, wrap: bool) -> "Text":
    """Return the cell as a `Text`, in which Rich interprets no markup."""
    from rich.text import Text

    style = cell.colour if isinstance(cell, Styled) else ""
    return Text(_text(cell), style, no_wrap=not wrap, overflow="fold" if wrap else "ellipsis")


def _min_width(headers: Sequence[str], rows: Sequence[Row]) -> int:
    widths = _column_widths([[_text(cell) for cell in row] for row in [headers, *rows]])
    narrowed = [
        width if header in _ID_COLUMNS else min(width, _MIN_WIDTH)
        for header, width in zip(headers, widths, strict=True)
    ]
    return sum(narrowed) + _GAP * (len(headers) - 1)


def _column_widths(texts: list[list[str]]) -> list[int]:
    return [max(map(_width, column)) for column in zip(*texts, strict=True)]


def _text(cell: Cell) -> str:
    if isinstance(cell, int):
        return f"{cell:,}"
    return safe(cell.text if isinstance(cell, Styled) else cell)


def _pad(text: str, width: int, align_right: bool) -> str:
    padding = " " * (width - _width(text))
    return padding + text if align_right else text + padding


def _width(text: str) -> int:
    """Return how many terminal cells the text fills."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
