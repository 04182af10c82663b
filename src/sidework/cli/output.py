"""Text for people and JSON for scripts. Whatever came from Redis is printed as text, and never as markup."""

import json
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from ..core.humanize import clip, span

if TYPE_CHECKING:
    from ..admin import Entry

as_text = json.JSONEncoder(ensure_ascii=False).encode


def safe(text: object) -> str:
    """Text that stays on its line, and can neither steer a terminal nor reverse the text around it."""
    text = str(text)
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    )


def say(text: str, err: bool = False) -> None:
    click.echo(safe(text), err=err)


def to_json(value: object) -> str:
    """In ASCII, so no control character is left raw."""
    from msgspec import to_builtins

    return json.dumps(to_builtins(value))


def fields_of(result: object) -> dict[str, Any]:
    """Of one of the admin API's results."""
    return {name: getattr(result, name) for name in result.__struct_fields__}  # type: ignore[attr-defined]


def print_json(value: object) -> None:
    click.echo(to_json(value))


def about(target: str, sentence: str) -> str:
    """What an action did, after its target if a person reads it. A script gets a line of fixed form."""
    return f"{target}: {sentence}" if sys.stdout.isatty() else sentence


def report(value: object, as_json: bool, sentence: str) -> None:
    print_json(value) if as_json else say(sentence)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int | None], None]]:
    """Gives a function of `(done, total)`. The bar shows on a terminal, once the work has proved long."""
    shows_at = time.monotonic() + 0.3 if sys.stderr.isatty() else math.inf
    bar = None

    def update(done: int, total: int | None) -> None:
        nonlocal bar
        if bar is None and time.monotonic() > shows_at:
            from rich.console import Console
            from rich.progress import MofNCompleteColumn, Progress

            columns = *Progress.get_default_columns(), MofNCompleteColumn()
            bar = stack.enter_context(
                Progress(*columns, console=Console(stderr=True), transient=True)
            )
            bar.add_task(label, total=None)
        if bar is not None:
            bar.update(bar.task_ids[0], completed=done, total=total)

    with ExitStack() as stack:
        yield update


def relative(moment: datetime | None) -> str:
    if moment is None:
        return ""
    ahead = moment.timestamp() - time.time()
    return f"in {span(ahead)}" if ahead > 0 else f"{span(-ahead)} ago"


def call_of(job: "Entry", length: int | None = 80) -> str | tuple[str, str]:
    """The job as a call in code."""
    if job.corrupt is not None:
        return clip(f"(not a job) {job.corrupt}", length), "red"
    parts = [
        *map(as_text, job.args),
        *(f"{name}={as_text(value)}" for name, value in job.kwargs.items()),
    ]
    return clip(f"{job.name}({', '.join(parts)})", length)


def error_of(job: "Entry", length: int | None = 80) -> str:
    return clip(": ".join(filter(None, [job.error_class, job.error_message])), length)
