"""Log lines, through the standard `logging`. An app that has set logging up keeps its own set-up."""

import logging
import os
import re
import sys
import time
from functools import lru_cache
from typing import Any

import msgspec

from .failures import class_name, message, trace
from .run import CURRENT

log = logging.getLogger("sidework")
job_log = logging.getLogger("sidework.job")  # One line for each attempt that ends.

_CONTROLS = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_json = msgspec.json.Encoder(enc_hook=repr).encode
_STANDARD = {*logging.makeLogRecord({}).__dict__, "message", "asctime", "sidework_job", "sidework_id"}


def tag_records() -> None:
    """Give every record the attributes `sidework_job` and `sidework_id`, which are "" outside a job."""
    make = logging.getLogRecordFactory()
    if getattr(make, "tags_jobs", False):
        return

    def make_tagged(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record, run = make(*args, **kwargs), CURRENT.get()
        # Prefixed, since `extra={"job_id": ...}` raises if the record has that attribute already.
        record.sidework_job, record.sidework_id = (run.payload.name, run.payload.jid) if run else ("", "")
        return record

    make_tagged.tags_jobs = True  # type: ignore[attr-defined]
    logging.setLogRecordFactory(make_tagged)


def configure(level: str | None, style: str) -> None:
    """Set logging up for a process of `sidework run`, as far as the app has not."""
    root = logging.getLogger()
    if not root.handlers:
        _output.setFormatter(JsonFormatter() if style == "json" else TextFormatter())
        root.addHandler(_output)
        if level or root.level == logging.WARNING:
            root.setLevel((level or "info").upper())
    # dictConfig disables the loggers that exist and that it does not name.
    log.disabled = job_log.disabled = False
    if level:
        log.setLevel(level.upper())


def flush() -> None:
    """Write out the lines of the jobs that have finished."""
    if _output.lines:
        _output.flush()


def write_to(path: str) -> None:
    """Send all output, that of subprocesses too, to the end of a file."""
    fd = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o640)
    os.dup2(fd, 1)
    os.dup2(fd, 2)
    os.close(fd)


def reopen(path: str | None) -> None:
    """Go on in a new file of that name, after log rotation. If that fails, the old one stays in use."""
    try:
        if path is not None:
            write_to(path)
    except OSError as error:
        log.error("The log file cannot be reopened: %s", error)


def printable(text: object) -> str:
    """Text that stays on its line and cannot steer a terminal."""
    text = str(text)
    return text if text.isprintable() else _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


@lru_cache(2)
def _second(moment: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(moment))


def _stamp(record: logging.LogRecord) -> str:
    return f"{_second(int(record.created))}.{int(record.msecs):03}Z"


def _error(record: logging.LogRecord) -> BaseException | None:
    return record.exc_info[1] if record.exc_info else None


class TextFormatter(logging.Formatter):
    """One line for a record. A traceback or a stack follows it, indented."""

    def format(self, record: logging.LogRecord) -> str:
        job = getattr(record, "sidework_job", "")
        source = f" job={job} jid={record.__dict__['sidework_id']}" if job and record.name != job_log.name else ""
        text, *more = record.getMessage().split("\n")
        line = printable(f"{_stamp(record)} {record.levelname} pid={record.process}{source} {record.name}: {text}")
        if (error := _error(record)) is not None:
            if record.name != job_log.name:
                more.append(f"{class_name(error)}: {message(error)}")
            more += trace(error)
        if record.stack_info:
            more += record.stack_info.split("\n")
        return "\n    ".join([line, *map(printable, more)]) if more else line


class JsonFormatter(logging.Formatter):
    """One JSON object for a record, with its `extra` fields."""

    def format(self, record: logging.LogRecord) -> str:
        fields: dict[str, Any] = {
            "ts": _stamp(record),
            "level": record.levelname,
            "pid": record.process,
            "logger": record.name,
            "msg": record.getMessage(),
        }
        if job := getattr(record, "sidework_job", ""):
            fields["job"], fields["jid"] = job, record.__dict__["sidework_id"]
        for name in record.__dict__.keys() - _STANDARD:
            fields.setdefault(name, record.__dict__[name])
        if (error := _error(record)) is not None:
            fields |= {
                "error_class": class_name(error),
                "error_message": message(error),
                "traceback": trace(error),
            }
        if record.stack_info:
            fields["stack"] = record.stack_info
        try:
            return _json(fields).decode()
        except (TypeError, ValueError):
            return _json({name: _encodable(value) for name, value in fields.items()}).decode()


def _encodable(value: Any) -> Any:
    try:
        return msgspec.Raw(_json(value))
    except (TypeError, ValueError):
        return printable(value)


def _handled_by_app(name: str) -> bool:
    """Whether a record of that logger has passed a handler on its way to the root."""
    logger = logging.root.manager.loggerDict.get(name)
    while isinstance(logger, logging.Logger) and logger.parent is not None:
        if logger.handlers and not all(isinstance(each, logging.NullHandler) for each in logger.handlers):
            return True
        logger = logger.parent
    return False


class _Output(logging.Handler):
    """Writes to standard output what the app has no handler for.

    The line of a job that succeeded or will be retried waits for the next `flush`, which saves it a system call.
    """

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []

    def handle(self, record: logging.LogRecord) -> bool:
        try:
            if not _handled_by_app(record.name) and self.filter(record):
                self.lines.append(self.format(record) + "\n")
                if record.name != job_log.name or record.levelno > logging.WARNING:
                    self.flush()
        except Exception:
            self.handleError(record)
        return True

    def flush(self) -> None:
        with self.lock:  # type: ignore[union-attr]
            lines = self.lines[:]
            del self.lines[: len(lines)]
            text = "".join(lines)
            try:
                if not text.isascii():
                    encoding = sys.stdout.encoding or "utf-8"
                    text = text.encode(encoding, "backslashreplace").decode(encoding)
                sys.stdout.write(text)
                sys.stdout.flush()
            except (OSError, ValueError):
                pass  # A closed pipe or a full disk must not stop the jobs.


_output = _Output()
