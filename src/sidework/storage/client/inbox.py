"""Lets any number of tasks wait for results on one connection."""

import asyncio
import contextvars
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from ...core.errors import Unavailable
from ..keys import Keys
from ..plans import Expect, Plan, send

_BLOCK = 2  # Seconds for each blocking read.


class Inbox:
    """A Redis list through which scripts on one shard notify the tasks of one event loop."""

    def __init__(self, keys: Keys, run: Callable[[Plan[Any]], Awaitable[Any]]) -> None:
        self._keys, self._run = keys, run
        self._name = os.urandom(9).hex()
        self._expected: dict[bytes, set[asyncio.Event]] = {}
        self._reader: asyncio.Task[None] | None = None

    async def expect(self, request: Expect) -> Any:
        """Register the request, and wait until its token arrives or its time has passed."""
        arrived = asyncio.Event()
        self._expected.setdefault(request.token, set()).add(arrived)
        try:
            found = await self._run(request.register(self._name))
            if found is None:
                if self._reader is None or self._reader.done():
                    self._reader = asyncio.create_task(self._read(), context=contextvars.Context())
                with suppress(TimeoutError):
                    async with asyncio.timeout(request.seconds):
                        await arrived.wait()
            return found
        finally:
            self._expected[request.token].discard(arrived)
            if not self._expected[request.token]:
                del self._expected[request.token]

    async def _read(self) -> None:
        words = ("BLMPOP", _BLOCK, 1, self._keys("inbox", self._name), "RIGHT", "COUNT", 1000)
        while self._expected:
            try:
                reply = await self._run(send(self._keys, *words, blocks=_BLOCK))
                tokens = reply[1] if reply else []
            except Unavailable:
                await asyncio.sleep(0.1)
                tokens = list(self._expected)  # Wake all waiters, so that each checks again.
            for token in tokens:
                for arrived in self._expected.get(token, ()):
                    arrived.set()
