"""Work that may take long, such as going through a million jobs."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from typing import Generic, TypeVar

from ..admin.context import Progress
from ..core.errors import Error

T = TypeVar("T")

PATIENCE = 1.0  # Seconds, after which the page is sent bit by bit, so that no proxy gives up on it.


class Task(Generic[T]):
    """Runs in a thread of its own, to its end even if the reader leaves. Making one waits a moment for that end."""

    def __init__(self, work: Callable[[Progress], T]) -> None:
        self._future: Future[T] = Future()
        self._progress = 0, 0
        threading.Thread(
            target=self._run, args=(work,), name="sidework-web-task", daemon=True
        ).start()
        self.is_slow = not wait([self._future], PATIENCE).done
        if not self.is_slow:
            self._future.result()  # It can still have an error page of its own.

    def progress(self) -> Iterator[tuple[int, int]]:
        """How far it has got, twice a second until it has ended."""
        while not self._future.done():
            yield self._progress
            wait([self._future], 0.5)

    @property
    def error(self) -> str:
        return str(error) if isinstance(error := self._future.exception(), Error) else ""

    @property
    def result(self) -> T:
        return self._future.result()

    def _run(self, work: Callable[[Progress], T]) -> None:
        try:
            self._future.set_result(work(lambda *progress: setattr(self, "_progress", progress)))
        except Exception as error:
            self._future.set_exception(error)
