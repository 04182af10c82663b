"""Memory that a worker shares with its supervisor, which can read it even while a job holds the GIL."""

import mmap

STUCK_AFTER = 2.0  # Seconds that a job gets to end once its timeout has been raised in it.
STALLED_AFTER = 10.0  # Seconds without progress. No call to Redis takes as long to fail.

# What `status` holds. The first three are readings of time.monotonic().
WATCHED = 0  # The interpreter last ran the worker's own code.
EXCHANGED = 1  # The exchange last went round its loop.
RENEWED = 2  # The worker last renewed its lease.
CONNECTED = 3  # 1 while Redis answers.
RSS = 4  # Bytes.
STALLED = 5  # 1 while jobs cannot start or end, though the worker's own threads run.
WATCH_LEAD = 6  # Rounds of the watch loop since the exchange last went round.
EXCHANGE_LEAD = 7  # Rounds of the exchange since the watch loop last went round.
_STATUS = 8


class SharedState:
    """A few readings, and for each slot its claim (or 0), its thread and its deadline (or 0)."""

    def __init__(self, slots: int, fd: int = -1) -> None:
        memory = memoryview(mmap.mmap(fd, self.size(slots)))
        whole, real = memory.cast("q"), memory.cast("d")
        self.claims, self.threads = whole[:slots], whole[slots : 2 * slots]
        self.deadlines, self.status = real[2 * slots : 3 * slots], real[3 * slots :]

    @staticmethod
    def size(slots: int) -> int:
        return 8 * (3 * slots + _STATUS)

    def note_watch_round(self, now: float) -> None:
        self.status[WATCHED], self.status[EXCHANGE_LEAD] = now, 0
        self.status[WATCH_LEAD] += 1

    def note_exchange_round(self, now: float) -> None:
        self.status[EXCHANGED], self.status[WATCH_LEAD] = now, 0
        self.status[EXCHANGE_LEAD] += 1

    def running(self) -> dict[int, int]:
        """The claim of each busy slot."""
        return {slot: claim for slot, claim in enumerate(self.claims.tolist()) if claim}
