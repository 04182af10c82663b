"""The claims that a worker holds, from their arrival until Redis has confirmed their end."""

from collections import deque
from operator import itemgetter

from ..core.run import PUT_BACK, Move, Run
from ..storage.desk import MAX_ACKS, MAX_BATCH, Claim
from .metrics import Metrics
from .slots import Slots

_number = itemgetter(0)


class Ledger:
    """Used by the exchange's thread alone, so it is exact while the slots' own state is in flux."""

    def __init__(self, slots: Slots, metrics: Metrics) -> None:
        self._slots, self._metrics = slots, metrics
        self.held: set[int] = set()
        self.unfinished = 0  # Waiting for a slot, or running.
        self._acks: list[int] = []
        self._moves: list[tuple[int, Move]] = []
        self._arrived = 0
        self._arrivals: deque[tuple[int, float]] = deque()  # `_arrived` after each batch, and when that came.

    @property
    def owes(self) -> bool:
        """Whether there are ends that Redis has not confirmed."""
        return bool(self._acks or self._moves)

    def accept(self, claims: list[Claim], now: float) -> None:
        self.held.update(map(_number, claims))
        self.unfinished += len(claims)
        self._arrived += len(claims)
        self._arrivals.append((self._arrived, now))
        self._slots.ready.extend(claims)

    def waiting_since(self) -> float | None:
        """When the oldest job that has not started came."""
        started, arrivals = self._arrived - len(self._slots.ready), self._arrivals
        while arrivals and arrivals[0][0] <= started:
            arrivals.popleft()
        return arrivals[0][1] if arrivals else None

    def collect(self) -> list[Run]:
        """Take over the runs that have ended."""
        finished = self._slots.finished
        runs = finished[:]
        del finished[: len(runs)]
        self.unfinished -= len(runs)
        self._metrics.record(runs)
        acks = [run.claim for run in runs if run.move is None]
        self._acks += acks
        if len(acks) < len(runs):
            self._moves += [(run.claim, run.move) for run in runs if run.move is not None]
        return runs

    def take_notes(self) -> None:
        """Owe Redis the cursors and progress that running jobs have noted."""
        for run in self._slots.running():
            if run.riders and run.move is None and (notes := run.notes(final=False)):
                self._moves.append((run.claim, Move("running", notes=notes)))

    def give_back(self) -> list[Claim]:
        """Withdraw every job that has not started. The newest goes first, so the oldest ends up in front."""
        claims = []
        try:
            while True:
                claims.append(self._slots.ready.pop())
        except IndexError:
            pass
        self.unfinished -= len(claims)
        self._moves += [(claim[0], PUT_BACK) for claim in claims]
        return claims

    def owed(self) -> tuple[list[int], list[tuple[int, Move]]]:
        """As many ends as one exchange can carry. They stay owed until they are passed to `confirm`."""
        return self._acks[:MAX_ACKS], self._moves[:MAX_BATCH]

    def confirm(self, acks: list[int], moves: list[tuple[int, Move]]) -> None:
        del self._acks[: len(acks)], self._moves[: len(moves)]
        self.held.difference_update(acks, [claim for claim, move in moves if move.state != "running"])
