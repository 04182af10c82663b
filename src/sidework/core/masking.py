"""What counts as a secret, and finding one again in text that quotes it."""

import json
import re
from binascii import a2b_base64
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import chain, repeat
from typing import Any
from urllib.parse import quote, quote_plus, unquote

MASK = "***"

_SECRET = re.compile(
    r"pass(word|wd|phrase|code)|secret|token|credential|authorization|cookie|signature|bearer"
    r"|(api|access|private|signing|encryption|license|auth|ssh|session)[\W_]?key|card[\W_]?(number|no\b)|session[\W_]?id"
    r"|(?<![a-z])(pass|pwd|pw|auth|otp|pin|ssn|cvv|cvc|dsn|jwt|iban)(?![a-z])"
)
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])")
_URL_PASSWORD = re.compile(r"""://[^\s/:@]{0,200}:([^\s/@]{1,500}(?:@[^\s/@?#,"']{0,500}){0,9})@""")
_HEADER = re.compile(r"""(?i)authorization[:=] ?(?:bearer|basic|token) ([^\s'",]+)""")
# As in a query, a repr, JSON or a Ruby hash: name=value, "name": value, "name"=>value.
_LABEL = re.compile(r"""(?<![\w.%\[\]-])([\w.%\[\]-]{1,100}+)(?:["']?=>? ?(?<!= )|["']: ?)""")
_BRACKETED = r"""[\[({](?:"(?:\\.|[^"\\])*+"?|'(?:\\.|[^'\\])*+'?|[^\])}\n])*+[\])}]?"""  # To the first that closes.
_REST = r"""[^\s&#'"]*(?<![,)}])"""
_LABELLED = re.compile(
    rf"""b?"((?:\\.|[^"\\])*+)|b?'((?:\\.|[^'\\])*+)|({_BRACKETED}(?:{_REST})?|[^\s&#'"=]{_REST})"""
)
_NEVER_ESCAPED = re.compile(r"[\w.-]*", re.ASCII)
_BASE64 = re.compile(r"[A-Za-z0-9+/]++={0,2}")

_SHORTEST_ECHO = 4  # Masking every "1" in the other arguments would hide nothing and spoil them.
_FRAGMENT = 6
_MOST_VALUES, _MOST_CHARACTERS = 500, 20_000  # With more to look for, an error is masked whole.
_LOOKED_AT = 10_000  # Characters of each text, for secrets that other text may repeat.

# The fields of a payload, apart from `args`, in which no secret is looked for.
_OWN_FIELDS = {
    *("class", "jid", "queue", "args", "zones", "retry", "retry_count"),
    *("created_at", "enqueued_at", "failed_at", "retried_at"),
    *("error_class", "error_message", "error_backtrace"),
}
_UNNAMED = "secret"  # Stands in for a name that nobody knows.

Span = tuple[int, int]


@lru_cache(1024)
def is_secret(name: str) -> bool:
    return bool(_SECRET.search(_WORD_BREAK.sub("_", name[:200]).lower()))


def argument_names(names: Sequence[str] | None) -> Iterable[str]:
    """The name of each positional argument, without end. One with no known name is a secret.

    The last of `names` may be `*rest`. With None, the job is Ruby's and nothing has a name.
    """
    if names is None:
        return repeat("")
    return chain(names, repeat(names[-1] if names and names[-1].startswith("*") else _UNNAMED))


def before_secrets(text: str) -> str:
    """What is no job, up to its arguments or to the first word that may announce a secret."""
    ends = [
        found.end() for found in (_SECRET.search(text.lower()), re.search('"args"', text)) if found
    ]
    return mask_labelled(text[: min(ends)] + MASK if ends else text)


def mask_labelled(text: str) -> str:
    """Masks the secrets that a text itself points out."""
    return _masked(text, _labelled(text)) if _may_label(text) else text


def _may_label(text: str) -> bool:
    return "=" in text or (
        ":" in text and ("://" in text or '":' in text or "':" in text or "ation:" in text)
    )


def _labelled(text: str) -> Iterator[Span]:
    if not _may_label(text):
        return
    yield from (url.span(1) for url in _URL_PASSWORD.finditer(text))
    yield from (header.span(1) for header in _HEADER.finditer(text))
    end = 0
    for label in _LABEL.finditer(text):
        if (
            label.end() >= end
            and is_secret(label[1])
            and (found := _LABELLED.match(text, label.end()))
        ):
            yield found.span(found.lastindex or 0)
            end = found.end()


def _masked(text: str, spans: Iterable[Span]) -> str:
    parts, at = list[str](), 0
    for start, end in sorted(spans):
        if start > at or not parts:
            parts += text[at:start], MASK
        at = max(at, end)
    return "".join(parts) + text[at:]


def _lowered(text: str) -> str:
    return text.replace("İ", "i").lower()  # That letter alone would grow, and shift what follows.


class Secrets:
    """The secret values of one job. Give it all of them before asking it to mask anything."""

    def __init__(self) -> None:
        self.values: set[str] = set()
        self.suspected = False  # Until it is, what has been looked in has nothing to mask.
        self._room, self._overflowed = _MOST_CHARACTERS, False
        self._spellings: _Spellings | None = None

    def add(self, value: Any) -> None:
        """All of this is secret."""
        self.suspected, pending = True, [value]
        while pending:
            if type(value := pending.pop()) is list:
                pending += value
            elif type(value) is dict:
                # A key that is no word is data, and not a field's name.
                pending += (
                    *value.values(),
                    *(key for key in value if not key.replace("_", "").isalpha()),
                )
            elif (
                not isinstance(value, bool | None)
                and (text := str(value))
                and text not in self.values
            ):
                if len(text) > self._room or len(self.values) == _MOST_VALUES:
                    self._overflowed = True
                    return
                self.values.add(text)
                self._room -= len(text)

    def look_in_job(
        self, job: dict[str, Any], args: list[Any], names: Sequence[str] | None
    ) -> None:
        """Add the secrets of a decoded payload, whose positional arguments are `args`."""
        if names is not None and (len(args) > len(names) or any(map(is_secret, names))):
            for value, name in zip(args, argument_names(names), strict=False):
                if is_secret(name):
                    self.add(value)
        pending = [job.get("args")]
        if not _OWN_FIELDS.issuperset(job):
            pending.append({name: job[name] for name in job.keys() - _OWN_FIELDS})
        self.look_in(pending)

    def look_in(self, pending: list[Any]) -> None:
        """Add what goes by a secret's name in these values, at any depth. It uses the list up."""
        for value in pending:
            if (kind := type(value)) is list:
                pending += value
            elif kind is dict:
                for key, item in value.items():
                    self.add(item) if is_secret(key) else pending.append(item)
                    if "=" in key or ":" in key:
                        pending.append(key)
            elif kind is str and _may_label(value):
                self.suspected |= len(value) > _LOOKED_AT
                for start, end in _labelled(value[:_LOOKED_AT]):
                    self.add([value[start:end], unquote(value[start:end])])

    def has(self, number: float) -> bool:
        return len(digits := str(number)) >= _SHORTEST_ECHO and digits in self.values

    def mask_whole(self, text: str) -> str:
        """For a value, which is left readable if it only has some letters in common with a secret."""
        for spelling in self._spelt().every:
            if len(spelling) >= _SHORTEST_ECHO:
                text = text.replace(spelling, MASK)
        return text

    def mask_any_part(self, text: str) -> str:
        """For an error, which may quote a secret cut short, escaped, or in another case."""
        if self._overflowed:
            return text and MASK
        if not self.values:
            return mask_labelled(text)
        spelt, lower = self._spelt(), _lowered(text)
        return _masked(
            text, [*_labelled(text), *spelt.fragments_in(lower), *spelt.short_ones_in(lower)]
        )

    def _spelt(self) -> "_Spellings":
        self._spellings = self._spellings or _Spellings(self.values)
        return self._spellings


class _Spellings:
    """The ways in which a program may write some values out."""

    def __init__(self, values: set[str]) -> None:
        found = values.copy()
        for value in values:
            if not _NEVER_ESCAPED.fullmatch(value):
                found |= {
                    repr(value)[1:-1],
                    json.dumps(value)[1:-1],
                    quote(value, safe=""),
                    quote_plus(value),
                }
            if not len(value) % 4 and _BASE64.fullmatch(
                value
            ):  # So bytes are stored, and the job has them decoded.
                found.add(repr(a2b_base64(value))[2:-1])
        self.every = sorted(found, key=len, reverse=True)
        lower = list(map(_lowered, found))
        self._short = [each for each in lower if len(each) < _FRAGMENT]
        self._long = "\0".join([each for each in lower if len(each) >= _FRAGMENT])

    def fragments_in(self, lower: str) -> list[Span]:
        pool = self._long if len(self._long) * len(lower) < 10**7 else self._fragments
        starts = range(len(lower) - _FRAGMENT + 1) if pool else ()
        return [(at, at + _FRAGMENT) for at in starts if lower[at : at + _FRAGMENT] in pool]

    def short_ones_in(self, lower: str) -> Iterator[Span]:
        """The very short count only as whole words."""
        for word in self._short:
            at = -1
            while (at := lower.find(word, at + 1)) >= 0:
                end = at + len(word)
                if len(word) >= _SHORTEST_ECHO or not (
                    lower[at - 1 : at].isalnum() or lower[end : end + 1].isalnum()
                ):
                    yield at, end

    @cached_property
    def _fragments(self) -> set[str]:
        return {self._long[at : at + _FRAGMENT] for at in range(len(self._long))}
