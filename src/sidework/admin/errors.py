"""Groups failures by cause: the error's class, and its message without the parts that vary.

Ids, times, counts, addresses and quoted values vary, and are replaced with "…". Status codes, error
codes and quoted names, such as that of a key or a column, distinguish causes and are kept.
"""

import hashlib
import re
from functools import lru_cache
from http import HTTPStatus

from .entries import text_of
from .redaction import RedactedView

CORRUPT = "(not a job)"
NO_ERROR = "(no error)"
GROUP_ID = re.compile(r"[0-9a-f]{12}")

_MAX_MESSAGE = 2000  # Characters.
_MAX_PATTERN = 500

# The parts of a message that may vary: quoted text, dates, and words that look like ids.
_WORD = r"""[^\s'"(),;=<>\[\]{}]"""
_DAY = r"(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?"
_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    r"|Sep(?:t|tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)"
)
# An id can have no digit: only hex letters, or random letters after a prefix such as "cus_".
_LETTER_ID = r"(?:[a-f]{6,}|[a-z]{2,8}_(?=[a-z]*[A-Z])[A-Za-z]{10,})\b"
_DATE = rf"(?:{_DAY},? +)?(?:\d\d? +{_MONTH}\b|{_MONTH}(?= +\d))|{_DAY}(?=,? +\d)"
_ZONE = r"(?<=\d )(?:[AP]M|[ap]m|[A-Z]{1,2}[SD]T|CET|UTC|GMT)\b"
_CANDIDATE = re.compile(
    rf"""(?<!\w)(?=\S)(?:b?(?P<quote>['"])(?P<quoted>.*?)(?P=quote)(?!\w)"""
    rf"|(?=[A-Z\d])(?:{_DATE})|{_ZONE}"
    rf"|(?<!{_WORD})(?:{_LETTER_ID}|(?=[^\s\d@/*'\"(),;=<>\[\]{{}}]*+[\d@/*]){_WORD}+(?<![.:])))"
)

# Quoted text is kept if it looks like a name, unless the words before it introduce a value.
_NAME = re.compile(rf"(?!{_LETTER_ID}$)[@:$]?[^\W\d](?:[^\W\d]|[.:?!-])*")
_BEFORE_VALUE = re.compile(
    r"(?i)(?:(?:\b|_)(?:id|uuid|slug|sku|token|user|username|login|customer|account|tenant|order"
    r"|product|title|file|value|input|got)['\"]?[ :=]*"
    r"|(?:directory|denied|exists|float|base \d+): )$"
)

# A number is kept if the text around it shows that it is an HTTP status or an error code.
_REASONS = "|".join(re.escape(status.phrase) for status in HTTPStatus)
_STATUS = re.compile(r"[1-5]\d\d")
_AFTER_STATUS = re.compile(rf"[ :,(-]+(?:{_REASONS}|Client Error|Server Error|message=)")
_BEFORE_STATUS = re.compile(
    r"(?i)(?:\bhttps?(?:/[\d.]+)?(?: ?error)?|(?:\b|_)(?:code|error)|status(?:_?code)?)"
    r"""(?: of| was| is)?['"]?[ :=(\[]*$"""
)
_BEFORE_FAILURE = re.compile(
    r"(?i)(?:\b(?:returned|respon(?:ded|se)|replied|answered|got|received|failed)"
    r"(?: with)?(?: an?)?|->|=>)[ :=(\[]*$"
)
_AFTER_FAILURE = re.compile(r"(?i)$|[^\w ]| (?:\W|(?:from|for|on|at|in|while|when|after|error)\b)")
_HTTP_CLASS = re.compile(r"(?i:http|status|response|request)|Api|API")
_BEFORE_CODE = re.compile(
    r"(?i)\b(?:errno|winerror|sqlstate|signal|status|(?:error|exit|return|with)[ _]?code)"
    r"""['"]?[ :=(\[]*$"""
)
_CODE = re.compile(r"-?\d{1,5}|\d\d[0-9A-Z]{3}")
_NAMED_CODE = re.compile(r"(?:ORA|PLS)-\d{5}|HTTP[_:-]?[1-5]\d\d|(?:status|code):[1-5]\d\d")
_DRIVER_CODE = re.compile(r"\(\d{4}, ['\"]")  # As MySQL's drivers write: (1062, "Duplicate entry").

_REPEATED_ELLIPSES = re.compile(r"…(?:[ ,]+…)+")
# The word after a count changes with it: "1 row" and "2 rows", or "900 ms" and "2 s".
_UNIT = re.compile(
    r"(?i)… (?:[mµun]?s|(?:milli)?seconds?|secs?|min(?:ute)?s?|h|hours?|days?|bytes?|[kmg]i?b)\b"
)
_PLURAL = re.compile(r"(… \w+?)(?:ies|es|s|y|e)?\b(?: (?:is|are|was|were|has|have)\b)?")


def pattern(message: str, error_class: str = "") -> str:
    """Return the first line of a message, with "…" in place of each part that varies."""
    line = message[:_MAX_MESSAGE].lstrip().partition("\n")[0].rstrip()

    def replace(found: re.Match[str]) -> str:
        start, end = found.span()
        before, after = line[max(start - 30, 0) : start], line[end : end + 40]
        if found["quoted"] is None:
            keep = _is_code(found[0], before, after, error_class)
        else:
            keep = _is_name_or_code(found["quoted"], before, after)
        return found[0] if keep else "…"

    return _REPEATED_ELLIPSES.sub("…", _CANDIDATE.sub(replace, line))[:_MAX_PATTERN]


def _is_name_or_code(quoted: str, before: str, after: str) -> bool:
    if _STATUS.match(quoted) and _AFTER_STATUS.match(quoted, 3):  # Such as "404 Not Found".
        return True
    if _NAME.fullmatch(quoted) and not _BEFORE_VALUE.search(before):
        return True
    return _is_code(quoted, before, after, "")


@lru_cache(1024)
def _announces_code(before: str) -> bool:
    return bool(_BEFORE_CODE.search(before))


def _is_code(word: str, before: str, after: str, error_class: str) -> bool:
    if not _CODE.fullmatch(word):
        return bool(_NAMED_CODE.fullmatch(word))
    if _announces_code(before[-16:]) or _DRIVER_CODE.match(before + word + after):
        return True
    if not _STATUS.fullmatch(word):
        return False
    if _BEFORE_STATUS.search(before) or _AFTER_STATUS.match(after):
        return True
    if before in ("", "(", "["):
        return bool(_HTTP_CLASS.search(error_class))
    return word >= "400" and bool(_BEFORE_FAILURE.search(before) and _AFTER_FAILURE.match(after))


def cause(view: RedactedView) -> tuple[str, str]:
    """Return the class of a job's error, and the pattern of its message.

    It uses the masked message, because otherwise a group's id could confirm a guess at a secret.
    """
    if view.header is None:
        return CORRUPT, ""
    error_class = text_of(view.header.error_class)[:200]
    message = _cached_pattern(view.error_message()[:_MAX_MESSAGE], error_class)
    return error_class or NO_ERROR, message


_cached_pattern = lru_cache(256)(pattern)


@lru_cache(1024)
def digest(cause: tuple[str, str]) -> str:
    """Return the id of a cause's group. Units and plurals after a count do not affect it."""
    error_class, message = cause
    message = _PLURAL.sub(r"\1", _UNIT.sub("…", message))
    return hashlib.blake2b(f"{error_class}\n{message}".encode(), digest_size=6).hexdigest()
