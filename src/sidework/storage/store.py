"""A server as the rest of sidework sees it: something that runs plans."""

import os
import sys
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any

from .client.driver import Driver
from .client.errors import explain
from .client.topology import Topology
from .client.url import Address
from .enqueue import Pusher
from .plans import Plan, T

if TYPE_CHECKING:
    from .client.async_driver import AsyncDriver

TIMEOUT = 2.0  # For each read. A call is tried twice.


class Store:
    """Connects on first use, from any thread, event loop or forked child."""

    def __init__(
        self, url: str | None = None, timeout: float = TIMEOUT, namespace: str = ""
    ) -> None:
        self.address, self.timeout = Address(url), timeout
        self.topology = _topology(self.address, timeout, namespace)
        self.keys = self.topology.known_shards[0]
        """The first shard. Beside its share of jobs, it has what all must agree on: limits, batches, processes."""
        self.shards = self.topology.shards
        self.pusher = Pusher(self.topology)
        self.run = Driver(self.topology).run
        self._by_loop: dict[Any, AsyncDriver] = {}

    def arun(self, plan: Plan[T]) -> Coroutine[Any, Any, T]:
        """`run`, on the running event loop."""
        loop = sys.modules["asyncio"].get_running_loop()  # Whoever awaits this has imported it.
        if (driver := self._by_loop.get(loop)) is None or driver.pid != os.getpid():
            try:
                from .client.async_driver import AsyncDriver
            except OSError as error:  # No descriptor is left to read the module with.
                raise explain(self.address, error) from None

            for other in [other for other in list(self._by_loop) if other.is_closed()]:
                self._by_loop.pop(other, None)
            driver = self._by_loop[loop] = AsyncDriver(self.topology)
        return driver.run(plan)


def _topology(address: Address, timeout: float, namespace: str) -> Topology:
    if address.mode == "sentinel":
        from .client.sentinel import Sentinel

        return Sentinel(address, timeout, namespace)
    if address.mode == "cluster":
        from .client.cluster import Cluster

        return Cluster(address, timeout, namespace)
    return Topology(address, timeout, namespace)
