"""`sidework enqueue`: jobs by name, from the command line or from JSON lines."""

import os
import stat
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import click

from ..core.errors import ArgumentError
from ..core.humanize import counted
from .common import SingleUse, at_option, delay_option, hide, json_option, url_option
from .output import progress_bar, report, say

if TYPE_CHECKING:
    from ..enqueue.call import Call
    from .lines import Calls


@click.command(cls=SingleUse)
@click.argument("name", required=False)
@click.argument("args", required=False)
@click.option(
    "-q", "--queue", metavar="NAME", help="[default: the job's own, as workers have published it]"
)
@delay_option
@at_option
@click.option(
    "--retry", type=click.IntRange(0), metavar="N", help="Retries.  [default: the job's own]"
)
@url_option
@json_option
def enqueue(
    name: str | None, args: str | None, url: str | None, as_json: bool, **given: Any
) -> None:
    """Enqueue a job by its name, and print its id.

    ARGS is a JSON array, or an object for keywords. Without it, or with -, each line of standard input is the ARGS of
    one job. Without NAME too, each line is an object with "name", and maybe "args", "kwargs" and "queue".
    """
    from ..app import App
    from .lines import Calls

    if given["delay"] is not None and given["at"] is not None:
        raise click.UsageError("Say when the job is due with either --in or --at.")
    hide(url)
    app = App(url)
    calls = Calls(app, {option: value for option, value in given.items() if value is not None})
    if args is None and stat.S_ISCHR(
        os.fstat(0).st_mode
    ):  # A terminal, or /dev/null as under cron.
        if name is None:
            raise click.UsageError("Name the job, or pipe JSON lines in.")
        args = "[]"
    if name is not None and args not in (None, "-"):
        id = calls.of(name, args or "").enqueue().id
        report({"id": id}, as_json, id)
    else:
        with progress_bar("Enqueueing") as progress:
            count = app.enqueue_all(_from_input(calls, None if name == "-" else name, progress))
        hint = " Standard input was empty; for one job with no arguments, give [] as ARGS." * (
            not count
        )
        report({"enqueued": count}, as_json, f"Enqueued {counted(count, 'job')}.{hint}")
    for queue in calls.unserved():
        say(
            f"Warning: no worker serves the queue {queue} just now. To choose a queue, give -q.",
            err=True,
        )


def _from_input(
    calls: "Calls", name: str | None, progress: Callable[[int, None], object]
) -> Iterator["Call[Any]"]:
    for number, line in enumerate(sys.stdin.buffer, 1):
        try:
            if line.strip():
                yield calls.of(name, line)
        except ArgumentError as error:
            raise ArgumentError(f"Line {number}: {error}") from None
        if not number % 1000:
            progress(number, None)
