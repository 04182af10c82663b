"""The database transactions that a job has open. Its cursors and steps count once those commit.

A library's module here is imported only after the app has imported that library.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

from .base import Outcome as Outcome
from .base import Transaction as Transaction

Finder = Callable[[Any], list[Transaction]]
_MODULES = {"django.db": ".django", "sqlalchemy": ".sqlalchemy"}


def finders() -> list[Finder]:
    """For each library in use, the function from a run to its open transactions."""
    used = [module for library, module in _MODULES.items() if library in sys.modules]
    return [import_module(module, __name__).open_in for module in used]


def prepare() -> None:
    """Start to follow SQLAlchemy's transactions and sessions. A worker does so before any job."""
    finders()
    if "sqlalchemy" in sys.modules:
        import_module(".scoped_sessions", __name__)
