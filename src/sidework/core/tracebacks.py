"""An exception as text that is safe to store and to show, whatever the exception does when asked."""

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
    """An error, with all that is stored or shown of it."""

    error: BaseException
    kind: str
    text: str
    lines: tuple[str, ...]

    @classmethod
    def of(cls, error: BaseException) -> "Cause":
        return cls(error, class_name(error), message(error), trace(error))

    def backtrace(self, most: int | None) -> str:
        """The `error_backtrace` field."""
        return _pack(self.lines[:most])


def class_name(error: BaseException) -> str:
    """The error's class, with its module unless it is built in."""
    kind = type(error)
    module = "sidework" if str(kind.__module__).startswith("sidework.") else kind.__module__
    return _storable(kind.__qualname__ if module == "builtins" else f"{module}.{kind.__qualname__}")


def message(error: BaseException) -> str:
    """The error's text, cut to a length that lists can bear."""
    try:
        return _storable(str(error)[:MAX_MESSAGE])[:MAX_MESSAGE]
    except BaseException:
        return f"<unprintable {class_name(error)}>"


def readable(error: BaseException) -> BaseException:
    """The error, or a stand-in of the same name if even its standard attributes raise."""
    try:
        _ = error.__class__, error.__dict__, error.__traceback__, error.__cause__, error.__context__
    except BaseException:
        kind: type[BaseException] = type(
            class_name(error), (Exception,), {"__module__": "builtins"}
        )
        return kind(message(error))
    return error


def trace(error: BaseException) -> tuple[str, ...]:
    """The traceback in Sidekiq's order, innermost frame first, followed by those of its causes."""
    error = readable(error)
    has_no_cause = error.__context__ is None and error.__cause__ is None
    if has_no_cause and not (error.__dict__ or isinstance(error, BaseExceptionGroup)):
        return _frame_lines(_frames(error))
    lines: list[str] = list(getattr(error, "__dict__", {}).get("sidework_stack", ()))
    pending, seen = [error], set[int]()
    while pending and len(seen) < _MAX_CAUSES:
        if id(each := readable(pending.pop(0))) in seen:
            continue
        if seen:
            lines.append(f"Caused by {class_name(each)}: {message(each)[:1000]}")
        seen.add(id(each))
        lines += _frame_lines(_frames(each))
        if isinstance(each, BaseExceptionGroup):
            pending += each.exceptions
        if (cause := each.__cause__ if each.__suppress_context__ else each.__context__) is not None:
            pending.append(cause)
    return tuple(lines)


def with_stack(error: BaseException, lines: list[str]) -> BaseException:
    """Give an error the stack of a run that happened elsewhere."""
    error.__dict__["sidework_stack"] = lines
    return error


def unpack(packed: str | bytes) -> list[str]:
    """The lines of an `error_backtrace` field, or none if it is not one."""
    try:
        text = zlib.decompressobj().decompress(base64.b64decode(packed), 1 << 20)
        return msgspec.json.decode(
            text.replace(b"&lt;", b"<").replace(b"&amp;", b"&"), type=list[str]
        )
    except (ValueError, zlib.error, msgspec.MsgspecError):
        return []


def _frames(error: BaseException) -> Frames:
    frames, link = [], error.__traceback__
    while link is not None:
        if is_users((code := link.tb_frame.f_code).co_filename):
            frames.append((code.co_filename, link.tb_lineno, code.co_qualname))
        link = link.tb_next
    return tuple(frames[: -_MAX_FRAMES - 1 : -1])


# When one job fails, thousands often fail in the same place.
@lru_cache(256)
def _frame_lines(frames: Frames) -> tuple[str, ...]:
    return tuple(frame_line(*frame) for frame in frames)


def is_users(file: str) -> bool:
    """Whether a frame in this file tells the user anything."""
    return not file.startswith(_OWN_CODE)


def frame_line(file: str, line: int, function: str) -> str:
    """One frame, with its line of source."""
    source = linecache.getline(file, line or 0).strip()[:200]
    return _storable(f"{file}:{line}:in {function}" + (f": {source}" if source else ""))


@lru_cache(256)
def _pack(lines: tuple[str, ...]) -> str:
    # Sidekiq's pages print these lines as HTML, and ours hold source code and the messages of causes.
    text = msgspec.json.encode(lines).replace(b"&", b"&amp;").replace(b"<", b"&lt;")
    return base64.b64encode(zlib.compress(text)).decode()


def _storable(text: str) -> str:
    if text.isprintable():
        return text
    return text.encode("utf-8", "backslashreplace").decode().replace("\0", "\\x00")
