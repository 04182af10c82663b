"""Keeps a worker connected to one shard, through lost connections, restarts, failovers and flushed scripts."""

import math
import random
import threading
from collections.abc import Callable
from time import monotonic, sleep

from ..core.errors import Misconfigured, Unavailable
from ..core.logs import log
from ..storage.desk import Desk, Rejoin
from ..storage.faults import explain
from ..storage.lookout import Lookout
from ..storage.plans import Refused, Unreachable

# Seconds before this worker judges others: after an outage, and at boot, which may have just followed one.
_GRACE, _BOOT_GRACE = 10.0, 4.0
_LONGEST_PAUSE, _REJOIN_PAUSE = 1.0, 0.1

FAULTS = (Rejoin, OSError, Refused, Unavailable)


class Link:
    """It connects on a thread of its own, so a shard that is away holds up no other. Then it calls `wake`."""

    def __init__(self, desk: Desk, lookout: Lookout, wake: Callable[[], None]) -> None:
        self._desk, self._lookout, self._wake = desk, lookout, wake
        self._dialled: list[BaseException | None] = []
        self._dial_at = math.inf  # When to connect on the caller's thread, for want of another.
        self._down_since: float | None = None
        self._forgotten_at = -math.inf
        self.up = self.ever_up = False
        self.failures = 0  # Since it was last up.
        self.error: Unavailable | None = None
        self._dial(0.0)

    @property
    def grace(self) -> float:
        return _GRACE if self._down_since is not None else 0.0 if self.ever_up else _BOOT_GRACE

    def is_connected(self) -> bool:
        """Whether a session can begin. Raises what kept the connection from opening."""
        if monotonic() >= self._dial_at:
            self._dial_at = math.inf
            self._connect(0.0)
        if self.up or not self._dialled:
            return self.up
        if (error := self._dialled.pop()) is not None:
            raise error
        return True

    def established(self) -> None:
        if self._down_since is not None:
            log.warning("Redis is back after %.1f s%s", monotonic() - self._down_since, self._shard)
        self.up = self.ever_up = True
        self._down_since, self.failures, self.error = None, 0, None

    def broke(self, error: Exception) -> None:
        """Drop the connections, and try again after a pause."""
        desk, now = self._desk, monotonic()
        self.close()
        if not isinstance(error, FAULTS):  # The worker's own trouble, and not Redis's.
            return self._dial(_REJOIN_PAUSE)
        if isinstance(error, Rejoin):
            # A full server that evicts can forget every session as soon as it is made.
            pause, self._forgotten_at = _REJOIN_PAUSE * (now - self._forgotten_at < _LONGEST_PAUSE), now
            return self._dial(pause)
        self.error = error if isinstance(error, Unavailable) else explain(desk.store.address, error)
        self.failures += 1
        if isinstance(self.error, Unreachable) and desk.node is not None:
            desk.store.topology.doubt(desk.node, desk.keys, self.error)
        if self._down_since is None:
            self._down_since = now
            if self.ever_up or not isinstance(self.error, Misconfigured):  # Or else the worker ends with it.
                log.warning("%s Trying again until it answers.%s", self.error, self._shard)
        self._dial(min(now - self._down_since + 0.02, _LONGEST_PAUSE) * random.uniform(0.3, 0.6))

    def close(self) -> None:
        self.up = False
        self._desk.close()
        self._lookout.disconnect()

    @property
    def _shard(self) -> str:
        return self._desk.keys.prefix and f" (shard {self._desk.keys.prefix})"

    def _dial(self, pause: float) -> None:
        thread = threading.Thread(None, self._connect, "sidework-connect", [pause], daemon=True)
        try:
            thread.start()
        except (RuntimeError, MemoryError):  # Jobs have used up the threads.
            self._dial_at = monotonic() + pause

    def _connect(self, pause: float) -> None:
        try:
            sleep(pause)
            self._desk.connect()
            self._dialled.append(None)
        except BaseException as error:
            self._dialled.append(error)
        self._wake()
