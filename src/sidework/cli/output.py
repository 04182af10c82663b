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


def table(headers: Sequence[str], rows: Iterable[Sequence[Cell]]) -> "Table":
    from rich.table import Table
    from rich.text import Text

    rows = list(rows)
    made = Table(box=None, pad_edge=False, show_header=any(headers))
    for index, header in enumerate(headers):
        counts = bool(rows) and isinstance(rows[0][index], int)
        made.add_column(
            header, justify="right" if counts else "left", no_wrap=counts or header in _WHOLE, overflow="fold"
        )
    for row in rows:
        cells = [
            cell if isinstance(cell, tuple) else (f"{cell:,}" if isinstance(cell, int) else cell, "") for cell in row
        ]
        made.add_row(*(Text(safe(text), style) for text, style in cells))
    return made


def print_table(headers: Sequence[str], rows: Iterable[Sequence[Cell]], empty: str = "") -> None:
    made = table(headers, rows)
    if not made.row_count:
        return say(empty)
    screen = console()
    with screen.capture() as captured:
        screen.print(made)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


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
