"""`manage.py sidework ...`: the `sidework` command, with the project's app and server filled in."""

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
_SUPERVISORS = ("run", "dev")


class Command(BaseCommand):
    help = (
        "Runs workers, and shows and changes jobs. `manage.py sidework --help` lists the commands."
    )

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("args", nargs=REMAINDER)

    def run_from_argv(self, argv: list[str]) -> None:
        # The flags are sidework's, -v too. Django has obeyed its own two by now.
        parser = CommandParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--settings")
        parser.add_argument("--pythonpath")
        _, args = parser.parse_known_args(argv[2:])
        if args and args[0] in _SUPERVISORS and "--help" not in args:
            self._check()
            # A supervisor lives long, and should keep neither the project's code nor its connections.
            os.execve(
                sys.executable,
                [sys.executable, "-m", "sidework", *_with_app(args)],
                os.environ | _path(),
            )
        _invoke(args, f"{os.path.basename(argv[0])} sidework")

    def handle(self, *args: str, **options: Any) -> None:
        """For `call_command`."""
        if args and args[0] in _SUPERVISORS:
            os.environ.update(_path())
        try:
            with redirect_stdout(self.stdout._out):
                _invoke(list(args), "sidework")
        except SystemExit as end:
            if end.code:
                raise CommandError(f"sidework {' '.join(args[:1])} failed.") from None

    def _check(self) -> None:
        try:
            self.check()
        except CommandError as error:
            sys.exit(str(error))
        sys.stdout.flush()
        sys.stderr.flush()


def _invoke(args: list[str], name: str) -> None:
    # Not by $REDIS_URL, which may mean another server to the rest of the project.
    defaults = {command: {"url": get_app().producer.store.address.url} for command in args[:1]}
    sidework.main(_with_app(args), name, default_map=defaults)


def _path() -> dict[str, str]:
    """What a fresh interpreter needs to find the project, beside DJANGO_SETTINGS_MODULE."""
    return {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}


def _with_app(args: list[str]) -> list[str]:
    command = sidework.get_command(click.Context(sidework), args[0]) if args else None
    takes_app = command and any("MODULE:APP" in (param.metavar or "") for param in command.params)
    return [args[0], _APP, *args[1:]] if takes_app else args
