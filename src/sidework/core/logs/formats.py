"""The two formats of a log line: text and JSON."""

import logging
import os
import re
import time
from functools import lru_cache
from typing import Any

import msgspec

from ..masking import mask_labelled
from ..tracebacks import Cause
from .loggers import JOB_LOGGER
from .masking import masked_lines

_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
# The attributes of a record that did not come from `extra`.
_STANDARD_ATTRIBUTES = {
    *logging.makeLogRecord({}).__dict__,
    "message",
    "asctime",
    "sidework_job",
    "sidework_id",
}

_encode_json = msgspec.json.Encoder(enc_hook=repr).encode


class LogLine(msgspec.Struct, gc=False):
    """The parts of a log record that the formats show."""

    created: float
    level: str
    logger: str
    text: str
    job: str
    jid: Any
    cause: Cause | None
    extra: dict[str, Any]
    stack: str | None = None
    pid: int | None = None


class Format(logging.Formatter):
    """A formatter that also accepts a `LogLine`, which is cheaper to make than a record."""

    def __init__(self) -> None:
        super().__init__()
        self._pid = os.getpid()  # For lines with no record, which a forked child never writes.

    def format(self, record: logging.LogRecord) -> str:
        attributes = record.__dict__
        cause = None
        if record.exc_info and record.exc_info[1] is not None:
            cause = Cause.of(record.exc_info[1])
            cause.text = mask_labelled(cause.text)
            cause.lines = masked_lines(cause.lines)
        line = LogLine(
            created=record.created,
            level=record.levelname,
            logger=record.name,
            text=record.getMessage(),
            job=attributes.get("sidework_job", ""),
            jid=attributes.get("sidework_id"),
            cause=cause,
            extra={name: attributes[name] for name in attributes.keys() - _STANDARD_ATTRIBUTES},
            stack=record.stack_info,
            pid=record.process,
        )
        return self.format_line(line)

    def format_line(self, line: LogLine) -> str:
        """Return the text to write, without a final newline."""
        raise NotImplementedError


class TextFormat(Format):
    """One line for each record, followed by its traceback or stack, indented."""

    def format_line(self, line: LogLine) -> str:
        # The line for the end of an attempt already names the job and the error.
        is_job_end = line.logger == JOB_LOGGER
        job = f" job={line.job} jid={line.jid}" if line.job and not is_job_end else ""
        timestamp = _timestamp(int(line.created * 1000))
        pid = line.pid or self._pid
        text = f"{timestamp} {line.level} pid={pid}{job} {line.logger}: {line.text}"
        cause = line.cause
        if cause is None and not line.stack and text.isprintable():
            return text

        lines = text.split("\n") if job.isprintable() else [text]
        if cause is not None:
            if not is_job_end:
                lines.append(f"{cause.kind}: {cause.text}")
            lines += cause.lines
        if line.stack:
            lines += line.stack.split("\n")
        if not all(map(str.isprintable, lines)):
            lines = [printable(each) for each in lines]
        return "\n    ".join(lines)


class JsonFormat(Format):
    """One JSON object for each record, including its `extra` fields."""

    def format_line(self, line: LogLine) -> str:
        fields: dict[str, Any] = {
            "ts": _timestamp(int(line.created * 1000)),
            "level": line.level,
            "pid": line.pid or self._pid,
            "logger": line.logger,
            "msg": line.text,
        }
        if line.job:
            fields["job"] = line.job
            fields["jid"] = line.jid
        for name, value in line.extra.items():
            fields.setdefault(name, value)
        if line.cause is not None:
            fields["error_class"] = line.cause.kind
            fields["error_message"] = line.cause.text
            fields["traceback"] = line.cause.lines
        if line.stack:
            fields["stack"] = line.stack
        try:
            return _encode_json(fields).decode()
        except (TypeError, ValueError):
            encodable = {name: _encodable(value) for name, value in fields.items()}
            return _encode_json(encodable).decode()


def printable(value: object) -> str:
    """Return the value as text, with newlines and terminal control characters escaped."""
    text = str(value)
    if text.isprintable():
        return text
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


@lru_cache(2)
def _timestamp(epoch_milliseconds: int) -> str:
    seconds, milliseconds = divmod(epoch_milliseconds, 1000)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{milliseconds:03}Z"


def _encodable(value: Any) -> Any:
    try:
        return msgspec.Raw(_encode_json(value))
    except (TypeError, ValueError):
        return printable(value)
