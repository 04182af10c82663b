"""How far a bulk enqueue has got, for the error that may end it."""

from collections.abc import Iterator
from contextlib import contextmanager

from .errors import Error

_NOTE = "were enqueued before this error"


class Tally:
    """Items are counted by their position in what the caller gave, from 0."""

    def __init__(self) -> None:
        self.enqueued = 0
        self._reached = 0
        self._refused: list[int] = []

    def add(self, size: int, enqueued: int, refused: list[int]) -> None:
        """A chunk has been dealt with. `refused` has the positions in it that failed, in order."""
        while refused and refused[-1] == size - 1:
            size = refused.pop()
        self._refused += [self._reached + position for position in refused]
        self._reached += size
        self.enqueued += enqueued

    @contextmanager
    def reported(self) -> Iterator[None]:
        """Write the counts on an error that leaves the block."""
        try:
            yield
        except Exception as error:
            if isinstance(error, Error):
                error.enqueued, error.reached, error.refused = self.enqueued, self._reached, tuple(self._refused)
            if self.enqueued == self._reached:
                note = f"The first {self.enqueued:,} jobs {_NOTE}."
            else:
                note = f"Of the first {self._reached:,} jobs, {self.enqueued:,} {_NOTE}"
                note += f", and {len(self._refused):,} were refused." if self._refused else "."
            error.__notes__ = [*(each for each in getattr(error, "__notes__", ()) if _NOTE not in each), note]
            raise
