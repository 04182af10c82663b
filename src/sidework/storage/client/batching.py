"""Combines the requests of one event loop's tasks into shared round trips."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from copy import copy
from typing import Any

from ...core.errors import Unavailable
from ..plans import Plan

_MAX_BATCH = 1000

_Request = tuple[Any, asyncio.Future[Any]]  # An item, and the future for its result.


class RequestBatcher:
    """Runs one plan on many tasks' items. While one batch is being sent, the next collects."""

    def __init__(
        self,
        run: Callable[[Plan[Any]], Awaitable[Any]],
        plan: Callable[[list[Any]], Plan[list[Any]]],
    ) -> None:
        self._run, self._plan, self._loop = run, plan, asyncio.get_running_loop()
        self._waiting: list[_Request] = []
        self._sent: list[_Request] = []
        self._sender: asyncio.Task[None] | None = None
        self._busy = False

    def submit(self, item: Any) -> Awaitable[Any]:
        """Add an item to the next batch. Await the return value for the item's result."""
        if not self._busy:
            return self._submit_first(item)
        future = self._loop.create_future()
        self._waiting.append((item, future))
        return future

    async def _submit_first(self, item: Any) -> Any:
        """Let other tasks add items, and if none does, send this one from the caller's task.

        A batch needs a task of its own, or cancelling the caller would affect the other items.
        """
        self._busy, failure = True, None
        try:
            await asyncio.sleep(0)
            if not self._waiting:
                return (await self._run(self._plan([item])))[0]
            future = self._loop.create_future()
            self._waiting.insert(0, (item, future))
        except Exception as error:
            failure = error
            raise
        finally:
            self._finish_sending(failure)
        return await future

    def _start_sender(self) -> None:
        self._busy = True
        # This bypasses the loop's task factory: an eager task would send before others could join.
        self._sender = asyncio.Task(self._send(), loop=self._loop, context=contextvars.Context())
        self._sender.add_done_callback(self._on_sender_done)

    async def _send(self) -> None:
        while self._waiting:
            self._sent = _pending(self._waiting[:_MAX_BATCH])
            del self._waiting[:_MAX_BATCH]
            if not self._sent:
                continue
            results = await self._run(self._plan([item for item, _ in self._sent]))
            for (_, future), result in zip(self._sent, results, strict=True):
                if not future.done():
                    future.set_result(result)
            self._sent = []

    def _on_sender_done(self, sender: asyncio.Task[None]) -> None:
        """Clean up after the sender. Unlike `finally`, this runs even if it never started."""
        if sender.cancelled():
            error = Unavailable("The call to Redis was cancelled. It may have been carried out.")
            _fail_all(self._sent, error)
            self._finish_sending(None)
        else:
            self._finish_sending(sender.exception())

    def _finish_sending(self, error: BaseException | None) -> None:
        if error is not None:
            # The waiting items fail too, or the last would sit through one timeout after another.
            _fail_all(self._sent + self._waiting, error)
        self._sent, self._sender, self._busy = [], None, False
        self._waiting = _pending(self._waiting)
        if self._waiting:
            self._start_sender()


def _pending(requests: list[_Request]) -> list[_Request]:
    """Return the requests that have neither failed nor been cancelled."""
    return [request for request in requests if not request[1].done()]


def _fail_all(requests: list[_Request], error: BaseException) -> None:
    for _, future in _pending(requests):
        future.set_exception(copy(error))
