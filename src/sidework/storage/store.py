"""A server as the rest of sidework sees it: something that runs plans."""

import os
import sys
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any

from .address import Address
from .driver import Driver
from .keys import Keys
from .plans import Plan, T

if TYPE_CHECKING:
    from .async_driver import AsyncDriver

TIMEOUT = 2.0  # For each read. A call is tried twice.


class Store:
    """Connects on first use, from any thread, event loop or forked child."""

    def __init__(self, url: str | None = None, timeout: float = TIMEOUT) -> None:
        self.address, self.timeout = Address(url), timeout
        self.keys = Keys()
        self.run = Driver(self.address, timeout).run
        self._by_loop: dict[Any, AsyncDriver] = {}

    def arun(self, plan: Plan[T]) -> Coroutine[Any, Any, T]:
        """`run`, on the running event loop."""
        loop = sys.modules["asyncio"].get_running_loop()  # Whoever awaits this has imported it.
        if (driver := self._by_loop.get(loop)) is None or driver.pid != os.getpid():
            from .async_driver import AsyncDriver

            for other in [other for other in list(self._by_loop) if other.is_closed()]:
                self._by_loop.pop(other, None)
            driver = self._by_loop[loop] = AsyncDriver(self.address, self.timeout)
        return driver.run(plan)
