"""Whether the pool is live and ready."""

from time import monotonic

from ..core.board import CONNECTED, EXCHANGED, STALLED, STALLED_AFTER, WATCHED
from .child import Child
from .pool import Pool

_ROUND = 2.0  # A loop of the worker's that has gone round this recently is running.


class Probes:
    """Answers from shared memory, so a probe costs no call to Redis and does not wait for a worker."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    def live(self) -> bool:
        """False if a worker has stalled in a way that only a restart can cure."""
        return not any(child.ready and _stalled(child) for child in list(self._pool.children.values()))

    def ready(self) -> bool:
        """Whether some worker is connected and taking jobs, or will when it has a free slot."""
        return self._pool.state == "working" and any(
            child.ready and child.seated and not (child.quiet or child.frozen) and child.board.status[CONNECTED]
            for child in list(self._pool.children.values())
        )


def _stalled(child: Child) -> bool:
    status, now = child.board.status, monotonic()
    long_ago = now - STALLED_AFTER
    if child.quiet or max(child.started, 0 if child.frozen else child.thawed) > long_ago:
        return False
    if status[STALLED] or (status[WATCHED] < long_ago and status[EXCHANGED] > now - _ROUND):
        return True
    if status[EXCHANGED] > long_ago:
        return False
    # A job that holds the GIL stops all the worker's threads. A restart would only repeat it.
    others_run = status[WATCHED] > status[EXCHANGED] + STALLED_AFTER / 2
    return child.frozen or others_run or not child.board.running()
