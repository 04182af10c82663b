"""Memory that a worker shares with its supervisor.

The supervisor can read it even while a job holds the worker's GIL.
"""

import mmap

STUCK_AFTER = 2.0  # Seconds that a job has to end after its timeout was raised in it.
STALLED_AFTER = 10.0  # Seconds without progress. Every call to Redis fails sooner than this.

_VALUE_SIZE = 8  # Bytes in each integer and float.


class _Field:
    """An attribute of `WorkerStatus`, stored at a fixed index of the shared memory."""

    def __init__(self, index: int) -> None:
        self._index = index

    def __get__(self, status: "WorkerStatus", owner: type) -> float:
        return status.values[self._index]

    def __set__(self, status: "WorkerStatus", value: float) -> None:
        status.values[self._index] = value


class WorkerStatus:
    """A worker's health. Times are readings of `time.monotonic()`, and flags are 0 or 1."""

    __slots__ = ("values",)

    watch_round_at = _Field(0)  # When the launcher's watch loop last finished a round.
    fetch_round_at = _Field(1)  # When the fetch loop last finished a round.
    lease_renewed_at = _Field(2)  # When the worker last renewed its lease, or 0 if it never has.
    connected = _Field(3)  # Set while Redis answers.
    rss = _Field(4)  # Resident memory, in bytes.
    stalled = _Field(5)  # Set while jobs cannot start or end, though the worker's threads run.
    watch_lead = _Field(6)  # Rounds of the watch loop since the fetch loop's last round.
    fetch_lead = _Field(7)  # Rounds of the fetch loop since the watch loop's last round.
    FIELD_COUNT = 8

    def __init__(self, values: "memoryview[float]") -> None:
        self.values = values


class SharedState:
    """A worker's status, and the claim, thread id and timeout deadline of each of its slots.

    A claim or a deadline of 0 means that there is none. Without `fd`, the memory is anonymous.
    """

    def __init__(self, slots: int, fd: int = -1) -> None:
        memory = memoryview(mmap.mmap(fd, self.size(slots)))
        integers = memory.cast("q")
        floats = memory.cast("d")
        self.claims = integers[:slots]
        self.threads = integers[slots : 2 * slots]
        self.deadlines = floats[2 * slots : 3 * slots]
        self.status = WorkerStatus(floats[3 * slots :])

    @staticmethod
    def size(slots: int) -> int:
        """Return the bytes needed for a worker with this many slots."""
        return _VALUE_SIZE * (3 * slots + WorkerStatus.FIELD_COUNT)

    def note_watch_round(self, now: float) -> None:
        """Record that the watch loop has finished a round."""
        status = self.status
        status.watch_round_at = now
        status.fetch_lead = 0
        status.watch_lead += 1

    def note_fetch_round(self, now: float) -> None:
        """Record that the fetch loop has finished a round."""
        status = self.status
        status.fetch_round_at = now
        status.watch_lead = 0
        status.fetch_lead += 1

    def running(self) -> dict[int, int]:
        """Return the claim of each busy slot, by slot number."""
        return {slot: claim for slot, claim in enumerate(self.claims.tolist()) if claim}
