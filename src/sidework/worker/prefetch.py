"""The jobs that a worker has claimed and not finished, and how many more it should claim.

`PrefetchSize.wanted` computes that number. `Fetcher._requeue_late_jobs` decides when a job has
waited too long for a slot, and goes back to the front of its queue.
"""

from collections import deque
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from time import monotonic
from typing import Protocol

from ..core.run import Move, Run
from ..storage.claims import ClaimedJobs
from ..storage.keys import Keys
from ..storage.session import MAX_BATCH
from .observers import RunObserver
from .pool import SlotPool

# Seconds of work to claim beyond the free slots. Three round trips are added to the first.
_LOOKAHEAD = 0.006
_LONGEST_LOOKAHEAD = 0.04  # Well under the time after which a waiting job is requeued.
_HALF_LIFE = 0.01  # Seconds in which a finished job loses half its weight in the estimate.
_PREFETCH_PAUSE = 0.5  # Seconds without prefetching, after a job that needs a free slot.

_run_elapsed = attrgetter("elapsed")
_run_shard = attrgetter("shard")


class ClaimOwner(Protocol):
    """The shard that a job was claimed from, which stores its outcome. See `ShardFetcher`."""

    def add_finished(self, runs: list[Run]) -> None:
        """Acknowledge or move these jobs."""

    def add_move(self, claim: int, move: Move) -> None:
        """Store a move."""

    def requeue(self, claim: int, queue: str) -> None:
        """Return a job that has not started to the front of its queue."""


class PrefetchBuffer:
    """Passes claimed jobs to the slot pool, and their outcomes to the shards that they came from.

    Only the fetcher's thread uses it.
    """

    def __init__(self, pool: SlotPool, observers: Sequence[RunObserver]) -> None:
        self._pool = pool
        self._observers = observers
        self._size = PrefetchSize(pool.size)
        self._owners: dict[Keys, ClaimOwner] = {}
        self.unfinished = 0  # Jobs that are waiting for a slot, or running.
        self.last_arrival = monotonic()
        self._total_arrived = 0
        # For each batch with a job that has not started: `_total_arrived` after it, and its time.
        self._arrivals: deque[tuple[int, float]] = deque()
        # The oldest job that the event loop has not begun, and since when that counts as blocked.
        self._blocked_claim = 0
        self._blocked_since = 0.0
        # By payload, when each job that was last taken from a blocked loop was first requeued.
        self._first_requeued_at: dict[bytes, float] = {}

    def add_shard(self, keys: Keys, owner: ClaimOwner) -> None:
        """Send the outcomes of the jobs from the shard `keys` to `owner`."""
        self._owners[keys] = owner

    @property
    def free_slots(self) -> int:
        """How many slots no claimed job will take. It is negative while jobs are prefetched."""
        return self._pool.size - self.unfinished

    def wanted(self, now: float) -> int:
        """Return how many jobs to claim now."""
        return self._size.wanted(self.free_slots, now)

    def is_worth_claiming(self, wanted: int) -> bool:
        """Return whether `wanted` jobs justify an exchange of their own."""
        return wanted >= self._size.ahead // 4 or not self._pool.waiting_count()

    def add(self, jobs: ClaimedJobs) -> None:
        """Queue newly claimed jobs for the slots."""
        now = monotonic()
        if jobs.claims:
            self._pool.submit(jobs.claims)
            self.unfinished += len(jobs.claims)
            self._total_arrived += len(jobs.claims)
            self._arrivals.append((self._total_arrived, now))
            self.last_arrival = now
        self._size.record_claimed(jobs, now)

    def collect_finished(self, now: float, round_trip: float) -> None:
        """Pass the runs that have finished to their shards, and then to the observers."""
        runs = self._pool.take_finished()
        if not runs:
            return
        self.unfinished -= len(runs)
        if len(self._owners) == 1:  # This saves a pass over every run.
            self._owners[runs[0].shard].add_finished(runs)
        else:
            for keys, shard_runs in groupby(runs, _run_shard):
                self._owners[keys].add_finished(list(shard_runs))
        # These come last, so that an error in them cannot lose an outcome.
        for observer in self._observers:
            observer.record(runs)
        self._size.record_finished(runs, now, round_trip)

    def collect_updates(self) -> None:
        """Pass the new cursors and progress of running jobs to their shards."""
        for run in self._pool.running():
            if run.feature_states and run.move is None:
                updates = run.updates(final=False)
                if updates:
                    self._owners[run.shard].add_move(run.claim, Move("running", updates=updates))

    def waiting_since(self) -> float | None:
        """Return when the oldest job that waits for a slot arrived, or None if none waits."""
        arrivals = self._arrivals
        total_started = self._total_arrived - self._pool.waiting_count()
        while arrivals and arrivals[0][0] <= total_started:
            arrivals.popleft()
        if arrivals:
            return arrivals[0][1]
        # A job that found no thread to start on waits again.
        return self.last_arrival if self._pool.waiting_count() else None

    def loop_blocked_since(self, now: float) -> float | None:
        """Return since when the event loop has left the same job unstarted, or None."""
        run = self._pool.oldest_unstarted()
        if run is None:
            return None
        if run.claim != self._blocked_claim:
            # If a requeued job comes back, no other worker took it. It stays longer each time,
            # or it would never start on a slow loop.
            extra_time = now - self._first_requeued_at.get(run.raw, now)
            self._blocked_claim = run.claim
            self._blocked_since = now + extra_time
        return self._blocked_since

    def requeue_waiting(self) -> None:
        """Requeue every job that waits for a slot, newest first, so the oldest ends up in front."""
        for claim, _, queue, keys in self._pool.withdraw_waiting():
            self._requeue(claim, queue, keys)

    def requeue_if_overfull(self) -> None:
        """Requeue the waiting jobs if they exceed the prefetch size.

        A blocking fetch that began while a slot was free may deliver its job when none is.
        """
        if self.free_slots + self._pool.finished_count() + self._size.ahead < 0:
            self.requeue_waiting()

    def requeue_unstarted(self) -> None:
        """Requeue the jobs that a blocked event loop has not begun, and all that wait behind."""
        self.requeue_waiting()
        runs = self._pool.withdraw_unstarted()
        earlier, now = self._first_requeued_at, monotonic()
        self._first_requeued_at = {run.raw: earlier.get(run.raw, now) for run in runs}
        for run in runs:
            self._requeue(run.claim, run.queue, run.shard)

    def _requeue(self, claim: int, queue: str, keys: Keys) -> None:
        self._owners[keys].requeue(claim, queue)
        self.unfinished -= 1
        self._size.reset()


class PrefetchSize:
    """Estimates how many jobs to claim beyond the free slots, from the recent rate of jobs.

    Slow jobs are not prefetched at all, and quick ones by the hundred.
    """

    def __init__(self, slot_count: int) -> None:
        self._slot_count = slot_count
        self._updated_at = 0.0
        self._paused_until = 0.0
        self._minimum = 0  # The fewest jobs to claim while a slot is free.
        self.reset()

    def reset(self) -> None:
        """Forget the estimate, which has proved too high."""
        self.ahead = 0  # How many jobs to hold beyond the free slots.
        # Totals over the finished jobs, which decay by `_HALF_LIFE`.
        self._job_count = 0.0
        self._busy_seconds = 0.0
        self._wall_seconds = 0.0

    def record_finished(self, runs: list[Run], now: float, round_trip: float) -> None:
        """Update the estimate with runs that have finished."""
        passed = now - self._updated_at
        self._updated_at = now
        decay = 0.5 ** (passed / _HALF_LIFE)
        self._job_count = self._job_count * decay + len(runs)
        self._busy_seconds = self._busy_seconds * decay + sum(map(_run_elapsed, runs))
        self._wall_seconds = self._wall_seconds * decay + min(passed, 2 * _HALF_LIFE)
        # What the slots could do if they never waited for the CPU, up to twice what they have done.
        possible_rate = self._job_count * self._slot_count / (self._busy_seconds + 1e-9)
        actual_rate = self._job_count / (self._wall_seconds + 1e-9)
        rate = min(possible_rate, 2 * actual_rate)
        lookahead = min(_LOOKAHEAD + 3 * round_trip, _LONGEST_LOOKAHEAD)
        self.ahead = min(int(rate * lookahead), 2 * MAX_BATCH)

    def record_claimed(self, jobs: ClaimedJobs, now: float) -> None:
        """Adjust to what a claim found in the queues."""
        if jobs.wants_slot:
            self._paused_until = now + _PREFETCH_PAUSE
        # If many jobs in a row are deferred by a limit, reach the ones behind them quickly.
        self._minimum = jobs.diverted if jobs.claims else 2 * jobs.diverted

    def wanted(self, free_slots: int, now: float) -> int:
        """Return how many jobs to claim now.

        That includes half of `ahead` at most, so that one half is in transit while the other runs.
        """
        ahead = self.ahead if now >= self._paused_until else 0
        wanted = max(0, min(free_slots + ahead, max(free_slots, 0) + (ahead + 1) // 2))
        if free_slots > 0:
            wanted = max(wanted, self._minimum)
        return min(wanted, MAX_BATCH)
