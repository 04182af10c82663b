"""Sets logging up in a process: the record factory, the root handler and the log file."""

import logging
import os
from typing import Any

from ..run import CURRENT
from . import output
from .loggers import enable, log
from .masking import mask_record


def tag_records() -> None:
    """Add the running job to every log record, and mask the secrets in the record's errors.

    The attributes are `sidework_job` and `sidework_id`, and are empty outside a job. They have a
    prefix because `extra={"job_id": ...}` raises if a record already has that attribute.
    """
    make_record = logging.getLogRecordFactory()
    if hasattr(make_record, "wrapped_factory"):
        return

    def make_tagged_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        run = CURRENT.get()
        record.sidework_job = run.payload.name if run else ""
        record.sidework_id = run.payload.jid if run else ""
        mask_record(record, run)
        return record

    make_tagged_record.wrapped_factory = make_record  # type: ignore[attr-defined]
    logging.setLogRecordFactory(make_tagged_record)


def configure(level: str | None, log_format: str) -> None:
    """Set logging up for a process of `sidework run`, leaving what the app has set up."""
    output.open_output(log_format)
    root = logging.getLogger()
    if not root.handlers:
        root.addHandler(output.handler)
        if level or root.level == logging.WARNING:
            root.setLevel((level or "info").upper())
    enable()
    if level:
        log.setLevel(level.upper())


def write_to(path: str) -> None:
    """Append all output to a file, including the output of subprocesses."""
    fd = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o640)
    os.dup2(fd, 1)
    os.dup2(fd, 2)
    if output.handler.writer is not None:
        os.dup2(fd, output.handler.writer.fd, inheritable=False)
    os.close(fd)


def reopen(path: str | None) -> None:
    """Open the log file again after a rotation. If that fails, the old file stays in use."""
    if path is None:
        return
    try:
        write_to(path)
    except OSError as error:
        log.error("The log file cannot be reopened: %s", error)
