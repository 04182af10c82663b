"""The jobs in a worker's hands: it passes them to the slots, and their ends to the ledger of their shard."""

from collections import deque
from contextlib import suppress
from itertools import groupby
from operator import attrgetter, itemgetter
from time import monotonic

from ..core.run import PUT_BACK, Move, Run
from ..storage.claims import ClaimedJobs
from ..storage.keys import Keys
from ..storage.session import MAX_BATCH
from .in_flight import InFlight
from .metrics import Metrics
from .pool import SlotPool

_HORIZON = 0.006
_LONGEST_HORIZON = 0.04  # Well inside the time after which waiting jobs are given back.
_HALF_LIFE = 0.01

_elapsed = attrgetter("elapsed")


class PrefetchSize:
    """Keeps fading totals of the jobs that have ended."""

    def __init__(self, slots: int) -> None:
        self._slots = slots
        self._updated = self._only_free_until = 0.0
        self._sifting = 0
        self.reset()

    def reset(self) -> None:
        self.ahead = 0
        self._jobs = self._busy = self._span = 0.0

    def record(self, runs: list[Run], now: float, round_trip: float) -> None:
        passed, self._updated = now - self._updated, now
        kept = 0.5 ** (passed / _HALF_LIFE)
        self._jobs = self._jobs * kept + len(runs)
        self._busy = self._busy * kept + sum(map(_elapsed, runs))
        self._span = self._span * kept + min(passed, 2 * _HALF_LIFE)
        # What the slots could do if they never waited for the CPU, but at most double what they have done.
        rate = self._jobs * min(self._slots / (self._busy + 1e-9), 2 / (self._span + 1e-9))
        self.ahead = min(
            int(rate * min(_HORIZON + 3 * round_trip, _LONGEST_HORIZON)), 2 * MAX_BATCH
        )

    def hear(self, batch: ClaimedJobs, now: float) -> None:
        if batch.wants_slot:
            self._only_free_until = now + 0.5
        # Where a long run of jobs goes straight to wait for a limit, reach the ones behind it quickly.
        self._sifting = 2 * batch.diverted if not batch.claims else batch.diverted

    def want(self, unfinished: int, now: float) -> int:
        """How many to claim now. Half of `ahead` at most, so that one half travels while the other runs."""
        free = self._slots - unfinished
        ahead = self.ahead if now >= self._only_free_until else 0
        want = max(0, min(free + ahead, max(free, 0) + (ahead + 1) // 2))
        return min(max(want, self._sifting) if free > 0 else want, MAX_BATCH)


_queue, _shard = itemgetter(2), attrgetter("shard")


class PrefetchBuffer:
    """Used by the exchange's thread alone."""

    def __init__(self, slots: SlotPool, metrics: Metrics) -> None:
        self.slots, self.pace = slots, PrefetchSize(len(slots.runs))
        self.metrics = metrics
        self.ledgers: dict[Keys, InFlight] = {}
        self.unfinished = 0  # Waiting for a slot, or running.
        self.last_arrival = monotonic()
        self._arrived = 0
        self._stalled_on = (0, 0.0)
        self._withdrawn: dict[
            bytes, float
        ] = {}  # By payload, since when the latest to be given back have waited.
        self._arrivals: deque[tuple[int, float]] = (
            deque()
        )  # `_arrived` after each batch, and when that came.

    @property
    def free(self) -> int:
        """Slots that no job in hand will take. It is below zero when jobs are claimed ahead."""
        return len(self.slots.runs) - self.unfinished

    def accept(self, ledger: InFlight, batch: ClaimedJobs) -> None:
        now = monotonic()
        if claims := batch.claims:
            ledger.hold(claims)
            self.slots.ready.extend(claims)
            ledger.spend(map(_queue, claims), 1)
            self.unfinished += len(claims)
            self._arrived += len(claims)
            self._arrivals.append((self._arrived, now))
            self.last_arrival = now
        self.pace.hear(batch, now)

    def waiting_since(self) -> float | None:
        """When the oldest job that has not started came."""
        started, arrivals = self._arrived - len(self.slots.ready), self._arrivals
        while arrivals and arrivals[0][0] <= started:
            arrivals.popleft()
        if arrivals:
            return arrivals[0][1]
        return self.last_arrival if self.slots.ready else None  # The slots may have put one back.

    def loop_stalled_since(self, now: float) -> float | None:
        """Since when the event loop has been seen to leave the same job waiting."""
        waiting = self.slots.awaiting_loop
        if not waiting or (run := waiting.get(min(waiting, default=0))) is None:
            return None
        if run.claim != self._stalled_on[0]:
            # One that comes back had no other taker. It stays longer each time, or a slow loop would starve it.
            self._stalled_on = (run.claim, 2 * now - self._withdrawn.get(run.raw, now))
        return self._stalled_on[1]

    def withdraw_from_loop(self) -> None:
        """Give back what a blocked event loop has not begun, and all that waits behind that."""
        self.give_back()
        runs = self.slots.withdraw_from_loop()
        self._withdrawn = {run.raw: self._withdrawn.get(run.raw, monotonic()) for run in runs}
        for run in runs:
            self._put_back(run.claim, run.queue, run.shard)

    def collect(self, now: float, round_trip: float) -> None:
        """Take over the runs that have ended."""
        finished = self.slots.finished
        if not (ended := finished[:]):
            return
        del finished[: len(ended)]
        self.unfinished -= len(ended)
        for shard, group in groupby(ended, _shard):
            ledger, runs = self.ledgers[shard], list(group)
            acks = [run.claim for run in runs if run.move is None]
            ledger.acks += acks
            if len(acks) < len(runs):
                ledger.moves += [(run.claim, run.move) for run in runs if run.move is not None]
        # Last, so that an error here cannot lose an end.
        self.metrics.record(ended)
        self.pace.record(ended, now, round_trip)

    def take_notes(self) -> None:
        """Owe Redis the cursors and progress that running jobs have noted."""
        for run in self.slots.running():
            if run.feature_states and run.move is None and (notes := run.notes(final=False)):
                self.ledgers[run.shard].moves.append((run.claim, Move("running", notes=notes)))

    def give_back(self) -> None:
        """Withdraw every job that has not started. The newest goes first, so the oldest ends up in front."""
        with suppress(IndexError):
            while True:
                claim, _, queue, shard = self.slots.ready.pop()
                self._put_back(claim, queue, shard)

    def _put_back(self, claim: int, queue: str, shard: Keys) -> None:
        ledger = self.ledgers[shard]
        ledger.moves.append((claim, PUT_BACK))
        ledger.spend([queue], -1)
        ledger.more = True
        self.unfinished -= 1
        self.pace.reset()
