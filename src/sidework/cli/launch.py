"""Starts the supervisor of `sidework run`, with its daemon, pidfile and log file."""

import os
import signal
from contextlib import ExitStack
from typing import Any

import click

from ..core import logs
from ..core.errors import Error
from ..core.settings import Settings, WorkerOptions
from ..ipc.channel import LaunchConfig
from ..supervisor.daemon import Daemon
from ..supervisor.pidfile import pidfile
from ..supervisor.supervisor import Supervisor


def launch_config(app: str, values: dict[str, Any]) -> LaunchConfig:
    """Return what the workers are started with, given the values of the command's options."""
    values.setdefault("tag", os.path.basename(os.getcwd()))
    worker_options = {
        name: value for name, value in values.items() if name in WorkerOptions.__annotations__
    }
    log_level = values.get("log_level")
    if not log_level and values.get("verbose"):
        log_level = "debug"
    logfile = values.get("logfile")
    return LaunchConfig(
        app=app,
        settings=Settings.of(worker_options),
        log_level=log_level,
        log_format=values.get("log_format", "text"),
        logfile=os.path.abspath(logfile) if logfile else logfile,
        max_memory=values.get("max_memory"),
    )


def supervise(config: LaunchConfig, values: dict[str, Any], warnings: list[str]) -> None:
    """Log the warnings, and run a supervisor until its pool has finished."""
    daemon = None
    if values.get("daemon"):
        if not config.logfile:
            click.echo("With -d and no -L, the log is discarded.", err=True)
        daemon = Daemon()

    def report_start(failure: str | None = None) -> None:
        if daemon is not None:
            daemon.report(failure)

    original_stderr = os.dup(2)
    logging_to_file = False
    try:
        with ExitStack() as stack:
            if values.get("pidfile"):
                stack.enter_context(pidfile(values["pidfile"]))
            if config.logfile:
                _open_log(config.logfile)
                logging_to_file = True
            logs.configure(config.log_level, config.log_format)
            for warning in warnings:
                logs.log.warning("%s", warning)
            Supervisor(config, values.get("processes", 1), values.get("health"), report_start).run()
    except Error as error:
        if logging_to_file:
            logs.log.error("%s", error)
        report_start(str(error))
        os.dup2(original_stderr, 2)
        # Printing the error may block, so let these signals end the process again.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)
        raise
    finally:
        logs.drain(1.0)


def _open_log(path: str) -> None:
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        logs.write_to(path)
    except OSError as error:
        raise Error(
            f"The log file {path} cannot be written: {error.strerror}. Choose another path."
        ) from None
