"""The one event loop on which a worker runs async jobs and hooks."""

import threading
from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any

from ..core.logs import log

if TYPE_CHECKING:
    import asyncio


class Loop:
    """The host program's loop, or one on a thread of its own, made only if something needs it."""

    def __init__(self, borrowed: "asyncio.AbstractEventLoop | None" = None) -> None:
        self._loop = borrowed
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()
        self._closing = False

    def get(self) -> "asyncio.AbstractEventLoop":
        if self._loop is None:
            with self._lock:
                if self._loop is None:
                    import uvloop

                    loop = uvloop.new_event_loop()
                    self._thread = threading.Thread(target=self._run, args=[loop], name="sidework-loop", daemon=True)
                    self._thread.start()
                    self._loop = loop
        return self._loop

    def settle(self, result: Any) -> Any:
        """What a function returned, awaited on the loop if need be. Call it from any other thread."""
        if not isinstance(result, Awaitable):
            return result
        import asyncio

        async def outcome() -> tuple[Any, BaseException | None]:
            try:
                return await result, None
            except BaseException as error:  # A SystemExit must not reach the loop.
                return None, error

        value, error = asyncio.run_coroutine_threadsafe(outcome(), self.get()).result()
        if error is not None:
            raise error
        return value

    def close(self, timeout: float) -> None:
        if self._thread is not None and self._loop is not None:
            self._loop.call_soon_threadsafe(self._stop, self._loop)
            self._thread.join(timeout)

    def _stop(self, loop: "asyncio.AbstractEventLoop") -> None:
        self._closing = True  # On the loop's own thread, or it could close before it is told to stop.
        loop.stop()

    def _run(self, loop: "asyncio.AbstractEventLoop") -> None:
        import asyncio

        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            while not self._closing:
                try:
                    runner.get_loop().run_forever()
                except BaseException:
                    log.exception("A task that a job started tried to end the event loop, which goes on")
