"""The loop that keeps a worker's slots fed and its finished jobs acknowledged, on a thread of its own."""

import math
from collections.abc import Callable
from time import monotonic

from ..core import logs
from ..core.board import EXCHANGED, Board
from ..core.run import Move
from ..core.settings import Settings
from ..storage.desk import Batch, Desk
from ..storage.lookout import Lookout
from .chores import Chores
from .ledger import Ledger
from .pace import Pace
from .slots import ANY_END, IDLE_SLOT, NOTHING, Slots

_ACK_EVERY = 0.003
_NOTES_EVERY = 0.4
_PATIENCE = 0.05  # A claimed job that has not started by then goes back to its queue.


class Exchange:
    """Each `step` does what is due and then waits. `Link` calls it, and mends the connection when it raises."""

    def __init__(
        self,
        settings: Settings,
        desk: Desk,
        lookout: Lookout,
        slots: Slots,
        chores: Chores,
        board: Board,
        tell: Callable[[str], None],
    ) -> None:
        self._settings, self._desk, self._lookout, self._slots = settings, desk, lookout, slots
        self._chores, self._status, self._tell = chores, board.status, tell
        self.ledger = Ledger(slots, chores.metrics)
        self._pace = Pace(settings.concurrency)
        self._sent: tuple[list[int], list[tuple[int, Move]]] | None = None
        self._sent_at = self._noted_at = 0.0
        self._more = True  # The queues are thought to hold jobs.
        self._idle_since: float | None = None
        self._budgets: list[int] | None = None  # While draining: how many more to claim from each queue.
        self.mode = "working"  # Or "draining", or "quiet". Link changes it, between sessions.

    def restart(self) -> None:
        """Give up on the calls that are under way, before a new session."""
        self._sent, self._more = None, True
        self._chores.restart()

    def resume(self) -> None:
        """Prove a new session with a heartbeat, and by storing what is owed."""
        self.restart()
        self._tick(leaving=False)
        self.flush()

    def finish_call(self) -> None:
        """Wait for the reply to the exchange that is under way, if one is."""
        if self._sent is not None:
            batch = self._desk.receive()
            self.ledger.confirm(*self._sent)
            self._sent = None
            if batch is not None:
                self._more = batch.more
                self._accept(batch)

    def flush(self) -> None:
        """Store every end that is owed."""
        self.finish_call()
        self.give_back()
        self.ledger.collect()
        self.ledger.take_notes()
        while self.ledger.owes:
            self._send(0)
            self.finish_call()
        self._chores.metrics.flush()

    def give_back(self) -> None:
        if claims := self.ledger.give_back():
            self._pace.reset()
            self._more = True
            self._spend([queue for _, _, queue in claims], -1)

    def step(self) -> None:
        self.finish_call()
        ledger, chores = self.ledger, self._chores
        now = self._status[EXCHANGED] = monotonic()
        if now >= chores.tick_at:
            self._lookout.check()
            self._tick(leaving=False)
        elif now >= chores.promote_at and self.mode == "working":
            chores.promote()

        if runs := ledger.collect():
            self._pace.record(runs, now, self._desk.round_trip)
        if now - self._noted_at >= _NOTES_EVERY:
            self._noted_at = now
            ledger.take_notes()
        since = ledger.waiting_since()
        if since is not None and (now - since >= _PATIENCE or self.mode == "quiet"):
            self.give_back()

        want = 0 if self.mode == "quiet" else self._pace.want(ledger.unfinished, now)
        if self._settings.alone:  # A death that no supervisor sees condemns every job that is held here.
            want = min(want, int(not ledger.unfinished))
        hungry = self._more and want and (want >= self._pace.ahead // 4 or not self._slots.ready)
        if hungry or (ledger.owes and (now - self._sent_at >= _ACK_EVERY or not ledger.unfinished)):
            self._send(want)
        self._slots.wake()
        logs.flush()
        self._wait(0.0 if self._sent else self._rest(since) - monotonic())

    def _send(self, want: int) -> None:
        self._sent, self._sent_at = self.ledger.owed(), monotonic()
        free = self._settings.concurrency - self.ledger.unfinished
        self._desk.send(*self._sent, want, free=max(free, 0), budgets=self._budgets)

    def _accept(self, batch: Batch) -> None:
        self._pace.hear(batch, monotonic())
        if batch.claims:
            self._idle_since = None
            self.ledger.accept(batch.claims, monotonic())
            if self._budgets is not None:
                self._spend([queue for _, _, queue in batch.claims], 1)

    def _spend(self, queues: list[str], amount: int) -> None:
        for queue in queues if self._budgets is not None else ():
            self._budgets[self._desk.queues.index(queue)] -= amount  # type: ignore[index]

    def _tick(self, leaving: bool) -> bool:
        """Gives whether nothing is left that could run now."""
        tick = self._chores.tick(quiet=self.mode != "working", leaving=leaving)
        if self.mode == "draining" and self._budgets is None:
            self._budgets = tick.lengths
        if tick.cancelled:
            self.give_back()  # Those that have not started end on their way back.
            self._slots.cancel(tick.cancelled)
        waiting = tick.suspects if self._settings.alone else any(tick.lengths)
        self._more |= bool(waiting)
        return not (waiting or tick.missing or self._chores.promote_at <= monotonic())

    def _rest(self, waiting_since: float | None) -> float:
        """Arrange to be woken by whatever matters now. Gives the time until which to sleep otherwise."""
        ledger, slots, now = self.ledger, self._slots, monotonic()
        until = min(self._chores.tick_at, self._noted_at + _NOTES_EVERY if ledger.unfinished else math.inf)
        if waiting_since is not None:
            until = min(until, waiting_since + _PATIENCE)
        watching = self.mode == "working" and not self._more and ledger.unfinished < self._settings.concurrency
        if watching:
            until = min(until, self._lookout.watch() or math.inf)
        if self.mode == "working":
            until = min(until, self._chores.promote_at)
        if not (ledger.held or ledger.unfinished or self._more or self.mode == "quiet"):
            until = min(until, self._leave_if_idle(now))

        if now - self._sent_at < _ACK_EVERY or ledger.owes:
            until = min(until, self._sent_at + _ACK_EVERY)
            slots.awaited = IDLE_SLOT
        else:
            slots.awaited = ANY_END
        missed = slots.finished and (slots.awaited == ANY_END or not slots.ready)
        return now if missed else until

    def _leave_if_idle(self, now: float) -> float:
        """Gives when to ask again."""
        limit = self._settings.idle_exit
        self._idle_since = self._idle_since or now
        if self.mode == "working":
            if limit is None or now < self._idle_since + limit:
                return self._idle_since + (math.inf if limit is None else limit)
            if not self._tick(leaving=not self._settings.alone):
                return now if self._more else now + 0.1
        self._tell("idle")
        return math.inf

    def _wait(self, timeout: float) -> None:
        lookout = self._lookout
        for batch in lookout.wait(timeout):
            self._more |= batch.more
            self._accept(batch)
            # A wait that began while a slot was free may end when none is.
            if self.ledger.unfinished - len(self._slots.finished) > self._settings.concurrency + self._pace.ahead:
                self.give_back()
            self._slots.wake()
        self._slots.awaited = NOTHING
        while lookout.news:
            self._chores.hear(lookout.news.pop())
