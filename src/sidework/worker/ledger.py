"""The claims that a worker holds on one shard, from their arrival until Redis has confirmed their end."""

from collections.abc import Iterable

from ..core.run import Move
from ..storage.desk import MAX_ACKS, MAX_BATCH


class Ledger:
    """Used by the exchange's thread alone, so it is exact while the slots' own state is in flux."""

    def __init__(self, queues: list[str]) -> None:
        self._indexes = {queue: index for index, queue in enumerate(queues)}
        self.held: set[int] = set()
        # The ends and notes that Redis has not confirmed.
        self.acks: list[int] = []
        self.moves: list[tuple[int, Move]] = []
        self.more = True  # The queues are thought to hold jobs.
        self.budgets: list[int] | None = None  # While draining: how many more to claim from each queue.

    @property
    def owes(self) -> bool:
        return bool(self.acks or self.moves)

    def spend(self, queues: Iterable[str], amount: int) -> None:
        if self.budgets is not None:
            for queue in queues:
                self.budgets[self._indexes[queue]] -= amount

    def owed(self) -> tuple[list[int], list[tuple[int, Move]]]:
        """As many ends as one exchange can carry. They stay owed until they are passed to `confirm`."""
        return self.acks[:MAX_ACKS], self.moves[:MAX_BATCH]

    def confirm(self, acks: list[int], moves: list[tuple[int, Move]]) -> None:
        del self.acks[: len(acks)], self.moves[: len(moves)]
        self.held.difference_update(acks, [claim for claim, move in moves if move.state != "running"])
