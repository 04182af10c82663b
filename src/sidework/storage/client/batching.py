"""Lets the tasks of one event loop share round trips."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from copy import copy
from typing import Any

from ...core.errors import Unavailable
from ..plans import Plan

_MAX_SHARED = 1000


class RequestBatcher:
    """The items that wait to share a round trip. One task sends what has gathered, while more gathers."""

    def __init__(
        self,
        run: Callable[[Plan[Any]], Awaitable[Any]],
        plan: Callable[[list[Any]], Plan[list[Any]]],
    ) -> None:
        self._run, self._plan, self._loop = run, plan, asyncio.get_running_loop()
        self._waiting: list[tuple[Any, asyncio.Future[Any]]] = []
        self._sent: list[tuple[Any, asyncio.Future[Any]]] = []
        self._sender: asyncio.Task[None] | None = None
        self._busy = False

    def join(self, item: Any) -> Awaitable[Any]:
        if not self._busy:
            return self._lead(item)
        self._waiting.append((item, future := self._loop.create_future()))
        return future

    async def _lead(self, item: Any) -> Any:
        """If nobody joins it, the caller's own task sends the item. With others, its cancellation would hit them."""
        self._busy, failure = True, None
        try:
            await asyncio.sleep(0)
            if not self._waiting:
                return (await self._run(self._plan([item])))[0]
            self._waiting.insert(0, (item, future := self._loop.create_future()))
        except Exception as error:
            failure = error
            raise
        finally:
            self._move_on(failure)
        return await future

    def _start(self) -> None:
        self._busy = True
        # Not through the loop's task factory: an eager one would send before anyone else could join.
        self._sender = asyncio.Task(self._send(), loop=self._loop, context=contextvars.Context())
        self._sender.add_done_callback(self._after_sending)

    async def _send(self) -> None:
        while self._waiting:
            # Whoever has been cancelled by now sends nothing.
            self._sent = [entry for entry in self._waiting[:_MAX_SHARED] if not entry[1].done()]
            del self._waiting[:_MAX_SHARED]
            results = (
                await self._run(self._plan([item for item, _ in self._sent])) if self._sent else []
            )
            for (_, future), result in zip(self._sent, results, strict=True):
                if not future.done():
                    future.set_result(result)
            self._sent = []

    def _after_sending(self, sender: asyncio.Task[None]) -> None:
        """Runs however the sender ended, even if a program that shuts down cancelled it before it began."""
        if sender.cancelled():
            _fail_all(
                self._sent,
                Unavailable("The call to Redis was cancelled. It may have been carried out."),
            )
        self._move_on(None if sender.cancelled() else sender.exception())

    def _move_on(self, error: BaseException | None) -> None:
        if (
            error is not None
        ):  # Those still in line fail too, or the last of them would wait for many timeouts.
            _fail_all(self._sent + self._waiting, error)
        self._sent, self._sender, self._busy = [], None, False
        self._waiting = [entry for entry in self._waiting if not entry[1].done()]
        if self._waiting:
            self._start()


def _fail_all(entries: list[tuple[Any, asyncio.Future[Any]]], error: BaseException) -> None:
    for _, future in entries:
        if not future.done():
            future.set_exception(copy(error))
