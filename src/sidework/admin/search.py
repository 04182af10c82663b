"""The filters that look at what a job says. They see it only as it is shown, with secrets masked.

Even a first look at its bytes would tell of a secret, by the time that it saves.
"""

from collections.abc import Callable
from typing import Any

from ..core.errors import ArgumentError
from ..core.masking import MASK
from . import errors
from .headers import text
from .redaction import RedactedView

Test = Callable[[RedactedView], bool]

_CONSTANTS = {None: "null", True: "true", False: "false"}


def in_content(part: str) -> Test:
    """Matches part of a job's name, of one argument value or of its error, or the whole of its id."""
    part = part.casefold()

    def test(veil: RedactedView) -> bool:
        if veil.head is None or veil.is_corrupt:
            return part in veil.corrupt_text().casefold()
        if part == text(veil.head.jid).casefold():
            return True
        content = "\0".join([veil.head.name, _error(veil), *_texts(veil.values())])
        return part in content.casefold()

    return test


def in_error(part: str) -> Test:
    part = part.casefold()
    return lambda veil: part in _error(veil).casefold()


def in_group(id: str) -> Test:
    if not errors.GROUP_ID.fullmatch(id):
        raise ArgumentError(
            f"{id!r} is not the id of an error group. Take one from errors() or `sidework errors`."
        )
    return lambda veil: errors.digest(errors.cause(veil)) == id


def _error(veil: RedactedView) -> str:
    if veil.head is None or not (veil.head.error_class or veil.head.error_message):
        return ""
    return f"{text(veil.head.error_class)}: {veil.error_message()}"


def _texts(pending: list[Any]) -> list[str]:
    """Every text, number and constant in these values, at any depth. It uses the list up."""
    texts = []
    for value in pending:
        if (kind := type(value)) is str:
            if value != MASK:
                texts.append(value)
        elif kind is list:
            pending += value
        elif kind is dict:
            pending += value.values()
            # A key that is an identifier names a field. Any other is data, such as an address.
            pending += [key for key in value if not key.isidentifier()]
        else:
            texts.append(_CONSTANTS[value] if value is None or kind is bool else str(value))
    return texts
