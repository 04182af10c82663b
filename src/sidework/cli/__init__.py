"""The `sidework` command."""

import importlib
import sys
from typing import Any

import click

from ..core.errors import Error
from ..core.version import VERSION

# Each command's module. It is imported only when needed, so that `sidework run` stays small.
_COMMANDS = {"run": "run", "dev": "dev"}
_COMMANDS |= dict.fromkeys(("stats", "queues", "metrics", "doctor"), "overview")
_COMMANDS |= dict.fromkeys(("jobs", "show", "why", "errors"), "listing")
_COMMANDS |= dict.fromkeys(("retry", "reschedule", "kill", "delete", "cancel", "clear"), "actions")
_COMMANDS |= dict.fromkeys(("ps", "pause", "resume", "quiet", "stop", "dump"), "workers")
_COMMANDS |= dict.fromkeys(("batches", "periodic", "limits", "unlock"), "coordination")
_COMMANDS |= {"shards": "sharding"}
_COMMANDS |= {name: name for name in ("enqueue", "check", "web", "completion")}
_FOR_RUN = ("worker", "work", "start", "serve")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(
            importlib.import_module(f".{_COMMANDS[cmd_name]}", __name__), cmd_name
        )
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if not ctx.resilient_parsing and (args[0] in _FOR_RUN or ":" in args[0] or "." in args[0]):
            ctx.fail(
                f"No such command {args[0]!r}. To start workers, write: sidework run MODULE:APP"
            )
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Error as error:
            from .output import say

            for line in " ".join([f"Error: {error}", *getattr(error, "__notes__", ())]).split("\n"):
                say(line, err=True)
            sys.exit(1)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(
    VERSION, "-V", "--version", prog_name="sidework", message="%(prog)s %(version)s"
)
def sidework() -> None:
    """Background jobs for Python on Redis."""
