"""Log lines, through the standard `logging`. An app that has set logging up keeps its own set-up."""

import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from time import time
from typing import Any

from ..errors import JobTimeout
from ..run import CURRENT, Run
from ..tracebacks import Cause
from .formats import JOB_LOGGER, Format, JsonFormat, LogLine, TextFormat
from .masking import mask_record
from .writers import HandlerCalls, LineWriter

log = logging.getLogger("sidework")
job_log = logging.getLogger(JOB_LOGGER)  # One line for each attempt that ends.

_LEVELS = {logging.INFO: "INFO", logging.WARNING: "WARNING"}
_DROPPED = "%d log lines were dropped, because the log was blocked or could not be written"
_BACKLOG = 1000  # Records that wait for the app's handlers, beyond which jobs slow down for them.
_SLOW_HANDLER = 3.0  # Seconds in one call, after which a worker that is ending gives a handler up.


def tag_records() -> None:
    """Give every record the attributes `sidework_job` and `sidework_id`, which are "" outside a job."""
    make = logging.getLogRecordFactory()
    if getattr(make, "tags_for", None):
        return

    def make_tagged(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record, run = make(*args, **kwargs), CURRENT.get()
        # Prefixed, since `extra={"job_id": ...}` raises if the record has that attribute already.
        record.sidework_job, record.sidework_id = (
            (run.payload.name, run.payload.jid) if run else ("", "")
        )
        mask_record(record, run)
        return record

    make_tagged.tags_for = make  # type: ignore[attr-defined]
    logging.setLogRecordFactory(make_tagged)


def open_output(style: str) -> None:
    """Start this process's log, on a copy of standard output that no job can close or redirect."""
    _output.setFormatter(JsonFormat() if style == "json" else TextFormat())
    if _output.writer is None:
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        fd = os.dup(1) if sys.stdout else os.open(os.devnull, os.O_WRONLY)
        _output.writer = LineWriter(fd, encoding, dropped_notice)
        _output.writer.start()


def configure(level: str | None, style: str) -> None:
    """Set logging up for a process of `sidework run`, as far as the app has not."""
    open_output(style)
    root = logging.getLogger()
    if not root.handlers:
        root.addHandler(_output)
        if level or root.level == logging.WARNING:
            root.setLevel((level or "info").upper())
    enable()
    if level:
        log.setLevel(level.upper())


def enable() -> None:
    """Undo `dictConfig`, which disables the loggers that exist and that it does not name."""
    log.disabled = job_log.disabled = False


def flush() -> None:
    """Have the lines of the jobs that have finished written soon. It never blocks."""
    if (writer := _output.writer) is not None and writer.items:
        writer.flush()


def drain(timeout: float) -> None:
    """Wait for the lines to be written, unless the output is blocked."""
    if _output.writer is not None and not _output.forked:
        _output.writer.wait(timeout, blocked_after=1.0)


def warn_directly(text: str) -> None:
    """Write a warning to standard output, past the app's handlers, which may be what is stuck."""
    if _output.writer is not None:
        _output.writer.add(_warning_line(text), 0)
        _output.writer.wait()


def dropped_notice(count: int) -> str:
    """The line that says how many lines an output has lost."""
    return _warning_line(_DROPPED % count)


def _warning_line(text: str) -> str:
    return _output.format(logging.LogRecord(log.name, logging.WARNING, __file__, 0, text, (), None))


def write_to(path: str) -> None:
    """Send all output, that of subprocesses too, to the end of a file."""
    fd = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o640)
    os.dup2(fd, 1)
    os.dup2(fd, 2)
    if _output.writer is not None:
        os.dup2(fd, _output.writer.fd, inheritable=False)
    os.close(fd)


def reopen(path: str | None) -> None:
    """Go on in a new file of that name, after log rotation. If that fails, the old one stays in use."""
    try:
        if path is not None:
            write_to(path)
    except OSError as error:
        log.error("The log file cannot be reopened: %s", error)


def log_job(level: int, text: str, run: Run, cause: Cause | None, extra: dict[str, Any]) -> None:
    """Log the end of an attempt. A record costs three times as much as a no-op job, so it is made only if needed."""
    form, writer = _output.formatter, _output.writer
    if level < logging.ERROR and writer and _is_only_reader() and isinstance(form, Format):
        payload = run.payload
        line = LogLine(
            time(), _LEVELS[level], JOB_LOGGER, text, payload.name, payload.jid, cause, extra
        )
        shown = form.show(line)
        writer.add(shown, len(shown))
    else:
        failure = (
            None if cause is None else (type(cause.error), cause.error, cause.error.__traceback__)
        )
        job_log.handle(
            job_log.makeRecord(JOB_LOGGER, level, __file__, 0, text, (), failure, extra=extra)
        )


def _is_only_reader() -> bool:
    """Whether a job's record would go straight to our output. Sentry, for one, listens by patching `Logger`."""
    return (
        logging.root.handlers == _ONLY_OURS
        and not (
            job_log.handlers or log.handlers or job_log.filters or _output.filters or _output.level
        )
        and getattr(logging.getLogRecordFactory(), "tags_for", None) is logging.LogRecord
        and job_log.propagate
        and log.propagate
        and logging.Logger.callHandlers.__globals__ is logging.__dict__
    )


def _handled_by_app(name: str) -> bool:
    """Whether a record of that logger has passed a handler on its way to the root."""
    logger = logging.root.manager.loggerDict.get(name)
    while isinstance(logger, logging.Logger) and logger.parent is not None:
        if logger.handlers and not all(
            isinstance(each, logging.NullHandler) for each in logger.handlers
        ):
            return True
        logger = logger.parent
    return False


class _Output(logging.Handler):
    """Writes to standard output what the app has no handler for.

    The app's code waits until its line is written, so that a crash just after it loses nothing.
    The worker's own threads never wait, and nor does anyone while the output is blocked.
    """

    def __init__(self) -> None:
        super().__init__()
        self.writer: LineWriter | None = None
        self.forked = False  # In a process that a job has forked, the writer's thread is gone.

    def handle(self, record: logging.LogRecord) -> bool:
        try:
            if self.writer and not _handled_by_app(record.name) and self.filter(record):
                self._write(self.writer, record)
        except JobTimeout:
            raise  # It is raised once, wherever the job happens to be.
        except Exception:
            if record.name not in _OWN:  # It writes to standard error, which may block.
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
        if record.name not in _OWN or _is_error_in_job(record):
            writer.wait()
        else:
            writer.flush()


class _Relay:
    """Passes sidework's records to the app's handlers on a thread, while any worker runs."""

    def __init__(self) -> None:
        self.calls: HandlerCalls | None = None
        self.blocked = False  # Whether the last worker to end left records undelivered.
        self._workers = 0
        self._lock = threading.Lock()

    def open(self) -> None:
        with self._lock:
            if self.calls is None:
                calls = HandlerCalls(self._report_dropped)
                calls.start()
                self.calls = calls
                for logger in (log, job_log):
                    logger.callHandlers = partial(self._pass_on, logger)  # type: ignore[method-assign]
            self._workers += 1

    def close(self, timeout: float) -> None:
        if self.calls is not None:
            self.blocked = not self.calls.wait(timeout, blocked_after=_SLOW_HANDLER)
        with self._lock:
            self._workers -= 1
            if not self._workers and self.calls is not None:
                calls, self.calls = self.calls, None
                calls.close()

    def _pass_on(self, logger: logging.Logger, record: logging.LogRecord) -> None:
        calls = self.calls
        if calls is None or _is_only_reader():
            logging.Logger.callHandlers(logger, record)
            return
        # Handlers and their filters see the context variables of whoever logged.
        calls.add(partial(copy_context().run, logging.Logger.callHandlers, logger, record), 1)
        behind = len(calls.items) + calls.undelivered > _BACKLOG
        if _is_error_in_job(record) or (behind and logger is job_log):
            calls.wait()
        else:
            calls.flush()

    def _report_dropped(self, count: int) -> None:
        record = log.makeRecord(log.name, logging.WARNING, __file__, 0, _DROPPED, (count,), None)
        logging.Logger.callHandlers(log, record)


def _is_error_in_job(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR and CURRENT.get() is not None


@contextmanager
def relayed(time_left: Callable[[], float]) -> Iterator[None]:
    """Within this block, no handler of the app's can block a thread that logs for sidework.

    At its end, the handlers get `time_left()` seconds for the records that still wait.
    """
    _relay.open()
    try:
        yield
    finally:
        _relay.close(time_left())


def handlers_block() -> bool:
    """Whether the app's handlers were blocked when the worker ended."""
    return _relay.blocked


def _after_fork() -> None:
    global _relay
    _relay.calls = None
    _relay = _Relay()
    _output.forked = _output.writer is not None


_output, _relay = _Output(), _Relay()
_ONLY_OURS = [_output]
_OWN = (log.name, job_log.name)

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
