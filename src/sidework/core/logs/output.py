"""The log handler of `sidework run`, which writes to standard output."""

import logging
import os
import sys
from time import time
from typing import Any

from ..errors import JobTimeout
from ..run import CURRENT, Run
from ..tracebacks import Cause
from .formats import Format, JsonFormat, LogLine, TextFormat
from .loggers import DROPPED_MESSAGE, JOB_LOGGER, is_error_in_job, job_log, log
from .writers import LineWriter

_LEVEL_NAMES = {logging.INFO: "INFO", logging.WARNING: "WARNING", logging.ERROR: "ERROR"}
_OUR_LOGGERS = (log.name, job_log.name)


class OutputHandler(logging.Handler):
    """Writes to standard output the records that the app has no handler for.

    The app's code waits until its line is written, so that a crash just after it loses nothing.
    The worker's own threads never wait, and no thread waits while the output is blocked.
    """

    def __init__(self) -> None:
        super().__init__()
        self.writer: LineWriter | None = None
        self.forked = False  # The writer has no thread in a process that a job has forked.

    def handle(self, record: logging.LogRecord) -> bool:
        try:
            if self.writer and not _handled_by_app(record.name) and self.filter(record):
                self._write(self.writer, record)
        except JobTimeout:
            raise  # It is raised only once, wherever the job happens to be.
        except Exception:
            # `handleError` writes to standard error, which may block the worker's own threads.
            if record.name not in _OUR_LOGGERS:
                self.handleError(record)
        return True

    def flush(self) -> None:
        drain(1.0)

    def _write(self, writer: LineWriter, record: logging.LogRecord) -> None:
        line = self.format(record)
        if self.forked:
            writer.write_now([line])
            return
        writer.add(line, len(line))
        if record.name not in _OUR_LOGGERS or is_error_in_job(record):
            writer.write_pending()
        else:
            writer.flush()


handler = OutputHandler()
_ONLY_OUR_HANDLER = [handler]


def open_output(log_format: str) -> None:
    """Start this process's log, on a copy of standard output that no job can close or redirect."""
    handler.setFormatter(JsonFormat() if log_format == "json" else TextFormat())
    if handler.writer is None:
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        fd = os.dup(1) if sys.stdout else os.open(os.devnull, os.O_WRONLY)
        handler.writer = LineWriter(fd, encoding, dropped_notice)
        handler.writer.start()


def log_job(level: int, text: str, run: Run, cause: Cause | None, extra: dict[str, Any]) -> None:
    """Log the end of an attempt."""
    formatter = handler.formatter
    writer = handler.writer
    if writer and is_only_handler() and isinstance(formatter, Format):
        # A LogRecord costs three times as much as a no-op job, and nothing needs one here.
        job = run.payload
        level_name = _LEVEL_NAMES[level]
        line = LogLine(time(), level_name, JOB_LOGGER, text, job.name, job.jid, cause, extra)
        formatted = formatter.format_line(line)
        writer.add(formatted, len(formatted))
        if level >= logging.ERROR:  # Other lines wait for the next `flush`.
            if CURRENT.get() is None:
                writer.flush()
            else:
                writer.write_pending()
        return

    exc_info = None
    if cause is not None:
        exc_info = (type(cause.error), cause.error, cause.error.__traceback__)
    record = job_log.makeRecord(JOB_LOGGER, level, __file__, 0, text, (), exc_info, extra=extra)
    job_log.handle(record)


def flush() -> None:
    """Have the lines of finished jobs written soon. This never blocks."""
    writer = handler.writer
    if writer is not None and writer.items:
        writer.flush()


def drain(timeout: float) -> None:
    """Wait for the buffered lines to be written, unless the output is blocked."""
    if handler.writer is not None and not handler.forked:
        handler.writer.wait(timeout, blocked_after=1.0)


def warn_directly(text: str) -> None:
    """Write a warning to standard output, bypassing the app's handlers, which may be stuck."""
    if handler.writer is not None:
        handler.writer.add(_warning_line(text), size=0)
        handler.writer.wait()


def dropped_notice(count: int) -> str:
    """Return the log line that says how many lines were dropped."""
    return _warning_line(DROPPED_MESSAGE % count)


def is_only_handler() -> bool:
    """Return whether a record of `job_log` would reach our handler unchanged, and no other."""
    return (
        logging.root.handlers == _ONLY_OUR_HANDLER
        and not (job_log.handlers or log.handlers)
        and not (job_log.filters or handler.filters or handler.level)
        and getattr(logging.getLogRecordFactory(), "wrapped_factory", None) is logging.LogRecord
        and job_log.propagate
        and log.propagate
        # Sentry, for one, listens by patching this method.
        and logging.Logger.callHandlers.__globals__ is logging.__dict__
    )


def _warning_line(text: str) -> str:
    record = logging.LogRecord(log.name, logging.WARNING, __file__, 0, text, (), None)
    return handler.format(record)


def _handled_by_app(logger_name: str) -> bool:
    """Return whether this logger's records pass a handler on their way to the root logger."""
    logger = logging.root.manager.loggerDict.get(logger_name)
    while isinstance(logger, logging.Logger) and logger.parent is not None:
        for each in logger.handlers:
            if not isinstance(each, logging.NullHandler):
                return True
        logger = logger.parent
    return False


def _after_fork() -> None:
    handler.forked = handler.writer is not None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
