"""Whether the pool is live and ready."""

from time import monotonic

from ..ipc.shared_state import (
    CONNECTED,
    EXCHANGE_LEAD,
    EXCHANGED,
    STALLED,
    STALLED_AFTER,
    WATCH_LEAD,
    WATCHED,
)
from .child import Child
from .pool import Pool

_MOST_LEAD = 20  # Rounds of one of the worker's two loops, in which the other goes round too.


class Probes:
    """Answers from shared memory, so a probe costs no call to Redis and does not wait for a worker."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    def live(self) -> bool:
        """False if a worker has stalled in a way that only a restart can cure."""
        return not any(
            child.ready and _stalled(child) for child in list(self._pool.children.values())
        )

    def ready(self) -> bool:
        """Whether some worker is connected and taking jobs, or will when it has a free slot."""
        return self._pool.state == "working" and any(
            child.ready
            and child.in_pool
            and not (child.quiet or child.frozen)
            and child.shared.status[CONNECTED]
            for child in list(self._pool.children.values())
        )


def _stalled(child: Child) -> bool:
    status, long_ago = child.shared.status, monotonic() - STALLED_AFTER
    if child.quiet or max(child.started, 0 if child.frozen else child.thawed) > long_ago:
        return False
    if status[STALLED]:
        return True
    loops = ((WATCHED, EXCHANGE_LEAD), (EXCHANGED, WATCH_LEAD))
    leads = [status[lead] for last_round, lead in loops if status[last_round] < long_ago]
    # A job that holds the GIL slows both loops alike. A restart would only repeat it.
    return bool(leads) and (child.frozen or not child.shared.running() or max(leads) >= _MOST_LEAD)
