"""The `sidework` command."""

import importlib
import sys
from typing import Any

import click

from ..core.errors import Error
from ..core.version import VERSION

# The commands in each module, in the order of --help. A module is imported only when one of its
# commands is needed, so that `sidework run` stays small.
_COMMANDS_BY_MODULE = {
    "run": ["run"],
    "dev": ["dev"],
    "overview": ["stats", "queues", "metrics", "doctor"],
    "listing": ["jobs", "show", "why", "errors"],
    "actions": ["retry", "reschedule", "kill", "delete", "cancel", "clear"],
    "workers": ["ps", "pause", "resume", "quiet", "stop", "dump"],
    "batches": ["batches"],
    "periodic": ["periodic"],
    "limits": ["limits", "unlock"],
    "shards": ["shards"],
    "enqueue": ["enqueue"],
    "check": ["check"],
    "web": ["web"],
    "completion": ["completion"],
}
_MODULES = {name: module for module, names in _COMMANDS_BY_MODULE.items() for name in names}
_MISTAKEN_FOR_RUN = ("worker", "work", "start", "serve")


class _LazyGroup(click.Group):
    """A group that imports commands on demand, and prints sidework's errors without a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = importlib.import_module(f".{_MODULES[cmd_name]}", __name__)
        command: click.Command = getattr(module, cmd_name)
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if not ctx.resilient_parsing:
            name = args[0]
            if name in _MISTAKEN_FOR_RUN or ":" in name or "." in name:
                hint = "To start workers, write: sidework run MODULE:APP"
                ctx.fail(f"No such command {name!r}. {hint}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Error as error:
            from .output import say

            message = " ".join([f"Error: {error}", *getattr(error, "__notes__", ())])
            for line in message.split("\n"):
                say(line, err=True)
            sys.exit(1)


@click.group(
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(
    VERSION, "-V", "--version", prog_name="sidework", message="%(prog)s %(version)s"
)
def sidework() -> None:
    """Background jobs for Python on Redis."""
