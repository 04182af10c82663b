"""Runs slow work, such as scanning a million jobs, in a thread while its page is streamed."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from typing import Generic, TypeVar

from ..admin.context import Progress
from ..core.errors import Error

T = TypeVar("T")

# A page whose work takes longer than this many seconds is streamed, so that no proxy times out.
STREAM_AFTER = 1.0


class Task(Generic[T]):
    """Work that runs in its own thread, and finishes even if the client disconnects.

    The constructor waits up to `STREAM_AFTER` seconds. If the work fails within that time, the
    constructor raises its error, which can then still be shown on an error page.
    """

    def __init__(self, work: Callable[[Progress], T]) -> None:
        self._future: Future[T] = Future()
        self._progress = 0, 0
        thread = threading.Thread(
            target=self._run, args=(work,), name="sidework-web-task", daemon=True
        )
        thread.start()
        self.is_slow = not wait([self._future], STREAM_AFTER).done
        if not self.is_slow:
            self._future.result()

    def progress(self) -> Iterator[tuple[int, int]]:
        """Yield `(done, total)` twice a second until the work has ended."""
        while not self._future.done():
            yield self._progress
            wait([self._future], 0.5)

    @property
    def error(self) -> str:
        """The message of the sidework error that ended the work, or ""."""
        error = self._future.exception()
        return str(error) if isinstance(error, Error) else ""

    @property
    def result(self) -> T:
        """What the work returned. Waits for it to end."""
        return self._future.result()

    def _set_progress(self, done: int, total: int) -> None:
        self._progress = done, total

    def _run(self, work: Callable[[Progress], T]) -> None:
        try:
            self._future.set_result(work(self._set_progress))
        except Exception as error:
            self._future.set_exception(error)
