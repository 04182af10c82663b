"""A worker's dealings with one shard. A single server is one shard."""

from collections.abc import Callable
from time import monotonic
from typing import Any

from ..core.logs import log
from ..core.run import Move
from ..storage.desk import MAX_BATCH, Desk, Rejoin
from ..storage.lookout import Lookout, Waiter, WatchLost
from .backlog import Backlog
from .chores import Chores
from .ledger import Ledger
from .link import FAULTS, Link

_NEXT_STEP = 0.02  # Seconds until the next heartbeat, if the last left work undone.
_MEMORY_PAUSE = 1.0  # Seconds without claims, for running jobs to free some memory.


class Station:
    """Call it within `with station:`, which turns a fault of Redis into a reconnect."""

    def __init__(
        self, desk: Desk, chores: Chores, backlog: Backlog, waiter: Waiter, on_timeout: Callable[["Station"], None]
    ) -> None:
        self.desk, self.chores, self._backlog, self._on_timeout = desk, chores, backlog, on_timeout
        self.ledger = backlog.ledgers[desk.keys] = Ledger(desk.queues)
        self.lookout = Lookout(desk, waiter)
        self.link = Link(desk, self.lookout, waiter.interrupt)
        self.mode = "working"  # Or "draining", or "quiet". It changes between sessions.
        self.shards = 0  # How many there are, if this one knows.
        self.sent_at = 0.0
        self._sent: tuple[list[int], list[tuple[int, Move]]] | None = None
        self._must_join = False
        self._claims_at = 0.0  # Until then it claims nothing.
        self._claiming_one = False  # The call under way claims a job, and the worker has no other.
        self._blames = False  # That job did not fit in memory.

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, MemoryError):
            self._out_of_memory(error)
            return True
        if not isinstance(error, FAULTS):
            if isinstance(error, Exception):
                self.drop(error)  # A reply may be half read.
            return False
        was_up = self.link.up
        self.drop(error)
        if was_up and isinstance(error, TimeoutError):
            self._on_timeout(self)
        return True

    def _out_of_memory(self, error: MemoryError) -> None:
        """Claim less, and later. A job that does not fit by itself counts as a crash."""
        self._blames |= self._claiming_one
        if self._backlog.unfinished:
            self._claims_at = monotonic() + _MEMORY_PAUSE
        self.drop(error)
        self.ledger.share = 1 / MAX_BATCH
        log.warning("This worker ran out of memory in a call to Redis, so it tries fewer jobs")

    @property
    def may_claim(self) -> bool:
        return not self._backlog.unfinished or monotonic() >= self._claims_at

    def drop(self, error: Exception) -> None:
        if self._sent is not None and not isinstance(error, Rejoin):
            self.ledger.shrink()
        self._sent, self._claiming_one = None, False
        self.link.broke(error)
        if self.ledger.held and self.link.failures == 1 and not isinstance(error, Rejoin):
            self._backlog.give_back()  # By the time that a slot is free, they may be another worker's.

    def attend(self, now: float, mode: str) -> None:
        """Do whatever is due."""
        if not self.link.up or mode != self.mode or self._must_join:
            if self.link.is_connected():
                self._join(mode)
        elif now >= self.chores.tick_at:
            self.lookout.check()
            self.desk.check_primary()
            self.tick(leaving=False)
        elif now >= self.chores.promote_at and mode == "working":
            self.chores.promote()

    def send(self, want: int) -> None:
        acks, moves, has_room = self.ledger.owed()
        want = min(want, self.ledger.scaled(MAX_BATCH)) if has_room and self.may_claim else 0
        self._sent, self.sent_at = (acks, moves), monotonic()
        self._claiming_one = want == 1 and not (self._backlog.unfinished or moves)
        free = max(self._backlog.free, 0)
        self.desk.send(acks, moves, want, free=free, budgets=self.ledger.budgets)

    def receive(self) -> None:
        """Wait for the reply to the exchange that is under way, if one is."""
        if self._sent is not None:
            batch = self.desk.receive()
            self.ledger.confirm(*self._sent)
            self._sent, self._claiming_one = None, False
            if batch is not None:
                self.ledger.more = batch.more
                self._backlog.accept(self.ledger, batch)

    def flush(self) -> None:
        """Store every end that is owed."""
        while self.ledger.owes:
            self.send(0)
            self.receive()

    def read(self, source: Any) -> bool:
        """Take what has come to a waiting connection. Gives whether that is a job."""
        try:
            batch = self.lookout.read(source)
        except WatchLost:
            self._must_join = True
            return False
        if batch is None:
            while self.lookout.news:
                self.chores.hear(self.lookout.news.pop())
            return False
        self.ledger.more |= batch.more
        self._backlog.accept(self.ledger, batch)
        return bool(batch.claims)

    def tick(self, leaving: bool) -> bool:
        """Gives whether nothing is left here that could run now."""
        tick = self.chores.tick(quiet=self.mode != "working", leaving=leaving)
        self.shards = tick.shards
        if tick.unfinished:
            self.chores.tick_at = monotonic() + _NEXT_STEP
        if self.mode == "draining" and self.ledger.budgets is None:
            self.ledger.budgets = tick.lengths
        if tick.cancelled:
            self._backlog.give_back()  # Those that have not started end on their way back.
            self._backlog.slots.cancel(tick.cancelled)
        waiting = tick.suspects if self.desk.alone else any(tick.lengths)
        self.ledger.more |= bool(waiting)
        due = self.chores.promote_at <= monotonic()
        return not (waiting or due or tick.missing or tick.unfinished)

    def _join(self, mode: str) -> None:
        self.mode, self._must_join = mode, False
        self.lookout.stop_watching()
        subscribed = self.lookout.subscribe()
        blame, self._blames = self._blames, False
        if lost := set(self.desk.join(self.ledger.held, self.link.grace, blame)):
            self._disown(lost)
        self.ledger.more = True
        self.chores.restart()
        if mode == "draining":
            self.flush()  # So that the jobs that are being requeued count as part of their queues.
        # A server that lets the worker join may still refuse its work.
        self.tick(leaving=False)
        self.flush()
        if not self.link.ever_up and self.desk.keys is self.desk.store.keys and not subscribed:
            log.warning(
                "This Redis user may not subscribe, so delayed jobs can start a second late, and a "
                "worker that stalls for 5 s is taken for dead. Add &sidework:* to its ACL."
            )
        self.link.established()

    def _disown(self, lost: set[int]) -> None:
        self._backlog.give_back()
        for run in self._backlog.slots.running():
            if run.claim in lost and run.move is None:
                run.halt = "fenced"
                log.warning(
                    "This worker no longer holds %s, so it may run twice: the worker was taken "
                    "for dead, or Redis lost its latest writes",
                    run.label,
                )
