"""From the settings of `sidework run` to a supervisor, with its daemon, pidfile and log file."""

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


def launch_of(app: str, values: dict[str, Any]) -> LaunchConfig:
    values.setdefault("tag", os.path.basename(os.getcwd()))
    logfile = values.get("logfile") and os.path.abspath(values["logfile"])
    settings = Settings.of(
        {name: values[name] for name in values.keys() & WorkerOptions.__annotations__.keys()}
    )
    return LaunchConfig(
        app,
        settings,
        values.get("log_level") or ("debug" if values.get("verbose") else None),
        values.get("log_format", "text"),
        logfile,
        values.get("max_memory"),
    )


def supervise(launch: LaunchConfig, values: dict[str, Any], notices: list[str]) -> None:
    if values.get("daemon") and not launch.logfile:
        click.echo("With -d and no -L, the log is discarded.", err=True)
    daemon = Daemon() if values.get("daemon") else None
    report = daemon.report if daemon else lambda failure=None: None
    terminal, logging_to_file = os.dup(2), False
    try:
        with ExitStack() as stack:
            if values.get("pidfile"):
                stack.enter_context(pidfile(values["pidfile"]))
            if launch.logfile:
                _open_log(launch.logfile)
                logging_to_file = True
            logs.configure(launch.log_level, launch.log_format)
            for notice in notices:
                logs.log.warning("%s", notice)
            Supervisor(launch, values.get("processes", 1), values.get("health"), report).run()
    except Error as error:
        if logging_to_file:
            logs.log.error("%s", error)
        report(str(error))
        os.dup2(terminal, 2)
        for number in (signal.SIGTERM, signal.SIGINT):  # Printing the error may block.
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
