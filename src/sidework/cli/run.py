"""The `sidework run` command, which merges settings from flags, variables and a config file."""

import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from ..core.errors import Error

F = TypeVar("F", bound=Callable[..., Any])


class _RunCommand(click.Command):
    """A command with a helpful error for the flags that other tools use for the server's URL."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if error.option_name in ("--url", "--redis", "--redis-url", "--broker"):
                ctx.fail(
                    f"No such option {error.option_name}. "
                    "Workers use the app's server: set REDIS_URL."
                )
            raise


class _Concurrency(click.IntRange):
    """The type of `-c`, with a helpful error for `-c auto`."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if str(value).lower() == "auto":
            self.fail(
                "it is the number of jobs in each process. For a process per CPU, write -p auto.",
                param,
                ctx,
            )
        return super().convert(value, param, ctx)


def _parse_processes(value: object) -> int:
    text = str(value)
    if text.lower() == "auto":
        from ..supervisor.cpus import usable_cpus

        return usable_cpus()
    if not text.isdecimal() or not 1 <= int(text) <= 1000:
        raise ValueError(f"{value!r} is neither a number from 1 to 1000 nor auto.")
    return int(text)


def _parse_address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or not 0 < int(port) < 65536:
        raise ValueError(f"{text!r} has no port. Write HOST:PORT, such as 0.0.0.0:7433.")
    return host.strip("[]") or "127.0.0.1", int(port)


def _option(*names: str, envvar: tuple[str, ...] = (), **settings: Any) -> Callable[[F], F]:
    """Return an option that can also be set with a SIDEWORK_* variable."""
    name = names[-1].lstrip("-").replace("-", "_")
    return click.option(*names, envvar=[f"SIDEWORK_{name.upper()}", *envvar], **settings)


def _choice(*words: str) -> click.Choice[str]:
    return click.Choice(words, case_sensitive=False)


@click.command(
    cls=_RunCommand,
    epilog="Each flag has a variable, such as SIDEWORK_CONCURRENCY. "
    "A flag overrides a variable, and a variable overrides the file.",
)
@click.argument("app", metavar="MODULE:APP")
@_option(
    "-q",
    "--queue",
    "queues",
    envvar=("SIDEWORK_QUEUE",),
    multiple=True,
    metavar="NAME[,WEIGHT]",
    help="A queue to serve; repeat for more. With no weights, the order is strict."
    "  [default: the app's]",
)
@_option(
    "-c",
    "--concurrency",
    type=_Concurrency(1),
    metavar="N",
    help="Jobs at once in each process.  [default: 10]",
)
@_option(
    "-p",
    "--processes",
    type=_parse_processes,
    metavar="N|auto",
    help="Worker processes.  [default: 1]",
)
@_option(
    "-t",
    "--timeout",
    type=click.FloatRange(0),
    metavar="SECONDS",
    help="Time for jobs to finish at shutdown.  [default: 25]",
)
@_option(
    "-C",
    "--config",
    metavar="FILE",
    help="A YAML file of these settings; a sidekiq.yml also works.",
)
@_option(
    "-e",
    "--environment",
    envvar=("APP_ENV", "RAILS_ENV", "RACK_ENV"),
    metavar="NAME",
    help="The section of the file to use.  [default: development]",
)
@_option(
    "-g",
    "--tag",
    metavar="TEXT",
    help="Shown in process titles and lists.  [default: the directory's name]",
)
@_option("-v", "--verbose", is_flag=True, help="The same as --log-level debug.")
@_option("-P", "--pidfile", metavar="FILE", help="Where to write the supervisor's pid.")
@_option("-L", "--logfile", metavar="FILE", help="Append all output here. USR2 reopens it.")
@_option("-d", "--daemon", is_flag=True, help="Go to the background once the workers are ready.")
@_option(
    "--log-level",
    type=_choice("debug", "info", "warning", "error", "critical"),
    help="[default: info]",
)
@_option("--log-format", type=_choice("text", "json"), help="[default: text]")
@_option("--burst", is_flag=True, help="Exit when nothing is left that could run now.")
@_option(
    "--idle-exit",
    type=click.FloatRange(0),
    metavar="SECONDS",
    help="Exit after this long without a job.",
)
@_option(
    "--max-memory",
    type=click.IntRange(1),
    metavar="MB",
    help="Replace a worker that grows beyond this.",
)
@_option("--health", type=_parse_address, metavar="HOST:PORT", help="Serve /live and /ready here.")
@click.pass_context
def run(context: click.Context, /, app: str, **given: Any) -> None:
    """Run an app's jobs, in a supervised pool of worker processes."""
    refuse_windows()
    from .launch import launch_config, supervise

    values, warnings = _merge_settings(context, given)
    supervise(launch_config(app, values), values, warnings)


def refuse_windows() -> None:
    """Raise Error on Windows, where workers cannot run."""
    if sys.platform == "win32":
        raise Error("Workers need POSIX signals, which Windows lacks: run this command under WSL.")


def _merge_settings(
    context: click.Context, given: dict[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """Return the settings that were given anywhere, and warnings about the config file."""

    def given_by(source: ParameterSource) -> dict[str, Any]:
        return {name: given[name] for name in given if context.get_parameter_source(name) is source}

    from_file: dict[str, Any] = {}
    warnings: list[str] = []
    if given["config"]:
        from .config import read_config

        environment = given["environment"] or "development"
        from_file, warnings = read_config(given["config"], environment, context)
    from_variables = given_by(ParameterSource.ENVIRONMENT)
    from_flags = given_by(ParameterSource.COMMANDLINE)

    values: dict[str, Any] = {}
    for layer in (from_file, from_variables, from_flags):
        # A shorthand and its long form are one setting, so a later layer overrides both.
        for shorthand, long_form in (("verbose", "log_level"), ("burst", "idle_exit")):
            if layer.get(shorthand) or long_form in layer:
                values |= {shorthand: False, long_form: None}
        values |= layer
    if "environment" in values:
        os.environ["SIDEWORK_ENVIRONMENT"] = values["environment"]
    return values, warnings
