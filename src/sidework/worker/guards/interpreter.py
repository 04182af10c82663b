"""Protects the imports and the recursion limit that the worker relies on."""

import sys
from contextlib import suppress
from importlib import import_module

from ...core.logs import log
from ...core.run import CURRENT

_RECURSION_LIMIT = 1000  # Python's default.
_set_recursion_limit = sys.setrecursionlimit

# The modules that timeouts, tracebacks, error messages and host names import on first use.
_LAZY_IMPORTS = ("ctypes", "difflib", "ast", "tokenize", "unicodedata", "encodings.idna")


def import_ahead() -> None:
    """Import now what could not be imported once jobs have used up the file descriptors."""
    for name in _LAZY_IMPORTS:
        with suppress(ImportError):  # Python can be built without ctypes.
            import_module(name)


def guard_recursion_limit() -> None:
    """Keep jobs from lowering the recursion limit below the default, as all threads share it."""
    sys.setrecursionlimit = _set_guarded_limit


def _set_guarded_limit(limit: int, /) -> None:
    lowest = min(sys.getrecursionlimit(), _RECURSION_LIMIT)
    if CURRENT.get() is not None and 0 < limit < lowest:
        log.warning("The recursion limit is %d, not %d: the whole worker shares it", lowest, limit)
        limit = lowest
    _set_recursion_limit(limit)
