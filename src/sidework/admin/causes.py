"""What failures have in common: the error's class, and its message without the parts that vary."""

import hashlib
import re
from functools import lru_cache

from .entries import Head, text

CORRUPT, NO_ERROR = "(not a job)", "(no error)"

_WORD = r"""[^\s'"(),;=<>\[\]{}]"""
# Quoted text, and any word with a digit, an @ or a slash in it.
_VARYING = re.compile(rf"""(?<!\w)(?:'[^']*'|"[^"]*")|(?<!{_WORD})(?={_WORD}*?[\d@/]){_WORD}*(?<![.:])""")


def pattern(message: str) -> str:
    return _VARYING.sub("…", message[:300].partition("\n")[0])[:200]


def cause(head: Head | None) -> tuple[str, str]:
    if head is None:
        return CORRUPT, ""
    return text(head.error_class)[:200] or NO_ERROR, pattern(text(head.error_message))


def cause_id(head: Head | None) -> str:
    return digest(cause(head))


@lru_cache(1024)
def digest(cause: tuple[str, str]) -> str:
    return hashlib.blake2b("\n".join(cause).encode(), digest_size=4).hexdigest()
