"""What is known of one transaction, whichever library runs it."""

from collections.abc import Callable
from typing import Literal

Outcome = Literal["open", "committed", "rolled back"]


class Transaction:
    """A transaction, or a savepoint, which counts as committed only when its transaction is."""

    after_commit: Callable[[], None] | None = None
    """Called in the committing thread, if the library reports its commits."""

    def outcome(self) -> Outcome:
        """How it stands now. Any thread may ask."""
        raise NotImplementedError
