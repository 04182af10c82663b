"""Decides whether the pool is live and whether it is ready."""

from time import monotonic

from ..ipc.shared_state import STALLED_AFTER
from .child import Child
from .pool import Pool, PoolState

# If one of a worker's two loops makes this many rounds while the other makes none, the other
# is stalled and not merely slow.
_MAX_LEAD = 20


class Probes:
    """The liveness and readiness checks, which any thread may call.

    They read shared memory, so they make no call to Redis and never wait for a worker.
    """

    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    def live(self) -> bool:
        """Return False if a worker has stalled in a way that only a restart can fix."""
        children = list(self._pool.children.values())
        return not any(child.ready and _stalled(child) for child in children)

    def ready(self) -> bool:
        """Return whether some worker is connected and takes jobs when it has a free slot."""
        children = list(self._pool.children.values())
        return self._pool.state is PoolState.WORKING and any(map(_takes_jobs, children))


def _takes_jobs(child: Child) -> bool:
    if child.quiet or child.suspended:
        return False
    return child.ready and child.in_pool and bool(child.shared.status.connected)


def _stalled(child: Child) -> bool:
    status = child.shared.status
    cutoff = monotonic() - STALLED_AFTER
    just_resumed = not child.suspended and child.resumed_at > cutoff
    if child.quiet or child.started_at > cutoff or just_resumed:
        return False
    if status.stalled:
        return True

    # For each loop that is late, how far ahead the other loop is.
    leads = []
    if status.watch_round_at < cutoff:
        leads.append(status.fetch_lead)
    if status.fetch_round_at < cutoff:
        leads.append(status.watch_lead)
    if not leads:
        return False
    # A job that holds the GIL slows both loops alike, and would do so again after a restart.
    return child.suspended or not child.shared.running() or max(leads) >= _MAX_LEAD
