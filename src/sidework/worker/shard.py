"""A worker's dealings with one shard. A single server is one shard."""

import math
import random
import threading
from collections.abc import Callable
from time import monotonic, sleep
from typing import Any

from ..core.errors import Unavailable
from ..core.logs import log
from ..core.run import Move
from ..storage.blocking import BlockingFetch, Waiter, WatchLost
from ..storage.client.errors import Refused, explain
from ..storage.session import MAX_BATCH, SessionLost, WorkerSession
from .heartbeat import Heartbeat
from .in_flight import InFlight
from .prefetch import PrefetchBuffer

# Seconds before this worker judges others: after an outage, and at boot, which may have just followed one.
_GRACE, _BOOT_GRACE = 10.0, 4.0
_LONGEST_PAUSE, _REJOIN_PAUSE = 1.0, 0.1

FAULTS = (SessionLost, OSError, Refused, Unavailable)


class Link:
    """It connects on a thread of its own, so a shard that is away holds up no other. Then it calls `wake`."""

    def __init__(
        self, session: WorkerSession, lookout: BlockingFetch, wake: Callable[[], None]
    ) -> None:
        self._session, self._lookout, self._wake = session, lookout, wake
        self._dialled: list[BaseException | None] = []
        self._dial_at = math.inf  # When to connect on the caller's thread, for want of another.
        self._down_since: float | None = None
        self._forgotten_at = -math.inf
        self.up = self.ever_up = False
        self.failures = 0  # Since it was last up.
        self.error: Unavailable | None = None
        self._dial(0.0)

    @property
    def grace(self) -> float:
        return _GRACE if self._down_since is not None else 0.0 if self.ever_up else _BOOT_GRACE

    def is_connected(self) -> bool:
        """Whether a session can begin. Raises what kept the connection from opening."""
        if monotonic() >= self._dial_at:
            self._dial_at = math.inf
            self._connect(0.0)
        if self.up or not self._dialled:
            return self.up
        if (error := self._dialled.pop()) is not None:
            raise error
        return True

    def established(self) -> None:
        if self._down_since is not None:
            log.warning("Redis is back after %.1f s%s", monotonic() - self._down_since, self._shard)
        self.up = self.ever_up = True
        self._down_since, self.failures, self.error = None, 0, None

    def broke(self, error: Exception) -> None:
        """Drop the connections, and try again after a pause."""
        session, now = self._session, monotonic()
        self.close()
        if not isinstance(error, FAULTS):  # The worker's own trouble, and not Redis's.
            return self._dial(_REJOIN_PAUSE)
        if isinstance(error, SessionLost):
            # A full server that evicts can forget every session as soon as it is made.
            pause, self._forgotten_at = (
                _REJOIN_PAUSE * (now - self._forgotten_at < _LONGEST_PAUSE),
                now,
            )
            return self._dial(pause)
        self.error = (
            error if isinstance(error, Unavailable) else explain(session.store.address, error)
        )
        self.failures += 1
        if self.error.is_unreachable and session.node is not None:
            session.store.topology.mark_failed(session.node, session.keys, self.error)
        if self._down_since is None:
            self._down_since = now
            if (
                self.ever_up or self.error.reason != "misconfigured"
            ):  # Or else the worker ends with it.
                log.warning("%s Trying again until it answers.%s", self.error, self._shard)
        self._dial(min(now - self._down_since + 0.02, _LONGEST_PAUSE) * random.uniform(0.3, 0.6))

    def close(self) -> None:
        self.up = False
        self._session.close()
        self._lookout.disconnect()

    @property
    def _shard(self) -> str:
        return self._session.keys.shard_tag and f" (shard {self._session.keys.shard_tag})"

    def _dial(self, pause: float) -> None:
        thread = threading.Thread(None, self._connect, "sidework-connect", [pause], daemon=True)
        try:
            thread.start()
        except (RuntimeError, MemoryError):  # Jobs have used up the threads.
            self._dial_at = monotonic() + pause

    def _connect(self, pause: float) -> None:
        try:
            sleep(pause)
            self._session.connect()
            self._dialled.append(None)
        except BaseException as error:
            self._dialled.append(error)
        self._wake()


_NEXT_STEP = 0.02  # Seconds until the next heartbeat, if the last left work undone.
_MEMORY_PAUSE = 1.0  # Seconds without claims, for running jobs to free some memory.


class ShardSession:
    """Call it within `with station:`, which turns a fault of Redis into a reconnect."""

    def __init__(
        self,
        session: WorkerSession,
        chores: Heartbeat,
        backlog: PrefetchBuffer,
        waiter: Waiter,
        on_timeout: Callable[["ShardSession"], None],
    ) -> None:
        self.session, self.chores, self._backlog, self._on_timeout = (
            session,
            chores,
            backlog,
            on_timeout,
        )
        self.ledger = backlog.ledgers[session.keys] = InFlight(session.queues)
        self.lookout = BlockingFetch(session, waiter)
        self.link = Link(session, self.lookout, waiter.interrupt)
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
        if self._sent is not None and not isinstance(error, SessionLost):
            self.ledger.shrink()
        self._sent, self._claiming_one = None, False
        self.link.broke(error)
        if self.ledger.held and self.link.failures == 1 and not isinstance(error, SessionLost):
            self._backlog.give_back()  # By the time that a slot is free, they may be another worker's.

    def attend(self, now: float, mode: str) -> None:
        """Do whatever is due."""
        if not self.link.up or mode != self.mode or self._must_join:
            if self.link.is_connected():
                self._join(mode)
        elif now >= self.chores.tick_at:
            self.lookout.check()
            self.session.check_primary()
            self.tick(leaving=False)
        elif now >= self.chores.promote_at and mode == "working":
            self.chores.promote()

    def send(self, want: int) -> None:
        acks, moves, has_room = self.ledger.owed()
        want = min(want, self.ledger.scaled(MAX_BATCH)) if has_room and self.may_claim else 0
        self._sent, self.sent_at = (acks, moves), monotonic()
        self._claiming_one = want == 1 and not (self._backlog.unfinished or moves)
        free = max(self._backlog.free, 0)
        self.session.send(acks, moves, want, free=free, budgets=self.ledger.budgets)

    def receive(self) -> None:
        """Wait for the reply to the exchange that is under way, if one is."""
        if self._sent is not None:
            batch = self.session.receive()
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
        waiting = tick.suspects if self.session.alone else any(tick.lengths)
        self.ledger.more |= bool(waiting)
        due = self.chores.promote_at <= monotonic()
        return not (waiting or due or tick.missing or tick.unfinished)

    def _join(self, mode: str) -> None:
        self.mode, self._must_join = mode, False
        self.lookout.stop_watching()
        subscribed = self.lookout.subscribe()
        blame, self._blames = self._blames, False
        if lost := set(self.session.join(self.ledger.held, self.link.grace, blame)):
            self._disown(lost)
        self.ledger.more = True
        self.chores.restart()
        if mode == "draining":
            self.flush()  # So that the jobs that are being requeued count as part of their queues.
        # A server that lets the worker join may still refuse its work.
        self.tick(leaving=False)
        self.flush()
        if (
            not self.link.ever_up
            and self.session.keys is self.session.store.keys
            and not subscribed
        ):
            log.warning(
                "This Redis user may not subscribe, so delayed jobs can start a second late, and a "
                "worker that stalls for 5 s is taken for dead. Add &sidework:* to its ACL."
            )
        self.link.established()

    def _disown(self, lost: set[int]) -> None:
        self._backlog.give_back()
        for run in self._backlog.slots.running():
            if run.claim in lost and run.move is None:
                run.stop_reason = "fenced"
                log.warning(
                    "This worker no longer holds %s, so it may run twice: the worker was taken "
                    "for dead, or Redis lost its latest writes",
                    run.label,
                )
