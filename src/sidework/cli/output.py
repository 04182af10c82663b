"""Prints text for people and JSON for scripts. Data from Redis is never interpreted as markup."""

import json
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from ..core.humanize import clip, format_duration

if TYPE_CHECKING:
    from ..admin import Entry

format_value = json.JSONEncoder(ensure_ascii=False).encode


_BAR_DELAY = 0.3  # Seconds of work before a progress bar appears.


class Styled(NamedTuple):
    """Text that has a colour on a terminal."""

    text: str
    colour: str


def safe(text: object) -> str:
    """Escape unprintable characters, such as newlines, terminal codes and direction overrides."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def say(text: str, err: bool = False) -> None:
    """Print one escaped line, to standard error if `err` is true."""
    click.echo(safe(text), err=err)


def to_json(value: object) -> str:
    """Return the value as JSON in ASCII, so that every control character is escaped."""
    from msgspec import to_builtins

    return json.dumps(to_builtins(value))


def fields_of(result: Any) -> dict[str, Any]:
    """Return the fields of one of the admin API's results, by name."""
    return {name: getattr(result, name) for name in result.__struct_fields__}


def print_json(value: object) -> None:
    """Print the value as one line of JSON."""
    click.echo(to_json(value))


def with_target(target: str, sentence: str) -> str:
    """Prefix an action's report with its target on a terminal. Scripts get the fixed sentence."""
    return f"{target}: {sentence}" if sys.stdout.isatty() else sentence


def report(value: object, as_json: bool, sentence: str) -> None:
    """Print a command's result: `value` with `--json`, and otherwise `sentence`."""
    if as_json:
        print_json(value)
    else:
        say(sentence)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int | None], None]]:
    """Yield a function of `(done, total)` that shows a bar on a terminal if the work is slow."""
    shows_at = time.monotonic() + _BAR_DELAY if sys.stderr.isatty() else math.inf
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


def relative_time(moment: datetime | None) -> str:
    """Return a time as "in 5 min" or "2 h ago", or "" for None."""
    if moment is None:
        return ""
    ahead = moment.timestamp() - time.time()
    return f"in {format_duration(ahead)}" if ahead > 0 else f"{format_duration(-ahead)} ago"


def format_call(job: "Entry", length: int | None = 80) -> str | Styled:
    """Return the job written as a function call, truncated to `length`."""
    if job.corrupt is not None:
        return Styled(clip(f"(not a job) {job.corrupt}", length), "red")
    parts = [
        *map(format_value, job.args),
        *(f"{name}={format_value(value)}" for name, value in job.kwargs.items()),
    ]
    return clip(f"{job.name}({', '.join(parts)})", length)


def format_error(job: "Entry", length: int | None = 80) -> str:
    """Return the class and the message of the job's last error, truncated to `length`."""
    return clip(": ".join(filter(None, [job.error_class, job.error_message])), length)
