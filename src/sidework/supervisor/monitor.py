"""Watches each worker from outside its process, where a job that holds the GIL has no effect."""

import math
from time import monotonic

from ..core.logs import log
from ..ipc.commands import WorkerCommand
from ..ipc.shared_state import STUCK_AFTER
from .child import Child
from .leases import LeaseKeeper
from .pool import Pool, PoolState

_RENEW_LEASE_AFTER = 1.5  # Seconds. A worker renews its own lease every second, when it can.
_REACTION_TIME = 1.0  # Seconds for a worker to act by itself, if its interpreter is running.


class Monitor:
    """Enforces shutdown deadlines, job timeouts and the memory limit, and keeps leases alive."""

    def __init__(self, pool: Pool, leases: LeaseKeeper, max_memory: int | None) -> None:
        self._pool = pool
        self._leases = leases
        self._max_memory = max_memory or math.inf

    @property
    def next_kill_at(self) -> float:
        """The earliest time at which a worker is due to be killed."""
        return min((child.kill_at for child in self._pool.children.values()), default=math.inf)

    def check(self) -> None:
        """Check every worker. Call this a few times a second."""
        now = monotonic()
        for child in self._pool.children.values():
            if child.dump_stacks_at is not None and now >= child.dump_stacks_at:
                child.dump_stacks_at = None
                self._log_stacks(child)
            if now >= child.kill_at or _is_blocked_by_stuck_jobs(child, now):
                log.warning("Worker %d has not stopped in time, and is killed", child.pid)
                child.kill()
            elif child.ready and not (child.suspended or child.killed):
                self._check_lease(child, now)
                self._check_timeouts(child, now)
                self._check_memory(child)

    def on_stuck_job(self, child: Child, claim: int, stack: list[str]) -> None:
        """Replace a worker whose job has outlived its timeout.

        The job stays claimed until the process has ended.
        """
        if not child.stuck_jobs:
            log.warning(
                "Worker %d has a stuck job: it is replaced, and ends once its other jobs have",
                child.pid,
            )
            child.in_pool = False
            child.stuck_since = monotonic()
            child.handle(WorkerCommand.STOP)
        child.stuck_jobs[claim] = stack

    def _log_stacks(self, child: Child) -> None:
        for thread, frames in child.read_stacks().items():
            log.warning("Worker %d, thread %#x\n%s", child.pid, thread, "\n".join(frames))
        self._leases.log_running_jobs(child)

    def _check_lease(self, child: Child, now: float) -> None:
        renewed_at = max(child.shared.status.lease_renewed_at, child.renewed_by_supervisor_at)
        if now - renewed_at > _RENEW_LEASE_AFTER:
            child.renewed_by_supervisor_at = now
            self._leases.renew_lease(child)

    def _check_timeouts(self, child: Child, now: float) -> None:
        """Find the stuck jobs that the worker cannot report, because one of them holds the GIL."""
        shared = child.shared
        cutoff = now - STUCK_AFTER - _REACTION_TIME
        overdue = {
            slot: claim
            for slot, claim in shared.running().items()
            if 0 < shared.deadlines[slot] < cutoff
            and shared.claims[slot] == claim  # The slot may have moved on to another job.
            and claim not in child.stuck_jobs
        }
        if not overdue or now - child.resumed_at <= _REACTION_TIME:
            return
        stacks = child.read_stacks()
        for slot, claim in overdue.items():
            stack = stacks.get(shared.threads[slot], [])
            log.error(
                "A timeout has not ended a job of worker %d, stuck in:\n%s",
                child.pid,
                "\n".join(stack),
            )
            self.on_stuck_job(child, claim, stack)

    def _check_memory(self, child: Child) -> None:
        megabytes = child.shared.status.rss / 2**20
        if megabytes > self._max_memory and child.in_pool and self._pool.state is PoolState.WORKING:
            log.warning(
                "Worker %d uses %.0f MB, over --max-memory: it is replaced", child.pid, megabytes
            )
            child.retire()


def _is_blocked_by_stuck_jobs(child: Child, now: float) -> bool:
    """Return whether a worker has not reacted to STOP, and runs no jobs but stuck ones."""
    if child.quiet or child.killed or now - child.stuck_since < _REACTION_TIME:
        return False
    return all(claim in child.stuck_jobs for claim in child.shared.running().values())
