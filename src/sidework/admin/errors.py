"""What failures have in common: the error's class, and its message without the parts that vary.

Ids, times, counts, addresses and quoted values vary. A status or error code, and a quoted name such
as that of a key or a column, tell one cause from another.
"""

import hashlib
import re
from functools import lru_cache
from http import HTTPStatus

from .headers import text
from .redaction import RedactedView

CORRUPT, NO_ERROR = "(not a job)", "(no error)"
GROUP_ID = re.compile(r"[0-9a-f]{12}")

_LOOKED_AT, _KEPT = 2000, 500  # Characters of a message, and of its pattern.

_WORD = r"""[^\s'"(),;=<>\[\]{}]"""
_DAY = r"(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?"
_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    r"|Sep(?:t|tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)"
)
# An id may happen to have no digit: all hex letters, or random letters behind a prefix like "cus_".
_LETTER_ID = r"(?:[a-f]{6,}|[a-z]{2,8}_(?=[a-z]*[A-Z])[A-Za-z]{10,})\b"
_DATE = rf"(?:{_DAY},? +)?(?:\d\d? +{_MONTH}\b|{_MONTH}(?= +\d))|{_DAY}(?=,? +\d)"
_ZONE = r"(?<=\d )(?:[AP]M|[ap]m|[A-Z]{1,2}[SD]T|CET|UTC|GMT)\b"
_CANDIDATE = re.compile(
    rf"""(?<!\w)(?=\S)(?:b?(?P<quote>['"])(?P<quoted>.*?)(?P=quote)(?!\w)"""
    rf"|(?=[A-Z\d])(?:{_DATE})|{_ZONE}"
    rf"|(?<!{_WORD})(?:{_LETTER_ID}|(?=[^\s\d@/*'\"(),;=<>\[\]{{}}]*+[\d@/*]){_WORD}+(?<![.:])))"
)

_NAME = re.compile(rf"(?!{_LETTER_ID}$)[@:$]?[^\W\d](?:[^\W\d]|[.:?!-])*")
_BEFORE_VALUE = re.compile(
    r"(?i)(?:(?:\b|_)(?:id|uuid|slug|sku|token|user|username|login|customer|account|tenant|order"
    r"|product|title|file|value|input|got)['\"]?[ :=]*"
    r"|(?:directory|denied|exists|float|base \d+): )$"
)

_REASONS = "|".join(re.escape(status.phrase) for status in HTTPStatus)
_STATUS = re.compile(r"[1-5]\d\d")
_AFTER_STATUS = re.compile(rf"[ :,(-]+(?:{_REASONS}|Client Error|Server Error|message=)")
_BEFORE_STATUS = re.compile(
    r"(?i)(?:\bhttps?(?:/[\d.]+)?(?: ?error)?|(?:\b|_)(?:code|error)|status(?:_?code)?)"
    r"""(?: of| was| is)?['"]?[ :=(\[]*$"""
)
_BEFORE_FAILURE = re.compile(
    r"(?i)(?:\b(?:returned|respon(?:ded|se)|replied|answered|got|received|failed)(?: with)?(?: an?)?"
    r"|->|=>)[ :=(\[]*$"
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

_RUN = re.compile(r"…(?:[ ,]+…)+")
# The word after a count changes with it: "1 row" and "2 rows", or "900 ms" and "2 s".
_UNIT = re.compile(
    r"(?i)… (?:[mµun]?s|(?:milli)?seconds?|secs?|min(?:ute)?s?|h|hours?|days?|bytes?|[kmg]i?b)\b"
)
_PLURAL = re.compile(r"(… \w+?)(?:ies|es|s|y|e)?\b(?: (?:is|are|was|were|has|have)\b)?")


def pattern(message: str, error_class: str = "") -> str:
    """The first line of a message, with … for each part that varies."""
    line = message[:_LOOKED_AT].lstrip().partition("\n")[0].rstrip()

    def replace(found: re.Match[str]) -> str:
        start, end = found.span()
        before, after = line[max(start - 30, 0) : start], line[end : end + 40]
        if (quoted := found["quoted"]) is None:
            return found[0] if _is_code(found[0], before, after, error_class) else "…"
        is_status = _STATUS.match(quoted) and _AFTER_STATUS.match(quoted, 3)
        is_name = _NAME.fullmatch(quoted) and not _BEFORE_VALUE.search(before)
        return found[0] if is_status or is_name or _is_code(quoted, before, after, "") else "…"

    return _RUN.sub("…", _CANDIDATE.sub(replace, line))[:_KEPT]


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


def cause(veil: RedactedView) -> tuple[str, str]:
    """The class, and the pattern of the masked message: or an id would confirm a guess at a secret."""
    if veil.head is None:
        return CORRUPT, ""
    error_class = text(veil.head.error_class)[:200]
    return error_class or NO_ERROR, _recent_pattern(veil.error_message()[:_LOOKED_AT], error_class)


_recent_pattern = lru_cache(256)(pattern)


@lru_cache(1024)
def digest(cause: tuple[str, str]) -> str:
    """The id of a cause's group."""
    message = _PLURAL.sub(r"\1", _UNIT.sub("…", cause[1]))
    return hashlib.blake2b(f"{cause[0]}\n{message}".encode(), digest_size=6).hexdigest()
