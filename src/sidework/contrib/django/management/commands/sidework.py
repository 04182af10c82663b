"""`manage.py sidework ...`, which runs the `sidework` command with the project's App and URL."""

import os
import sys
from argparse import REMAINDER
from contextlib import redirect_stdout
from typing import Any

import click
from django.core.management.base import BaseCommand, CommandError, CommandParser

from .....cli import sidework
from ...project import get_app

_APP = "sidework.contrib.django.worker:app"
_SUPERVISOR_COMMANDS = ("run", "dev")


class Command(BaseCommand):
    """Passes its arguments to the `sidework` command."""

    help = (
        "Runs workers, and shows and changes jobs. `manage.py sidework --help` lists the commands."
    )

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("args", nargs=REMAINDER)

    def run_from_argv(self, argv: list[str]) -> None:
        """Run the command from a shell."""
        # Django has already applied these two options. All the others, even -v, are sidework's.
        parser = CommandParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--settings")
        parser.add_argument("--pythonpath")
        _, args = parser.parse_known_args(argv[2:])
        if args and args[0] in _SUPERVISOR_COMMANDS and "--help" not in args:
            self._run_system_checks()
            # Start a new interpreter, so that the long-lived supervisor holds neither the
            # project's code nor its connections.
            command = [sys.executable, "-m", "sidework", *_with_app(args)]
            os.execve(sys.executable, command, os.environ | _python_path_env())
        _invoke(args, f"{os.path.basename(argv[0])} sidework")

    def handle(self, *args: str, **options: Any) -> None:
        """Run the command from `call_command`."""
        if args and args[0] in _SUPERVISOR_COMMANDS:
            os.environ.update(_python_path_env())
        try:
            with redirect_stdout(self.stdout._out):
                _invoke(list(args), "sidework")
        except SystemExit as stopped:
            if stopped.code:
                raise CommandError(f"sidework {' '.join(args[:1])} failed.") from None

    def _run_system_checks(self) -> None:
        try:
            self.check()
        except CommandError as error:
            sys.exit(str(error))
        sys.stdout.flush()
        sys.stderr.flush()


def _invoke(args: list[str], program_name: str) -> None:
    # The URL is not passed in $REDIS_URL, which the project may use for another server.
    defaults = {args[0]: {"url": get_app().producer.store.address.url}} if args else {}
    sidework.main(_with_app(args), program_name, default_map=defaults)


def _python_path_env() -> dict[str, str]:
    """Return the environment variable that lets a new interpreter import the project."""
    return {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}


def _with_app(args: list[str]) -> list[str]:
    """Insert the project's App into the arguments, if the subcommand takes one."""
    command = sidework.get_command(click.Context(sidework), args[0]) if args else None
    if command is not None and any("MODULE:APP" in (each.metavar or "") for each in command.params):
        return [args[0], _APP, *args[1:]]
    return args
