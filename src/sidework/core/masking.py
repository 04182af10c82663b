"""Decides what is a secret, and masks secrets in text that quotes them."""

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
    r"|(api|access|private|signing|encryption|license|auth|ssh|session)[\W_]?key"
    r"|card[\W_]?(number|no\b)|session[\W_]?id"
    r"|(?<![a-z])(pass|pwd|pw|auth|otp|pin|ssn|cvv|cvc|dsn|jwt|iban)(?![a-z])"
)
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])")
_URL_PASSWORD = re.compile(r"""://[^\s/:@]{0,200}:([^\s/@]{1,500}(?:@[^\s/@?#,"']{0,500}){0,9})@""")
_HEADER = re.compile(r"""(?i)authorization[:=] ?(?:bearer|basic|token) ([^\s'",]+)""")
# As in a query, a repr, JSON or a Ruby hash: name=value, "name": value, "name"=>value.
_LABEL = re.compile(r"""(?<![\w.%\[\]-])([\w.%\[\]-]{1,100}+)(?:["']?=>? ?(?<!= )|["']: ?)""")
# From an opening bracket to the first closing one that is not in quotes.
_BRACKETED = r"""[\[({](?:"(?:\\.|[^"\\])*+"?|'(?:\\.|[^'\\])*+'?|[^\])}\n])*+[\])}]?"""
_REST = r"""[^\s&#'"]*(?<![,)}])"""
_LABELLED = re.compile(
    rf"""b?"((?:\\.|[^"\\])*+)|b?'((?:\\.|[^'\\])*+)|({_BRACKETED}(?:{_REST})?|[^\s&#'"=]{_REST})"""
)
_NEVER_ESCAPED = re.compile(r"[\w.-]*", re.ASCII)
_BASE64 = re.compile(r"[A-Za-z0-9+/]++={0,2}")

# Shorter secrets are not masked inside other text, as masking every "1" would only garble it.
_MIN_LENGTH = 4
_FRAGMENT = 6  # This many consecutive characters of a secret count as a quotation of it.
# With more secrets to look for than this, an error's whole text is masked.
_MAX_VALUES = 500
_MAX_CHARACTERS = 20_000
_SEARCHED_LENGTH = 10_000  # How much of each string is searched for labelled secrets.

# The fields of a payload, apart from `args`, in which no secret is looked for.
_OWN_FIELDS = {
    *("class", "jid", "queue", "args", "zones", "retry", "retry_count"),
    *("created_at", "enqueued_at", "failed_at", "retried_at"),
    *("error_class", "error_message", "error_backtrace"),
}
_UNNAMED = "secret"  # The name for an argument whose real name is unknown.

Span = tuple[int, int]


@lru_cache(1024)
def is_secret(name: str) -> bool:
    """Return whether the name of a parameter or field suggests that its value is secret."""
    return bool(_SECRET.search(_WORD_BREAK.sub("_", name[:200]).lower()))


def argument_names(names: Sequence[str] | None) -> Iterable[str]:
    """Return an endless series of names for positional arguments. An unknown one is secret.

    The last of `names` may be `*rest`. With None, the job is Ruby's and nothing has a name.
    """
    if names is None:
        return repeat("")
    has_rest = bool(names) and names[-1].startswith("*")
    return chain(names, repeat(names[-1] if has_rest else _UNNAMED))


def before_secrets(text: str) -> str:
    """Return an invalid payload's text up to its arguments, or the first secret-looking name."""
    matches = (_SECRET.search(text.lower()), re.search('"args"', text))
    ends = [match.end() for match in matches if match]
    if ends:
        text = text[: min(ends)] + MASK
    return mask_labelled(text)


def mask_labelled(text: str) -> str:
    """Return the text with the secrets masked that it labels itself, as in `password=...`."""
    return _mask_spans(text, _labelled_spans(text)) if _may_have_label(text) else text


def _may_have_label(text: str) -> bool:
    """A quick test that spares most text the regular expressions."""
    if "=" in text:
        return True
    return ":" in text and ("://" in text or '":' in text or "':" in text or "ation:" in text)


def _labelled_spans(text: str) -> list[Span]:
    spans: list[Span] = []
    if not _may_have_label(text):
        return spans
    if "://" in text:
        spans += [url.span(1) for url in _URL_PASSWORD.finditer(text)]
    for header in _HEADER.finditer(text):
        spans.append(header.span(1))
    previous_end = 0
    for label in _LABEL.finditer(text):
        if label.end() < previous_end or not is_secret(label[1]):
            continue
        if value := _LABELLED.match(text, label.end()):
            spans.append(value.span(value.lastindex or 0))
            previous_end = value.end()
    return spans


def _mask_spans(text: str, spans: list[Span]) -> str:
    """Return the text with one mask in place of each run of touching spans."""
    if not spans:
        return text
    parts: list[str] = []
    position = 0
    for start, end in sorted(spans):
        if start > position or not parts:
            parts += [text[position:start], MASK]
        position = max(position, end)
    return "".join(parts) + text[position:]


def _lowered(text: str) -> str:
    return text.replace("İ", "i").lower()  # Only that letter grows, which would shift indexes.


class Secrets:
    """The secret values of one job. Add all of them before masking anything."""

    def __init__(self) -> None:
        self.values: set[str] = set()
        self.suspected = False  # While it is False, the values searched have nothing to mask.
        self._characters_left = _MAX_CHARACTERS
        self._overflowed = False
        self._cached_spellings: _Spellings | None = None

    def add(self, secret: Any) -> None:
        """Add a secret JSON value, with everything that it contains."""
        self.suspected = True
        pending = [secret]
        while pending:
            value = pending.pop()
            if type(value) is list:
                pending += value
            elif type(value) is dict:
                pending += value.values()
                # A key that is not a word is data, and not the name of a field.
                pending += [key for key in value if not key.replace("_", "").isalpha()]
            elif not isinstance(value, bool | None):
                text = str(value)
                if not text or text in self.values:
                    continue
                if len(text) > self._characters_left or len(self.values) == _MAX_VALUES:
                    self._overflowed = True
                    return
                self.values.add(text)
                self._characters_left -= len(text)

    def look_in_job(
        self, job: dict[str, Any], args: list[Any], names: Sequence[str] | None
    ) -> None:
        """Add the secrets of a decoded payload, given its positional arguments and their names."""
        if names is not None and (len(args) > len(names) or any(map(is_secret, names))):
            for value, name in zip(args, argument_names(names), strict=False):
                if is_secret(name):
                    self.add(value)
        pending = [job.get("args")]
        if not _OWN_FIELDS.issuperset(job):
            pending.append({name: job[name] for name in job.keys() - _OWN_FIELDS})
        self.look_in(pending)

    def look_in(self, pending: list[Any]) -> None:
        """Add whatever has a secret's name in these values, at any depth. The list is modified."""
        for value in pending:
            kind = type(value)
            if kind is list:
                pending += value
            elif kind is dict:
                for key, item in value.items():
                    if is_secret(key):
                        self.add(item)
                    else:
                        pending.append(item)
                    if "=" in key or ":" in key:
                        pending.append(key)
            elif kind is str and _may_have_label(value):
                if len(value) > _SEARCHED_LENGTH:
                    self.suspected = True
                for start, end in _labelled_spans(value[:_SEARCHED_LENGTH]):
                    self.add([value[start:end], unquote(value[start:end])])

    def has(self, number: float) -> bool:
        """Return whether a number is one of the secrets, and long enough to mask."""
        digits = str(number)
        return len(digits) >= _MIN_LENGTH and digits in self.values

    def mask_whole(self, text: str) -> str:
        """Return an argument's text with complete secrets masked, but not parts of them."""
        for spelling in self._spellings.longest_first:
            if len(spelling) >= _MIN_LENGTH:
                text = text.replace(spelling, MASK)
        return text

    def mask_any_part(self, text: str) -> str:
        """Return an error's text with secrets masked, even if cut short, escaped or recased."""
        if self._overflowed:
            return MASK if text else ""
        if not self.values:
            return mask_labelled(text)
        lowered = _lowered(text)
        spans = _labelled_spans(text)
        spans += self._spellings.find_fragments(lowered)
        spans += self._spellings.find_short(lowered)
        return _mask_spans(text, spans)

    @property
    def _spellings(self) -> "_Spellings":
        # Not `cached_property`, which before Python 3.12 has one lock for all instances.
        if self._cached_spellings is None:
            self._cached_spellings = _Spellings(self.values)
        return self._cached_spellings


class _Spellings:
    """The forms in which a program may print some values: plain, escaped, URL-quoted or decoded."""

    def __init__(self, values: set[str]) -> None:
        spellings = values.copy()
        for value in values:
            if not _NEVER_ESCAPED.fullmatch(value):
                spellings |= {
                    repr(value)[1:-1],
                    json.dumps(value)[1:-1],
                    quote(value, safe=""),
                    quote_plus(value),
                }
            # Bytes are stored as base64, and the job receives them decoded.
            if len(value) % 4 == 0 and _BASE64.fullmatch(value):
                spellings.add(repr(a2b_base64(value))[2:-1])
        self.longest_first = sorted(spellings, key=len, reverse=True)
        lowered = [_lowered(spelling) for spelling in spellings]
        self._short = [spelling for spelling in lowered if len(spelling) < _FRAGMENT]
        self._long = "\0".join([spelling for spelling in lowered if len(spelling) >= _FRAGMENT])

    def find_fragments(self, lowered: str) -> list[Span]:
        """Return the places where lower-case text has a fragment of a long spelling."""
        if not self._long:
            return []
        # Searching the string is faster than building the set, unless both texts are long.
        fragments = self._long if len(self._long) * len(lowered) < 10**7 else self._fragments
        return [
            (start, start + _FRAGMENT)
            for start in range(len(lowered) - _FRAGMENT + 1)
            if lowered[start : start + _FRAGMENT] in fragments
        ]

    def find_short(self, lowered: str) -> Iterator[Span]:
        """Yield the places of short spellings. The very short ones count only as whole words."""
        for word in self._short:
            start = lowered.find(word)
            while start >= 0:
                end = start + len(word)
                in_a_word = lowered[start - 1 : start].isalnum() or lowered[end : end + 1].isalnum()
                if len(word) >= _MIN_LENGTH or not in_a_word:
                    yield start, end
                start = lowered.find(word, start + 1)

    @cached_property
    def _fragments(self) -> set[str]:
        return {self._long[start : start + _FRAGMENT] for start in range(len(self._long))}
