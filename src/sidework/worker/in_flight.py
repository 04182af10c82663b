"""The claims that a worker holds on one shard, from their arrival until Redis has confirmed their end."""

import math
from collections.abc import Iterable
from operator import itemgetter

import msgspec

from ..core.run import Move
from ..storage.claims import Claim
from ..storage.session import MAX_ACKS, MAX_BATCH

_MAX_BYTES = 2_000_000  # That one exchange makes Redis read and write for its ends.
_SMALL = 2000  # Bytes. Payloads up to this size are limited by their number alone.
_MOVE_COST = 8000  # A move to another place takes Redis as long as moving so many bytes.
_ACK_DISCOUNT = 16  # A plain acknowledgement only frees its payload.

_number, _raw = itemgetter(0), itemgetter(1)


class InFlight:
    """Used by the exchange's thread alone, so it is exact while the slots' own state is in flux."""

    def __init__(self, queues: list[str]) -> None:
        self._indexes = {queue: index for index, queue in enumerate(queues)}
        self.held: set[int] = set()
        # The ends and notes that Redis has not confirmed.
        self.acks: list[int] = []
        self.moves: list[tuple[int, Move]] = []
        self.more = True  # The queues are thought to hold jobs.
        self.budgets: list[int] | None = (
            None  # While draining: how many more to claim from each queue.
        )
        self.share = 1.0  # Of the usual size of an exchange. It shrinks after each that fails.
        self._sizes: dict[int, int] = {}  # Of the held payloads that are not small.

    def hold(self, claims: list[Claim]) -> None:
        self.held.update(map(_number, claims))
        if max(map(len, map(_raw, claims))) > _SMALL:
            self._sizes |= {number: len(raw) for number, raw, _, _ in claims if len(raw) > _SMALL}

    @property
    def owes(self) -> bool:
        return bool(self.acks or self.moves)

    def spend(self, queues: Iterable[str], amount: int) -> None:
        if self.budgets is not None:
            for queue in queues:
                self.budgets[self._indexes[queue]] -= amount

    def owed(self) -> tuple[list[int], list[tuple[int, Move]], bool]:
        """As many ends as one exchange can carry, and whether it has room for claims too.

        They stay owed until they are passed to `confirm`.
        """
        acks, moves = self.acks[: self.scaled(MAX_ACKS)], self.moves[: self.scaled(MAX_BATCH)]
        room, sizes = self.scaled(_MAX_BYTES), self._sizes
        for index, (claim, move) in enumerate(moves):
            room -= sizes.get(claim, 0)
            if move.state != "succeeded":
                room -= _MOVE_COST + len(move.raw)
            if move.notes:
                room -= len(msgspec.json.encode(move.notes))
            if room <= 0:
                del moves[index + 1 :]
                break
        for index, claim in enumerate(acks if sizes else ()):
            room -= sizes.get(claim, 0) // _ACK_DISCOUNT
            if room <= 0:
                del acks[index + 1 :]
                break
        return acks, moves, room > 0

    def confirm(self, acks: list[int], moves: list[tuple[int, Move]]) -> None:
        del self.acks[: len(acks)], self.moves[: len(moves)]
        ended = [claim for claim, move in moves if move.state != "running"]
        self.held.difference_update(acks, ended)
        for claim in (*acks, *ended) if self._sizes else ():
            self._sizes.pop(claim, None)
        self.share = min(2 * self.share, 1.0)

    def shrink(self) -> None:
        """An exchange has failed, perhaps for its size, so the next is smaller."""
        self.share = max(self.share / 8, 1 / MAX_ACKS)

    def scaled(self, amount: int) -> int:
        return math.ceil(amount * self.share)
