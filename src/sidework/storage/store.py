"""The entry point to Redis for the rest of sidework."""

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

TIMEOUT = 2.0  # Seconds for each read. A call is tried twice.


class Store:
    """Runs plans against a server, a Sentinel service or a Cluster.

    It connects on first use, and works from any thread, event loop or forked child. `namespace` is
    put before every key.
    """

    def __init__(
        self, url: str | None = None, timeout: float = TIMEOUT, namespace: str = ""
    ) -> None:
        self.address, self.timeout = Address(url), timeout
        self.topology = _topology(self.address, timeout, namespace)
        # The first shard. Besides jobs, it holds the shared state: limits, batches and processes.
        self.keys = self.topology.known_shards[0]
        self.shards = self.topology.shards
        self.pusher = Pusher(self.topology)
        self.run = Driver(self.topology).run
        self._async_drivers: dict[Any, AsyncDriver] = {}

    def arun(self, plan: Plan[T]) -> Coroutine[Any, Any, T]:
        """Run a plan on the current event loop. `run` is the sync version."""
        # Sync programs should not pay for importing asyncio, and an async caller already has.
        loop = sys.modules["asyncio"].get_running_loop()
        driver = self._async_drivers.get(loop)
        if driver is None or driver.pid != os.getpid():
            try:
                from .client.async_driver import AsyncDriver
            except OSError as error:  # No descriptor is left to read the module with.
                raise explain(self.address, error) from None

            for other in list(self._async_drivers):
                if other.is_closed():
                    self._async_drivers.pop(other, None)
            driver = self._async_drivers[loop] = AsyncDriver(self.topology)
        return driver.run(plan)

    def require_server(self) -> None:
        """Raise if this store has no server. Only the in-memory store of a test does so."""


def _topology(address: Address, timeout: float, namespace: str) -> Topology:
    if address.mode == "sentinel":
        from .client.sentinel import Sentinel

        return Sentinel(address, timeout, namespace)
    if address.mode == "cluster":
        from .client.cluster import Cluster

        return Cluster(address, timeout, namespace)
    return Topology(address, timeout, namespace)
