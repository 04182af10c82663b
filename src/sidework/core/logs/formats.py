"""A log line as text or as JSON."""

import logging
import os
import re
import time
from functools import lru_cache
from typing import Any

import msgspec

from ..masking import mask_labelled
from ..tracebacks import Cause
from .masking import JOB_LOGGER as JOB_LOGGER
from .masking import masked_lines

_CONTROLS = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_json = msgspec.json.Encoder(enc_hook=repr).encode
_STANDARD = {
    *logging.makeLogRecord({}).__dict__,
    "message",
    "asctime",
    "sidework_job",
    "sidework_id",
}


class LogLine(msgspec.Struct, gc=False):
    """What the formats show of a record."""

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
    """Formats a record, or a `LogLine` where nobody needs a record."""

    def __init__(self) -> None:
        super().__init__()
        self._pid = os.getpid()  # For job lines, which no forked child writes.

    def format(self, record: logging.LogRecord) -> str:
        fields, error = record.__dict__, record.exc_info[1] if record.exc_info else None
        job, jid = fields.get("sidework_job", ""), fields.get("sidework_id")
        extra = {name: fields[name] for name in fields.keys() - _STANDARD}
        about = (record.created, record.levelname, record.name, record.getMessage())
        cause = None if error is None else Cause.of(error)
        if cause is not None:
            cause.text, cause.lines = mask_labelled(cause.text), masked_lines(cause.lines)
        return self.show(LogLine(*about, job, jid, cause, extra, record.stack_info, record.process))

    def show(self, line: LogLine) -> str:
        raise NotImplementedError


class TextFormat(Format):
    """One line for a record. A traceback or a stack follows it, indented."""

    def show(self, line: LogLine) -> str:
        own = line.logger == JOB_LOGGER
        source = f" job={line.job} jid={line.jid}" if line.job and not own else ""
        stamp = _stamp(int(line.created * 1000))
        text = (
            f"{stamp} {line.level} pid={line.pid or self._pid}{source} {line.logger}: {line.text}"
        )
        if line.cause is None and not line.stack and text.isprintable():
            return text
        lines = text.split("\n") if source.isprintable() else [text]
        if (cause := line.cause) is not None:
            lines += cause.lines if own else (f"{cause.kind}: {cause.text}", *cause.lines)
        if line.stack:
            lines += line.stack.split("\n")
        return "\n    ".join(lines if all(map(str.isprintable, lines)) else map(printable, lines))


class JsonFormat(Format):
    """One JSON object for a record, with its `extra` fields."""

    def show(self, line: LogLine) -> str:
        fields: dict[str, Any] = {
            "ts": _stamp(int(line.created * 1000)),
            "level": line.level,
            "pid": line.pid or self._pid,
            "logger": line.logger,
            "msg": line.text,
        }
        if line.job:
            fields["job"], fields["jid"] = line.job, line.jid
        for name, value in line.extra.items():
            fields.setdefault(name, value)
        if (cause := line.cause) is not None:
            fields |= {
                "error_class": cause.kind,
                "error_message": cause.text,
                "traceback": cause.lines,
            }
        if line.stack:
            fields["stack"] = line.stack
        try:
            return _json(fields).decode()
        except (TypeError, ValueError):
            return _json({name: _encodable(value) for name, value in fields.items()}).decode()


def printable(text: object) -> str:
    """Text that stays on its line and cannot steer a terminal."""
    text = str(text)
    return text if text.isprintable() else _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


@lru_cache(2)
def _stamp(milliseconds: int) -> str:
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(milliseconds // 1000))}.{milliseconds % 1000:03}Z"


def _encodable(value: Any) -> Any:
    try:
        return msgspec.Raw(_json(value))
    except (TypeError, ValueError):
        return printable(value)
