"""What the operator's commands share: their options, their question, and their way to the server."""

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

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_TYPED = click.core.ParameterSource.COMMANDLINE

url_option = click.option("--url", metavar="URL", help="The server.  [default: $REDIS_URL]")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask first.")


def duration(text: str) -> float:
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?)([smhd]?)", str(text))):
        raise ValueError(f"{text!r} is no length of time. Write it as 90, 90s, 15m, 2h or 7d.")
    return float(found[1]) * _UNITS[found[2]]


def moment(text: str) -> datetime:
    """With no offset, it is in this machine's zone."""
    try:
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError):
        raise ValueError(
            f"{text!r} is no time. Write it as 2030-01-31T09:00, with Z or an offset if need be."
        ) from None


delay_option = click.option(
    "--in", "--delay", "delay", type=duration, help="Due after this long, such as 90s or 2h."
)
at_option = click.option("--at", type=moment, help="Due at this time, such as 2030-01-31T09:00Z.")


def operator_command(
    *options: Callable[[Any], Any],
) -> Callable[[Callable[..., None]], click.Command]:
    """Makes a command with those options, `--url` and `--json`. Its function gets `admin` in place of the URL."""

    def make(fn: Callable[..., None]) -> click.Command:
        @wraps(fn)
        def command(url: str | None, **given: Any) -> None:
            fn(connect(url), **given)

        for option in reversed((*options, url_option, json_option)):
            option(command)
        return click.command(fn.__name__, cls=SingleUse)(command)

    return make


def refuse_ignored(reason: str, *names: str) -> None:
    """Fail if one of these options was given, since it would do nothing."""
    context = click.get_current_context()
    for option in context.command.params:
        if option.name in names and context.get_parameter_source(option.name) is _TYPED:
            raise click.UsageError(
                f"{max(option.opts, key=len)} does nothing {reason}. Leave it out."
            )


class SingleUse(click.Command):
    """A command that refuses an option given twice, where click would keep only the last value."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:
            *_, given = self.make_parser(ctx).parse_args(list(args))
            for option, times in Counter(given).items():
                if (
                    times > 1
                    and isinstance(option, click.Option)
                    and not (option.multiple or option.is_flag)
                ):
                    ctx.fail(
                        f"{max(option.opts, key=len)} takes one value. Run the command once for each."
                    )
        return super().parse_args(ctx, args)


def connect(url: str | None) -> "Admin":
    from ..admin import Admin

    hide(url)
    return Admin(url)


def hide(url: str | None) -> None:
    """Take a URL that has a password out of what `ps` shows."""
    if url and ("@" in url or "?" in url):  # A Sentinel's is in the query.
        set_title("", click.get_current_context().info_name or "")


def confirm(question: Callable[[], str], yes: bool, destroys: bool) -> None:
    """Ask a person before a change that reaches far, and even a script before one that cannot be undone."""
    if yes or not (destroys or sys.stdin.isatty()):
        return

    try:
        agreed = click.confirm(safe(question()), err=True)
    except click.Abort:
        click.echo(err=True)
        agreed = False
    if not agreed:
        raise Error("Nothing was changed. To go ahead without the question, add --yes.")


def queue_names(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    """For shell completion."""
    try:
        names = [queue.name for queue in connect(context.params.get("url")).queues()]
    except Error:
        return []
    return [name for name in names if name.startswith(start) and name.isprintable()]
