"""Tracks the database transactions that a job has open.

A job's cursors and steps count only once those transactions commit. The module for a library is
imported only if the app has imported that library.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

from .base import Outcome as Outcome
from .base import Transaction as Transaction

Finder = Callable[[Any], list[Transaction]]  # From a run to its open transactions.
_MODULES = {"django.db": ".django", "sqlalchemy": ".sqlalchemy"}


def finders() -> list[Finder]:
    """Return a finder for each database library that the app uses."""
    used = [module for library, module in _MODULES.items() if library in sys.modules]
    return [import_module(module, __name__).open_transactions for module in used]


def prepare() -> None:
    """Start tracking SQLAlchemy's transactions and sessions. A worker calls it before any job."""
    finders()  # Importing the modules installs their listeners.
    if "sqlalchemy" in sys.modules:
        import_module(".scoped_sessions", __name__)
