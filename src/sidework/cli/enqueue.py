"""`sidework enqueue`: enqueues jobs by name, from the command line or from JSON lines.

`sidework --help` imports this module, so the app and msgspec are imported inside functions.
"""

import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from ..core.errors import ArgumentError, Error
from ..core.humanize import counted
from .common import StrictCommand, at_option, delay_option, hide_password, json_option, url_option
from .output import progress_bar, report, say

if TYPE_CHECKING:
    from ..app import App
    from ..enqueue.call import Call

_ARGS_HINT = (
    """Write the arguments as a JSON array, such as '[1, "text"]', or as an object for keywords."""
)
_LINE_HINT = 'Write each line as {"name": "jobs.send", "args": [1]}, or pass NAME.'


@click.command(cls=StrictCommand)
@click.argument("name", required=False)
@click.argument("args", required=False)
@click.option("-q", "--queue", metavar="NAME", help="The queue.  [default: the job's own queue]")
@delay_option
@at_option
@click.option(
    "--retry", type=click.IntRange(0), metavar="N", help="Retry limit.  [default: the job's own]"
)
@url_option
@json_option
def enqueue(
    name: str | None, args: str | None, url: str | None, as_json: bool, **options: Any
) -> None:
    """Enqueue a job by its name, and print its id.

    ARGS is a JSON array, or an object of keyword arguments. If ARGS is missing or is -, each line
    of standard input is the ARGS of one job. If NAME is missing too, each line is an object with
    "name" and, optionally, "args", "kwargs" and "queue".
    """
    from ..app import App

    if options["delay"] is not None and options["at"] is not None:
        raise click.UsageError("Say when the job is due with either --in or --at.")
    hide_password(url)
    app = App(url)
    parser = _CallParser(app, {key: value for key, value in options.items() if value is not None})
    if args is None and not _has_piped_input():
        if name is None:
            raise click.UsageError("Name the job, or pipe JSON lines in.")
        args = "[]"

    if name is not None and args is not None and args != "-":
        id = parser.parse(name, args).enqueue().id
        report({"id": id}, as_json, id)
    else:
        with progress_bar("Enqueueing") as progress:
            count = app.enqueue_all(_read_calls(parser, None if name == "-" else name, progress))
        sentence = f"Enqueued {counted(count, 'job')}."
        if not count:
            sentence += " Standard input was empty; for one job with no arguments, pass [] as ARGS."
        report({"enqueued": count}, as_json, sentence)

    for queue in parser.unserved_queues():
        warning = f"Warning: no worker serves the queue {queue} at the moment."
        say(f"{warning} To choose a queue, pass -q.", err=True)


def _has_piped_input() -> bool:
    """Return False if standard input is a terminal, or is /dev/null as under cron."""
    return not stat.S_ISCHR(os.fstat(0).st_mode)


def _read_calls(
    parser: "_CallParser", name: str | None, progress: Callable[[int, None], object]
) -> Iterator["Call[Any]"]:
    for number, line in enumerate(sys.stdin.buffer, 1):
        try:
            if line.strip():
                yield parser.parse(name, line)
        except ArgumentError as error:
            raise ArgumentError(f"Line {number}: {error}") from None
        if number % 1000 == 0:
            progress(number, None)


class _CallParser:
    """Turns JSON into calls with the command's options. By default, a job uses its own queue."""

    def __init__(self, app: "App", options: dict[str, Any]) -> None:
        from msgspec.json import Decoder

        from ..core.payload import UNREADABLE

        self._app = app
        self._options = options
        self._default_queues: dict[str, str] = {}  # By job name.
        self._decode_arguments = Decoder(list[Any] | dict[str, Any]).decode
        self._decode_line = Decoder(_line_type()).decode
        self._decode_errors = UNREADABLE

    def parse(self, name: str | None, text: str | bytes) -> "Call[Any]":
        """Return a call from JSON: its arguments if there is a `name`, or else the whole job."""
        try:
            decoded: Any = self._decode_arguments(text) if name else self._decode_line(text)
        except self._decode_errors as error:
            raise ArgumentError(f"{error}. {_ARGS_HINT if name else _LINE_HINT}") from None
        if not name:
            return self._bind(decoded.name, decoded.args, decoded.kwargs, decoded.queue)
        if isinstance(decoded, list):
            return self._bind(name, decoded, {})
        return self._bind(name, [], decoded)

    def unserved_queues(self) -> list[str]:
        """Return the queues that were chosen by default, and that no worker is serving."""
        if self._default_queues:
            with suppress(Error):  # The jobs are already stored, so the command must not fail.
                served = {queue.name for queue in self._app.admin.queues() if queue.workers}
                return sorted(set(self._default_queues.values()) - served)
        return []

    def _bind(
        self, name: str, args: list[Any], kwargs: dict[str, Any], queue: str | None = None
    ) -> "Call[Any]":
        if queue is None:
            queue = self._options.get("queue")
        if queue is None:
            queue = self._default_queue(name)
        options: dict[str, Any] = {**self._options, "queue": queue}
        return self._app.bind(name, args, kwargs, **options)

    def _default_queue(self, name: str) -> str:
        if name not in self._default_queues:
            from ..admin.context import AdminContext
            from ..core.options import job_name

            store = self._app.producer.store
            published = store.run(AdminContext(store, None).queue_of(job_name("name", name)))
            self._default_queues[name] = published or "default"
        return self._default_queues[name]


def _line_type() -> Any:
    """Return the type of a JSON line that describes a whole job."""
    import msgspec

    class Line(msgspec.Struct, forbid_unknown_fields=True):
        name: str
        args: list[Any] = []
        kwargs: dict[str, Any] = {}
        queue: str | None = None

    return Line
