"""Tables for people and JSON for scripts. Whatever came from Redis is printed as text, and never as markup."""

import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click
import msgspec

from ..core.wording import span

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

    from ..admin import Entry

Cell = str | int | tuple[str, str]  # Text, a count, or text and its style.

_WHOLE = ("Id", "Group", "Identity", "Example")  # Columns that are copied into other commands.
_NARROWEST = 14


def safe(text: object) -> str:
    """Text that stays on its line, and can neither steer a terminal nor reverse the text around it."""
    text = str(text)
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(text: str, err: bool = False) -> None:
    click.echo(safe(text), err=err)


def print_json(value: object) -> None:
    click.echo(json.dumps(msgspec.to_builtins(value)))  # In ASCII, so no control character is left raw.


def report(value: object, as_json: bool, sentence: str) -> None:
    print_json(value) if as_json else say(sentence)


def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    # A pipe has no width to cut lines to.
    return Console(stderr=stderr, width=None if (sys.stderr if stderr else sys.stdout).isatty() else 10_000)


def table(headers: Sequence[str], rows: Iterable[Sequence[Cell]], width: int, one_line: bool = False) -> "Table":
    """Long columns share the room that the others leave. They wrap, or with `one_line` are cut."""
    from rich.table import Table
    from rich.text import Text

    rows = list(rows)
    cells = [[Text(*_styled(cell)) for cell in row] for row in rows]
    widths = [max(len(header), *(row[i].cell_len for row in cells), 0) for i, header in enumerate(headers)]
    yielding = [i for i, header in enumerate(headers) if header not in _WHOLE]
    while yielding and sum(widths) + 2 * (len(widths) - 1) > width:
        if widths[widest := max(yielding, key=widths.__getitem__)] <= _NARROWEST:
            break
        widths[widest] = min(widths[widest] - 1, width)
    made = Table(box=None, pad_edge=False, show_header=any(headers), width=sum(widths) + 2 * (len(widths) - 1))
    for i, header in enumerate(headers):
        counts = bool(rows) and isinstance(rows[0][i], int)
        overflow: Any = "ellipsis" if one_line else "fold"
        made.add_column(
            header, width=widths[i], justify="right" if counts else "left", no_wrap=one_line, overflow=overflow
        )
    for row in cells:
        made.add_row(*row)
    return made


def _styled(cell: Cell) -> tuple[str, str]:
    text, style = cell if isinstance(cell, tuple) else (f"{cell:,}" if isinstance(cell, int) else cell, "")
    return safe(text), style


def print_table(headers: Sequence[str], rows: Iterable[Sequence[Cell]], empty: str = "") -> None:
    """On a terminal, a last column named Error gets a line of its own below each row."""
    if not (rows := list(rows)):
        return say(empty)
    screen = console()
    width, below = screen.width, headers[-1] == "Error" and sys.stdout.isatty()
    made = table(headers[: len(headers) - below], [row[: len(row) - below] for row in rows], width, one_line=below)
    screen.width = max(width, made.width or 0)
    with screen.capture() as captured:
        screen.print(made)
    lines = [line.rstrip() for line in captured.get().splitlines()]
    if below:
        errors = ["", *(cut(_styled(row[-1])[0], width - 2) for row in rows)]
        lines = [
            line + click.style(f"\n  {error}", fg="red") * bool(error)
            for line, error in zip(lines, errors, strict=True)
        ]
    click.echo("\n".join(lines))


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int | None], None]]:
    """Gives a function of `(done, total)`. The bar shows on a terminal, once the work has proved long."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.progress import MofNCompleteColumn, Progress

    bar = Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console(stderr=True), transient=True)
    task, shows_at = bar.add_task(label, total=None), time.monotonic() + 0.3

    def update(done: int, total: int | None) -> None:
        bar.update(task, completed=done, total=total)
        if time.monotonic() > shows_at:
            bar.start()

    try:
        yield update
    finally:
        if bar.live.is_started:
            bar.stop()


def relative(moment: datetime | None) -> str:
    if moment is None:
        return ""
    ahead = moment.timestamp() - time.time()
    return f"in {span(ahead)}" if ahead > 0 else f"{span(-ahead)} ago"


def cut(text: str, length: int | None) -> str:
    return text if length is None or len(text) <= length else text[: length - 1] + "…"


def as_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def call_of(job: "Entry", length: int | None = 80) -> Cell:
    """The job as a call in code."""
    if job.corrupt is not None:
        return cut(f"(not a job) {job.corrupt}", length), "red"
    parts = [*map(as_text, job.args), *(f"{name}={as_text(value)}" for name, value in job.kwargs.items())]
    return cut(f"{job.name}({', '.join(parts)})", length)


def error_of(job: "Entry", length: int | None = 80) -> str:
    return cut(": ".join(filter(None, [job.error_class, job.error_message])), length)
