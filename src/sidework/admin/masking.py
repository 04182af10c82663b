"""Hides the values whose names look like secrets, and cuts long ones short."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

MASK = "***"

_SECRET = re.compile(
    r"pass(word|wd|phrase|code)|secret|token|credential|authorization|cookie|signature|bearer"
    r"|(api|access|private|signing|encryption|license|auth|ssh|session)[\W_]?key|card[\W_]?(number|no\b)|session[\W_]?id"
    r"|(?<![a-z])(pass|pwd|pw|auth|otp|pin|ssn|cvv|cvc|dsn|jwt|iban)(?![a-z])"
)
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])")
_URL_PASSWORD = re.compile(r"(://[^\s/:@]{0,200}:)[^\s/@]{1,500}(?=@)")
_URL_PARAMETER = re.compile(r"""([?&]([\w.%\[\]-]{1,100})=)[^\s&#'"]+""")
_DEEPEST = 100
_SHORTEST_ECHO = 4  # Masking every "1" in a message would hide nothing and spoil it.


def is_secret(name: str) -> bool:
    return bool(_SECRET.search(_WORD_BREAK.sub("_", name[:200]).lower()))


def before_secrets(text: str) -> str:
    """Text of no known structure, up to the first word that may announce a secret."""
    found = _SECRET.search(text.lower())
    return _mask_urls(text[: found.end()] + MASK if found else text)


def _mask_urls(text: str) -> str:
    if "?" in text:
        text = _URL_PARAMETER.sub(lambda found: found[1] + MASK if is_secret(found[2]) else found[0], text)
    return _URL_PASSWORD.sub(rf"\1{MASK}", text) if "://" in text else text


class Veil:
    """Goes over the values of one job. A `brief` one keeps only as much as a list can show."""

    def __init__(self, brief: bool, reveal: bool) -> None:
        self._brief, self._reveal = brief, reveal
        self._items = 20 if brief else None
        self._length = 200 if brief else None
        self._hidden: set[str] = set()

    def arguments(self, values: list[Any], names: Sequence[str]) -> list[Any]:
        """`names` are those of the positional parameters. The last may be `*rest`."""
        rest = names[-1] if names and names[-1].startswith("*") else ""
        shown = [
            self.value(value, names[i] if i < len(names) else rest) for i, value in enumerate(values[: self._items])
        ]
        return shown + ["…"] * (len(shown) < len(values))

    def value(self, value: Any, name: str = "", depth: int = 0) -> Any:
        if name and value is not None and not self._reveal and is_secret(name):
            self._remember(value, depth)
            return MASK
        if isinstance(value, str):
            return self.text(value, self._length)
        if not isinstance(value, list | dict):
            return value
        if depth >= (4 if self._brief else _DEEPEST):
            return "…"
        cut = self._items is not None and len(value) > self._items
        if isinstance(value, list):
            return [self.value(item, "", depth + 1) for item in value[: self._items]] + ["…"] * cut
        items = islice(value.items(), self._items)
        shown = {key[: self._length]: self.value(item, key, depth + 1) for key, item in items}
        return shown | {"…": "…"} if cut else shown

    def text(self, text: str, length: int | None = None) -> str:
        """Text that may quote a secret which has been masked before, as an error's message does."""
        if not self._reveal:
            for secret in sorted(self._hidden, key=len, reverse=True):
                text = text.replace(secret, MASK)
            text = _mask_urls(text)
        return text if length is None or len(text) <= length else text[:length] + "…"

    def _remember(self, value: Any, depth: int) -> None:
        if isinstance(value, list | dict):
            for item in islice(value.values() if isinstance(value, dict) else value, 20 * (depth < _DEEPEST)):
                self._remember(item, depth + 1)
        elif not isinstance(value, bool | None) and len(str(value)) >= _SHORTEST_ECHO and len(self._hidden) < 200:
            self._hidden |= {str(value), repr(str(value))[1:-1]}
