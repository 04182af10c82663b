"""Masks the secrets in logged errors, by the same rules as the dashboard."""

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
from ..tracebacks import MAX_MESSAGE, Cause, direct_cause, message, readable
from .loggers import JOB_LOGGER

Mask = Callable[[str], str]


class _MaskedError(Exception):
    """The base class of a masked copy of an error."""


def masked_cause(cause: Cause, run: Run) -> Cause:
    """Return a job's failure with its secrets masked, for the job's log line."""
    error = readable(cause.error)
    mask = _mask_for(run)
    # Most errors have only a message, which saves the walk through causes and notes.
    has_more_text = (
        error.__context__ is not None
        or error.__cause__ is not None
        or error.__dict__
        or isinstance(error, BaseExceptionGroup)
    )
    if has_more_text or _may_show_secret(cause.text, mask):
        error = _masked(error, mask)
    shown = cause if error is cause.error else Cause.of(error)
    return Cause(error, cause.kind, shown.text, masked_lines(shown.lines))


def masked_error(error: BaseException, run: Run | None) -> BaseException:
    """Return the error, or a masked copy of the same name if it or a cause shows a secret."""
    if isinstance(error, _MaskedError):
        return error
    return _masked(error, _mask_for(run))


@lru_cache(256)
def masked_lines(lines: tuple[str, ...]) -> tuple[str, ...]:
    """Return a traceback with the secrets in its source lines masked."""
    return tuple(map(mask_labelled, lines))


def mask_record(record: logging.LogRecord, run: Run | None) -> None:
    """Mask the errors in a new record, before any handler sees it."""
    if _is_error(record.msg):
        record.msg = masked_error(record.msg, run)
    elif type(record.msg) is dict:
        record.msg = _masked_event(record.msg, run)

    args = record.args
    if type(args) is tuple and any(map(_is_error, args)):
        record.args = tuple(masked_error(arg, run) if _is_error(arg) else arg for arg in args)
    elif type(args) is dict and any(map(_is_error, args.values())):
        record.args = args | _masked_errors_in(args, run)

    exc_info = record.exc_info
    if _is_exc_info(exc_info):
        _, error, trace = exc_info
        if record.name != JOB_LOGGER:  # That logger's errors have been through `masked_cause`.
            error = masked_error(error, run)
        if isinstance(error, _MaskedError):
            record.exc_info = (type(error), error, trace)
            # The standard formatter prints this text, and would otherwise add unmasked source.
            lines = "".join(traceback.format_exception(*record.exc_info)).splitlines()
            record.exc_text = "\n".join(map(mask_labelled, lines))


def _masked_event(event: dict[Any, Any], run: Run | None) -> dict[Any, Any]:
    """Return a message that is a dict, as structlog's are, with its errors masked."""
    changes: dict[Any, Any] = _masked_errors_in(event, run)
    exc_info = event.get("exc_info")
    if exc_info is True:
        exc_info = sys.exc_info()
    if _is_exc_info(exc_info):
        _, original, trace = exc_info
        error = masked_error(original, run)
        if error is not original:
            changes["exc_info"] = (type(error), error, trace)
    formatted_traceback = event.get("exception")
    if type(formatted_traceback) is str:
        changes["exception"] = "\n".join(map(_mask_for(run), formatted_traceback.splitlines()))
    return event | changes if changes else event


def _masked_errors_in(values: dict[Any, Any], run: Run | None) -> dict[Any, BaseException]:
    return {key: masked_error(value, run) for key, value in values.items() if _is_error(value)}


def _is_error(value: object) -> TypeGuard[BaseException]:
    return issubclass(type(value), BaseException)  # `isinstance` would evaluate a lazy object.


def _is_exc_info(value: object) -> TypeGuard[tuple[Any, BaseException, Any]]:
    return type(value) is tuple and len(value) == 3 and _is_error(value[1])


def _mask_for(run: Run | None) -> Mask:
    """Return a function that masks labelled secrets, and those in the job's payload."""
    if run is None:
        return mask_labelled
    secrets = Secrets()
    try:
        payload = msgspec.json.decode(run.raw)
        args = payload.get("args", [])
        if payload.get("wrapped") and args and type(args[0]) is dict:  # Active Job's wrapper.
            args = args[0].get("arguments", args)
        secrets.look_in_job(payload, args, _parameters(run.job))
    except Exception:
        return _mask_everything  # There is no telling what is secret.
    return secrets.mask_any_part


def _mask_everything(text: str) -> str:
    return MASK if text else ""


@lru_cache(1024)
def _parameters(job: Definition) -> list[str]:
    return job.parameters


def _masked(error: BaseException, mask: Mask) -> BaseException:
    errors = [error]  # It grows during the loop, to include all causes and group members.
    seen = {id(error)}
    shows_secret = False
    for original in errors:
        current = readable(original)
        for text in (message(original), *_notes(current)):
            shows_secret = shows_secret or _may_show_secret(text, mask)
        for related in (*_members(current), direct_cause(current)):
            if related is not None and id(related) not in seen:
                seen.add(id(related))
                errors.append(related)
    return _masked_copy(errors, mask) if shows_secret else error


def _may_show_secret(text: str, mask: Mask) -> bool:
    # A message of that length has been cut, and a handler would print the rest too.
    return len(text) == MAX_MESSAGE or mask(text) != text


def _members(error: BaseException) -> tuple[BaseException, ...]:
    return error.exceptions if isinstance(error, BaseExceptionGroup) else ()


def _notes(error: BaseException) -> list[str]:
    notes = error.__dict__.get("__notes__")
    if type(notes) is not list:
        return []
    return [note for note in notes if type(note) is str]


def _masked_copy(errors: list[BaseException], mask: Mask) -> BaseException:
    """Return a copy of the first error, linked to copies of the others as the originals are."""
    copies: dict[int, BaseException] = {}  # By the id of the original.
    for original in reversed(errors):  # A group's members come after it in the list.
        error = readable(original)
        members = [copies[id(member)] for member in _members(error) if id(member) in copies]
        kind = type(original)
        copy_type = _copy_type(str(kind.__module__), kind.__qualname__, is_group=bool(members))
        if members and isinstance(error, BaseExceptionGroup):
            copy = copy_type(mask(error.message), members)
        else:
            copy = copy_type(mask(message(error)))
        for note in _notes(error):
            copy.add_note(mask(note))
        if stack := error.__dict__.get("sidework_stack"):
            copy.sidework_stack = stack
        copies[id(original)] = copy.with_traceback(error.__traceback__)
    for original in errors:
        error = readable(original)
        link = "__cause__" if error.__suppress_context__ else "__context__"
        setattr(copies[id(original)], link, copies.get(id(direct_cause(error))))
    return copies[id(errors[0])]


@lru_cache(256)
def _copy_type(module: str, name: str, is_group: bool) -> Any:
    bases = (ExceptionGroup, _MaskedError) if is_group else (_MaskedError,)
    return type(name.rpartition(".")[2], bases, {"__module__": module, "__qualname__": name})
