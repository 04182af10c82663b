"""Errors as the log shows them: with the secrets masked that the dashboard masks."""

import logging
import sys
import traceback
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeGuard

import msgspec

from ..definition import Definition
from ..masking import MASK, Secrets, mask_labelled
from ..run import Run
from ..tracebacks import MAX_MESSAGE, Cause, message, readable
from .loggers import JOB_LOGGER

Mask = Callable[[str], str]


class _MaskedError(Exception):
    """The base class of the copy of an error that had a secret in its text."""


def masked_cause(cause: Cause, run: Run) -> Cause:
    """A job's failure, for its log line."""
    error, mask = readable(cause.error), _mask_for(run)
    has_text_alone = error.__context__ is None and error.__cause__ is None and not error.__dict__
    is_group = isinstance(error, BaseExceptionGroup)
    if is_group or not has_text_alone or _may_show_secret(cause.text, mask):
        error = _masked(error, mask)
    shown = cause if error is cause.error else Cause.of(error)
    return Cause(error, cause.kind, shown.text, masked_lines(shown.lines))


def masked_error(error: BaseException, run: Run | None) -> BaseException:
    """The error itself, or a masked copy of the same name if it or a cause shows a secret."""
    return error if isinstance(error, _MaskedError) else _masked(error, _mask_for(run))


@lru_cache(256)
def masked_lines(lines: tuple[str, ...]) -> tuple[str, ...]:
    """A traceback, without the secrets that its lines of source spell out."""
    return tuple(map(mask_labelled, lines))


def mask_record(record: logging.LogRecord, run: Run | None) -> None:
    """Mask the errors in a new record, before any handler sees it."""
    if _is_error(record.msg):
        record.msg = masked_error(record.msg, run)
    elif type(record.msg) is dict:
        record.msg = _masked_event(record.msg, run)
    if type(args := record.args) is tuple and any(map(_is_error, args)):
        record.args = tuple(masked_error(each, run) if _is_error(each) else each for each in args)
    elif type(args) is dict and any(map(_is_error, args.values())):
        errors = {name: masked_error(each, run) for name, each in args.items() if _is_error(each)}
        record.args = args | errors
    if type(info := record.exc_info) is tuple and len(info) == 3 and _is_error(info[1]):
        # The line for a job's end has been through `masked_cause`.
        error = info[1] if record.name == JOB_LOGGER else masked_error(info[1], run)
        if isinstance(error, _MaskedError):
            record.exc_info = (type(error), error, info[2])
            # The standard formatter prints this text, and would otherwise add unmasked source.
            lines = "".join(traceback.format_exception(*record.exc_info)).splitlines()
            record.exc_text = "\n".join(map(mask_labelled, lines))


def _masked_event(event: dict[Any, Any], run: Run | None) -> dict[Any, Any]:
    """A message that is a dict, as structlog's are, with the errors in it masked."""
    masked: dict[Any, Any] = {
        name: masked_error(each, run) for name, each in event.items() if _is_error(each)
    }
    info = sys.exc_info() if event.get("exc_info") is True else event.get("exc_info")
    if type(info) is tuple and len(info) == 3 and _is_error(info[1]):
        error = masked_error(info[1], run)
        if error is not info[1]:
            masked["exc_info"] = (type(error), error, info[2])
    if type(text := event.get("exception")) is str:  # A traceback that is formatted already.
        masked["exception"] = "\n".join(map(_mask_for(run), text.splitlines()))
    return event | masked if masked else event


def _is_error(value: object) -> TypeGuard[BaseException]:
    return issubclass(type(value), BaseException)  # `isinstance` would evaluate a lazy object.


def _mask_for(run: Run | None) -> Mask:
    if run is None:
        return mask_labelled
    secrets = Secrets()
    try:
        job = msgspec.json.decode(run.raw)
        args = job.get("args", [])
        if job.get("wrapped") and args and type(args[0]) is dict:  # Active Job's wrapper.
            args = args[0].get("arguments", args)
        secrets.look_in_job(job, args, _parameters(run.job))
    except Exception:
        return lambda text: text and MASK  # Nobody can tell what in it is secret.
    return secrets.mask_any_part


@lru_cache(1024)
def _parameters(job: Definition) -> list[str]:
    return job.parameters


def _masked(error: BaseException, mask: Mask) -> BaseException:
    errors, seen = [error], {id(error)}
    for each in errors:
        for related in _related(readable(each)):
            if id(related) not in seen:
                seen.add(id(related))
                errors.append(related)
    for each in errors:
        for text in (message(each), *_notes(readable(each))):
            if _may_show_secret(text, mask):
                return _copy(errors, mask)
    return error


def _may_show_secret(text: str, mask: Mask) -> bool:
    # A message of that length has been cut, and a handler would print the rest too.
    return len(text) == MAX_MESSAGE or mask(text) != text


def _related(error: BaseException) -> list[BaseException]:
    members = list(error.exceptions) if isinstance(error, BaseExceptionGroup) else []
    return members if (cause := _cause(error)) is None else [*members, cause]


def _cause(error: BaseException) -> BaseException | None:
    return error.__cause__ if error.__suppress_context__ else error.__context__


def _notes(error: BaseException) -> list[str]:
    notes = error.__dict__.get("__notes__")
    return [note for note in notes if type(note) is str] if type(notes) is list else []


def _copy(errors: list[BaseException], mask: Mask) -> BaseException:
    """Copy the first error, linked to copies of the others as the originals are."""
    copies: dict[int, BaseException] = {}
    for original in reversed(errors):  # A group's members come after it.
        error, kind = readable(original), type(original)
        members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        copied = [copies[id(each)] for each in members if id(each) in copies]
        copy_type = _copy_type(str(kind.__module__), kind.__qualname__, bool(copied))
        if copied and isinstance(error, BaseExceptionGroup):
            copy = copy_type(mask(error.message), copied)
        else:
            copy = copy_type(mask(message(error)))
        for note in _notes(error):
            copy.add_note(mask(note))
        if stack := error.__dict__.get("sidework_stack"):
            copy.sidework_stack = stack
        copies[id(original)] = copy.with_traceback(error.__traceback__)
    for original in errors:
        error, copy = readable(original), copies[id(original)]
        link = "__cause__" if error.__suppress_context__ else "__context__"
        setattr(copy, link, copies.get(id(_cause(error))))
    return copies[id(errors[0])]


@lru_cache(256)
def _copy_type(module: str, name: str, is_group: bool) -> Any:
    bases = (ExceptionGroup, _MaskedError) if is_group else (_MaskedError,)
    return type(name.rpartition(".")[2], bases, {"__module__": module, "__qualname__": name})
