"""The interface to one database transaction, whichever library runs it."""

from collections.abc import Callable
from typing import Literal

Outcome = Literal["open", "committed", "rolled back"]


class Transaction:
    """A transaction or a savepoint. A savepoint is committed only when its transaction is."""

    after_commit: Callable[[], None] | None = None
    """Called in the committing thread, if the library reports its commits."""

    def outcome(self) -> Outcome:
        """Return the transaction's current state. Any thread may call it."""
        raise NotImplementedError
