"""Watches each worker from outside, where a job that holds the GIL cannot get in the way."""

import math
from time import monotonic

from ..core.logs import log
from ..ipc.shared_state import STUCK_AFTER
from .child import Child
from .leases import LeaseKeeper
from .pool import Pool

_SILENCE = 1.5  # A worker renews its own lease every second, when it can.
_ANSWER = 1.0  # For a worker to act by itself, if its interpreter runs.


class Monitor:
    """Keeps the workers' deadlines, leases, timeouts and memory limit."""

    def __init__(self, pool: Pool, keeper: LeaseKeeper, max_memory: int | None) -> None:
        self._pool, self._keeper, self._max_memory = pool, keeper, max_memory or math.inf

    @property
    def next_due(self) -> float:
        """When the first worker is to be killed."""
        return min((child.kill_at for child in self._pool.children.values()), default=math.inf)

    def patrol(self) -> None:
        """Call a few times a second."""
        now = monotonic()
        for child in self._pool.children.values():
            if child.dump_due is not None and now >= child.dump_due:
                child.dump_due = None
                self._keeper.log_stacks(child, child.stacks())
            if now >= child.kill_at or _is_hopeless(child, now):
                log.warning("Worker %d has not stopped in time, and is killed", child.pid)
                child.kill()
            elif child.ready and not (child.frozen or child.killed):
                if now - max(child.shared.status.lease_renewed_at, child.vouched) > _SILENCE:
                    child.vouched = now
                    self._keeper.renew_lease(child)
                self._check_timeouts(child, now)
                self._check_memory(child)

    def replace_stuck(self, child: Child, claim: int, stack: list[str]) -> None:
        """Give up a worker whose job has outlived its timeout. The job stays claimed until the process is gone."""
        if not child.stuck:
            log.warning(
                "Worker %d has a stuck job: it is replaced, and ends once its other jobs have",
                child.pid,
            )
            child.in_pool, child.stuck_since = False, monotonic()
            child.order("stop")
        child.stuck[claim] = stack

    def _check_timeouts(self, child: Child, now: float) -> None:
        """A worker reports its stuck jobs itself, unless one of them holds the GIL."""
        shared, limit = child.shared, now - STUCK_AFTER - _ANSWER
        overdue = {
            slot: claim
            for slot, claim in shared.running().items()
            if 0 < shared.deadlines[slot] < limit
            and shared.claims[slot] == claim
            and claim not in child.stuck
        }
        if overdue and now - child.thawed > _ANSWER:
            stacks = child.stacks()
            for slot, claim in overdue.items():
                stack = stacks.get(shared.threads[slot], [])
                log.error(
                    "A timeout has not ended a job of worker %d, stuck in:\n%s",
                    child.pid,
                    "\n".join(stack),
                )
                self.replace_stuck(child, claim, stack)

    def _check_memory(self, child: Child) -> None:
        used = child.shared.status.rss / 2**20
        if used > self._max_memory and child.in_pool and self._pool.state == "working":
            log.warning(
                "Worker %d uses %.0f MB, over --max-memory: it is replaced", child.pid, used
            )
            child.retire()


def _is_hopeless(child: Child, now: float) -> bool:
    """Whether a stuck job keeps a worker from even hearing that it is to stop, and no other job is worth the wait."""
    if child.quiet or child.killed or now - child.stuck_since < _ANSWER:
        return False
    return set(child.shared.running().values()) <= child.stuck.keys()
