"""Keeps what the worker needs of the interpreter out of the reach of jobs."""

import sys
from contextlib import suppress
from importlib import import_module

from ..core.logs import log
from ..core.run import CURRENT

_RECURSION_LIMIT = 1000  # Python's default.
_set_recursion_limit = sys.setrecursionlimit

# What timeouts, tracebacks, messages and host names import on first use.
_LAZY_IMPORTS = ("ctypes", "difflib", "ast", "tokenize", "unicodedata", "encodings.idna")


def import_ahead() -> None:
    """Import now what could not be imported once jobs have used up the file descriptors."""
    for name in _LAZY_IMPORTS:
        with suppress(ImportError):  # Python can be built without ctypes.
            import_module(name)


def keep_recursion_limit() -> None:
    """Let no job lower the recursion limit below the default, since it holds for every thread."""
    sys.setrecursionlimit = _set_guarded_limit


def _set_guarded_limit(limit: int, /) -> None:
    lowest = min(sys.getrecursionlimit(), _RECURSION_LIMIT)
    if CURRENT.get() is not None and 0 < limit < lowest:
        log.warning("The recursion limit is %d, not %d: the whole worker shares it", lowest, limit)
        limit = lowest
    _set_recursion_limit(limit)


def log_error(text: str, *args: object) -> None:
    """Log the error that is being handled. It never raises, whatever the log's handlers do."""
    with suppress(BaseException):
        log.exception(text, *args)
