"""Turns an exception into text that is safe to store and show, even if the exception misbehaves."""

import base64
import linecache
import os
import zlib
from functools import lru_cache

import msgspec

MAX_MESSAGE = 10_000
_MAX_FRAMES = 100
_MAX_CAUSES = 10
_OWN_CODE = os.path.dirname(os.path.dirname(__file__)) + os.sep

Frames = tuple[tuple[str, int, str], ...]  # File, line and function.


class Cause(msgspec.Struct):
    """An error, with its class name, its message and the lines of its traceback."""

    error: BaseException
    kind: str
    text: str
    lines: tuple[str, ...]

    @classmethod
    def of(cls, error: BaseException) -> "Cause":
        """Return the description of an error."""
        return cls(error, class_name(error), message(error), trace(error))

    def backtrace(self, max_lines: int | None) -> str:
        """Return the value of the payload's `error_backtrace` field."""
        return _pack(self.lines[:max_lines])


def class_name(error: BaseException) -> str:
    """Return the name of the error's class, with its module unless it is built in."""
    kind = type(error)
    module = "sidework" if str(kind.__module__).startswith("sidework.") else kind.__module__
    return _storable(kind.__qualname__ if module == "builtins" else f"{module}.{kind.__qualname__}")


def message(error: BaseException) -> str:
    """Return the error's text, cut to `MAX_MESSAGE` characters."""
    try:
        return _storable(str(error)[:MAX_MESSAGE])[:MAX_MESSAGE]
    except BaseException:
        return f"<unprintable {class_name(error)}>"


def readable(error: BaseException) -> BaseException:
    """Return the error, or a substitute of the same name if its standard attributes raise."""
    try:
        _ = error.__class__, error.__dict__, error.__traceback__, error.__cause__, error.__context__
    except BaseException:
        kind: type[BaseException] = type(
            class_name(error), (Exception,), {"__module__": "builtins"}
        )
        return kind(message(error))
    return error


def direct_cause(error: BaseException) -> BaseException | None:
    """Return the error that Python would print as this one's cause or context."""
    return error.__cause__ if error.__suppress_context__ else error.__context__


def trace(error: BaseException) -> tuple[str, ...]:
    """Return the error's traceback and then its causes', innermost frame first as in Sidekiq."""
    error = readable(error)
    has_no_cause = error.__context__ is None and error.__cause__ is None
    if has_no_cause and not (error.__dict__ or isinstance(error, BaseExceptionGroup)):
        return _frame_lines(_frames(error))

    lines: list[str] = list(error.__dict__.get("sidework_stack", ()))
    pending = [error]
    seen: set[int] = set()
    while pending and len(seen) < _MAX_CAUSES:
        current = readable(pending.pop(0))
        if id(current) in seen:
            continue
        if seen:
            lines.append(f"Caused by {class_name(current)}: {message(current)[:1000]}")
        seen.add(id(current))
        lines += _frame_lines(_frames(current))
        if isinstance(current, BaseExceptionGroup):
            pending += current.exceptions
        cause = direct_cause(current)
        if cause is not None:
            pending.append(cause)
    return tuple(lines)


def with_stack(error: BaseException, lines: list[str]) -> BaseException:
    """Attach the stack of an attempt in another process to an error, and return the error."""
    error.__dict__["sidework_stack"] = lines
    return error


def unpack(packed: str | bytes) -> list[str]:
    """Return the lines of an `error_backtrace` field, or an empty list if it is invalid."""
    try:
        text = zlib.decompressobj().decompress(base64.b64decode(packed), 1 << 20)
        unescaped = text.replace(b"&lt;", b"<").replace(b"&amp;", b"&")
        return msgspec.json.decode(unescaped, type=list[str])
    except (ValueError, zlib.error, msgspec.MsgspecError):
        return []


def _frames(error: BaseException) -> Frames:
    frames = []
    entry = error.__traceback__
    while entry is not None:
        code = entry.tb_frame.f_code
        if is_users(code.co_filename):
            frames.append((code.co_filename, entry.tb_lineno, code.co_qualname))
        entry = entry.tb_next
    frames.reverse()
    return tuple(frames[:_MAX_FRAMES])


# When one job fails, thousands often fail in the same place.
@lru_cache(256)
def _frame_lines(frames: Frames) -> tuple[str, ...]:
    return tuple(frame_line(*frame) for frame in frames)


def is_users(file: str) -> bool:
    """Return whether a file is outside sidework, so that its frames matter to the user."""
    return not file.startswith(_OWN_CODE)


def frame_line(file: str, line: int, function: str) -> str:
    """Return one frame as text, with its line of source."""
    source = linecache.getline(file, line or 0).strip()[:200]
    return _storable(f"{file}:{line}:in {function}" + (f": {source}" if source else ""))


@lru_cache(256)
def _pack(lines: tuple[str, ...]) -> str:
    # Escaped, because Sidekiq's pages print these lines as HTML, and they contain source code.
    text = msgspec.json.encode(lines).replace(b"&", b"&amp;").replace(b"<", b"&lt;")
    return base64.b64encode(zlib.compress(text)).decode()


def _storable(text: str) -> str:
    if text.isprintable():
        return text
    return text.encode("utf-8", "backslashreplace").decode().replace("\0", "\\x00")
