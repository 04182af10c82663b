"""What the operator's commands share: options, confirmation, and the connection to Redis."""

import re
import sys
from collections import Counter
from collections.abc import Callable
from datetime import datetime
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from ..core.errors import Error
from ..ipc.processes import set_title
from .output import safe

if TYPE_CHECKING:
    from ..admin import Admin

_UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_COMMAND_LINE = click.core.ParameterSource.COMMANDLINE

url_option = click.option("--url", metavar="URL", help="The Redis URL.  [default: $REDIS_URL]")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation.")
count_option = click.option(
    "-n", "--limit", type=click.IntRange(1), default=25, metavar="N", help="How many to list."
)


def duration(text: str) -> float:
    """Parse a duration such as `90` or `15m` into seconds."""
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?)([smhd]?)", str(text))):
        raise ValueError(f"{text!r} is not a valid duration. Write it as 90, 90s, 15m, 2h or 7d.")
    return float(found[1]) * _UNIT_SECONDS[found[2]]


def moment(text: str) -> datetime:
    """Parse an ISO 8601 time. Without an offset, it is in this machine's time zone."""
    try:
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError):
        raise ValueError(
            f"{text!r} is not a valid time. "
            "Write it as 2030-01-31T09:00, optionally with Z or an offset."
        ) from None


delay_option = click.option(
    "--in", "--delay", "delay", type=duration, help="Run after this delay, such as 90s or 2h."
)
at_option = click.option("--at", type=moment, help="Run at this time, such as 2030-01-31T09:00Z.")


def operator_command(
    *options: Callable[[Any], Any],
) -> Callable[[Callable[..., None]], click.Command]:
    """Return a decorator that makes a command with these options, `--url` and `--json`.

    The decorated function receives an `Admin` in place of the URL.
    """

    def make(fn: Callable[..., None]) -> click.Command:
        @wraps(fn)
        def command(url: str | None, **options: Any) -> None:
            fn(connect(url), **options)

        for option in reversed((*options, url_option, json_option)):
            option(command)
        return click.command(fn.__name__, cls=StrictCommand)(command)

    return make


def refuse_ignored(reason: str, *names: str) -> None:
    """Fail if one of these options was given, since it would do nothing."""
    context = click.get_current_context()
    for option in context.command.params:
        if option.name in names and context.get_parameter_source(option.name) is _COMMAND_LINE:
            raise click.UsageError(f"{_long_name(option)} does nothing {reason}. Leave it out.")


def _long_name(option: click.Parameter) -> str:
    return max(option.opts, key=len)


class StrictCommand(click.Command):
    """A command that refuses a repeated option, where click would keep only the last value."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:
            *_, given = self.make_parser(ctx).parse_args(list(args))
            for option, times in Counter(given).items():
                if times > 1 and _takes_one_value(option):
                    name = _long_name(option)
                    ctx.fail(f"{name} takes one value. Run the command once for each.")
        return super().parse_args(ctx, args)


def _takes_one_value(option: click.Parameter) -> bool:
    return isinstance(option, click.Option) and not (option.multiple or option.is_flag)


def connect(url: str | None) -> "Admin":
    """Return the admin API for a Redis URL."""
    from ..admin import Admin

    hide_password(url)
    return Admin(url)


def hide_password(url: str | None) -> None:
    """Remove the arguments from the process title if the URL may contain a password."""
    if url and ("@" in url or "?" in url):  # A Sentinel's password is in the query string.
        set_title("", click.get_current_context().info_name or "")


def confirm(question: Callable[[], str], yes: bool, destructive: bool) -> None:
    """Ask for confirmation, and raise `Error` unless the answer is yes.

    Without a terminal, it asks only before a destructive change. `question` is a function because
    building the question may require counting jobs.
    """
    if yes or not (destructive or sys.stdin.isatty()):
        return

    try:
        agreed = click.confirm(safe(question()), err=True)
    except click.Abort:
        click.echo(err=True)
        agreed = False
    if not agreed:
        raise Error("Nothing was changed. To skip the question, add --yes.")


def complete_queue(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    """Return the queue names that begin with `start`, for shell completion."""
    try:
        names = [queue.name for queue in connect(context.params.get("url")).queues()]
    except Error:
        return []
    return [name for name in names if name.startswith(start) and name.isprintable()]
