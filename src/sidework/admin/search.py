"""The filters that search a job's contents: `text`, `error` and `group`.

They see a job only with its secrets masked. They must not even pre-filter on the raw bytes, because
the time that this saves would reveal whether a secret matched.
"""

from collections.abc import Callable
from typing import Any

from ..core.errors import ArgumentError
from ..core.masking import MASK
from . import errors
from .entries import text_of
from .redaction import RedactedView

Test = Callable[[RedactedView], bool]

_CONSTANTS = {None: "null", True: "true", False: "false"}


def in_content(part: str) -> Test:
    """Return a test for part of a job's name, argument values or error, or for its whole id."""
    part = part.casefold()

    def test(view: RedactedView) -> bool:
        if view.header is None or view.is_corrupt:
            return part in view.corrupt_text().casefold()
        if part == text_of(view.header.jid).casefold():
            return True
        content = "\0".join([view.header.name, _error(view), *_texts(view.values())])
        return part in content.casefold()

    return test


def in_error(part: str) -> Test:
    """Return a test for part of the class or message of a job's error."""
    part = part.casefold()
    return lambda view: part in _error(view).casefold()


def in_group(id: str) -> Test:
    """Return a test for membership of an error group."""
    if not errors.GROUP_ID.fullmatch(id):
        raise ArgumentError(
            f"{id!r} is not the id of an error group. Take one from errors() or `sidework errors`."
        )
    return lambda view: errors.digest(errors.cause(view)) == id


def _error(view: RedactedView) -> str:
    if view.header is None or not (view.header.error_class or view.header.error_message):
        return ""
    return f"{text_of(view.header.error_class)}: {view.error_message()}"


def _texts(pending: list[Any]) -> list[str]:
    """Return every string, number and constant at any depth, as text. It extends `pending`."""
    texts = []
    for value in pending:
        kind = type(value)
        if kind is str:
            if value != MASK:
                texts.append(value)
        elif kind is list:
            pending += value
        elif kind is dict:
            pending += value.values()
            # A key that is an identifier names a field. Any other is data, such as an address.
            pending += [key for key in value if not key.isidentifier()]
        elif value is None or kind is bool:
            texts.append(_CONSTANTS[value])
        else:
            texts.append(str(value))
    return texts
