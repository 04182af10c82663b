"""Opens a shard's connection in the background, with backoff, and logs its outages."""

import math
import random
from collections.abc import Callable
from time import monotonic, sleep

from ..core.errors import Unavailable
from ..core.logs import log
from ..core.threads import WorkerThread
from ..storage.client.errors import explain
from ..storage.session import REDIS_ERRORS, SessionLost, WorkerSession

# Seconds before the next attempt.
_SHORT_PAUSE = 0.1
_LONGEST_PAUSE = 1.0


class Connector:
    """Connects a session on a thread of its own, so that an unavailable shard delays no other.

    That thread calls `on_done` after each attempt.
    """

    def __init__(self, session: WorkerSession, on_done: Callable[[], None]) -> None:
        self._session = session
        self._on_done = on_done
        self._results: list[BaseException | None] = []  # An attempt's error, or None for success.
        self._connect_inline_at = math.inf  # Set when no thread could be started.
        self._down_since: float | None = None
        self._session_lost_at = -math.inf
        self.has_succeeded = False
        self.failure_count = 0  # Since the last success.
        self.last_error: Unavailable | None = None

    @property
    def is_in_outage(self) -> bool:
        """Whether Redis has failed since the last success."""
        return self._down_since is not None

    def start(self, pause: float = 0.0) -> None:
        """Make one attempt to connect, after `pause` seconds."""
        try:
            WorkerThread("sidework-connect", self._connect, pause).start()
        except (RuntimeError, MemoryError):  # Jobs have used up the threads or the memory.
            self._connect_inline_at = monotonic() + pause

    def has_connected(self) -> bool:
        """Return whether the attempt has succeeded yet. Raises its error if it has failed."""
        if monotonic() >= self._connect_inline_at:
            self._connect_inline_at = math.inf
            self._connect(0.0)
        if not self._results:
            return False
        error = self._results.pop()
        if error is not None:
            raise error
        return True

    def record_success(self) -> None:
        """End the outage, if there was one. Call it once the worker has registered."""
        if self._down_since is not None:
            seconds = monotonic() - self._down_since
            log.warning("Redis is back after %.1f s%s", seconds, self._shard_label())
        self.has_succeeded = True
        self._down_since = None
        self.failure_count = 0
        self.last_error = None

    def retry_after(self, error: Exception) -> None:
        """Make another attempt, after a pause that suits the error."""
        now = monotonic()
        if isinstance(error, SessionLost):
            # A full server that evicts keys can lose every session as soon as it is made.
            is_repeated = now - self._session_lost_at < _LONGEST_PAUSE
            self._session_lost_at = now
            self.start(_SHORT_PAUSE if is_repeated else 0.0)
        elif isinstance(error, REDIS_ERRORS):
            seconds_down = self._record_failure(error, now)
            self.start(min(seconds_down + 0.02, _LONGEST_PAUSE) * random.uniform(0.3, 0.6))
        else:  # The error is the worker's own, so this is no outage.
            self.start(_SHORT_PAUSE)

    def _record_failure(self, cause: Exception, now: float) -> float:
        """Return how many seconds the outage has lasted."""
        session = self._session
        error = cause if isinstance(cause, Unavailable) else explain(session.store.address, cause)
        self.last_error = error
        self.failure_count += 1
        if error.is_unreachable and session.node is not None:
            session.store.topology.mark_failed(session.node, session.keys, error)
        if self._down_since is None:
            self._down_since = now
            ends_boot = error.reason == "misconfigured" and not self.has_succeeded
            if not ends_boot:  # Otherwise the worker exits with this error, and reports it then.
                log.warning("%s Trying again until it answers.%s", error, self._shard_label())
        return now - self._down_since

    def _connect(self, pause: float) -> None:
        try:
            sleep(pause)
            self._session.connect()
            self._results.append(None)
        except BaseException as error:
            self._results.append(error)
        self._on_done()

    def _shard_label(self) -> str:
        tag = self._session.keys.shard_tag
        return f" (shard {tag})" if tag else ""
