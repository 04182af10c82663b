"""Keeps a worker's slots fed and its finished jobs acknowledged, from all shards in turn."""

import math
from collections.abc import Callable
from time import monotonic

from ..core import logs
from ..core.settings import Settings
from ..storage.lookout import Waiter
from .backlog import Backlog
from .slots import ANY_END, IDLE_SLOT, NOTHING
from .station import Station

_ACK_EVERY = 0.003
_NOTES_EVERY = 0.4
_PATIENCE = 0.05  # A claimed job that has not started by then goes back to its queue.
_LONGEST_WAIT = 1.0  # So that the loop goes round even while every shard is away.
_HEAD_START = 0.001  # For a job that has just woken the worker: it needs the GIL more than the exchange does.


class Exchange:
    """Each `step` does what is due and then waits. A reply travels while the slots work on the batch before."""

    def __init__(self, settings: Settings, backlog: Backlog, waiter: Waiter, tell: Callable[[str], None]) -> None:
        self._settings, self._backlog, self._slots = settings, backlog, backlog.slots
        self._waiter, self._tell = waiter, tell
        self.stations: list[Station] = []
        self._calling: list[Station] = []
        self._turn = 0
        self._noted_at = self._idle_since = self._abstains_until = 0.0

    def receive(self) -> None:
        """Finish the exchanges that are under way."""
        while self._calling:
            with (station := self._calling.pop()):
                station.receive()

    def step(self, mode: str) -> None:
        self.receive()
        backlog, now = self._backlog, monotonic()
        for station in self.stations:
            with station:
                station.attend(now, mode)
        up = [station for station in self.stations if station.link.up]

        backlog.collect(now, up[0].desk.round_trip if up else 0.0)
        if now - self._noted_at >= _NOTES_EVERY:
            self._noted_at = now
            backlog.take_notes()
        since = backlog.waiting_since()
        if since is not None and (now - since >= _PATIENCE or mode == "quiet"):
            backlog.give_back()
        if (stalled := backlog.loop_stalled_since(now)) is not None and now - stalled >= _PATIENCE:
            backlog.withdraw_from_loop()
            self._abstains_until = now + _PATIENCE  # Its slots are free, so it would take the same jobs again.

        claims = mode != "quiet" and (now >= self._abstains_until or not backlog.unfinished)
        self._send(up, backlog.pace.want(backlog.unfinished, now) if claims else 0, now)
        self._slots.wake()
        logs.flush()
        self._wait(0.0 if self._calling else min(self._rest(up, mode, since) - monotonic(), _LONGEST_WAIT))

    def _send(self, up: list[Station], want: int, now: float) -> None:
        backlog = self._backlog
        if self._settings.alone:  # A death that no supervisor sees condemns every job that is held here.
            want = min(want, int(not backlog.unfinished))
        chosen = None
        if want and (want >= backlog.pace.ahead // 4 or not self._slots.ready):
            for _ in up:
                self._turn += 1
                if (station := up[self._turn % len(up)]).ledger.more and station.may_claim:
                    chosen = station
                    break
        for station in up:
            due = now - station.sent_at >= _ACK_EVERY or not backlog.unfinished
            # One that finds its node silent takes its neighbours down with it.
            if station.link.up and (station is chosen or (due and station.ledger.owes)):
                with station:
                    # With no shard known to have jobs, the first acknowledgement asks for some anyway.
                    station.send(want if station is (chosen := chosen or station) else 0)
                    self._calling.append(station)

    def _rest(self, up: list[Station], mode: str, waiting_since: float | None) -> float:
        """Arrange to be woken by whatever matters now. Gives the time until which to sleep otherwise."""
        backlog, slots, now = self._backlog, self._slots, monotonic()
        until = self._noted_at + _NOTES_EVERY if backlog.unfinished else math.inf
        for since in (waiting_since, backlog.loop_stalled_since(now)):
            if since is not None:
                until = min(until, since + _PATIENCE)
        if now < self._abstains_until + _ACK_EVERY:
            until = min(until, max(self._abstains_until, now + _ACK_EVERY))
        any_more = any(station.ledger.more for station in up)
        awaited = ANY_END
        for station in up:
            until = min(until, station.chores.tick_at, station.chores.promote_at if mode == "working" else math.inf)
            # While other shards have jobs, an empty one is watched too, so that it gets its turn again.
            if mode == "working" and station.link.up and not station.ledger.more and (backlog.free > 0 or any_more):
                with station:
                    until = min(until, station.lookout.watch() or math.inf)
            if now - station.sent_at < _ACK_EVERY or station.ledger.owes:
                until, awaited = min(until, station.sent_at + _ACK_EVERY), IDLE_SLOT
        if not (backlog.unfinished or any_more or mode == "quiet"):
            until = min(until, self._leave_if_idle(mode, now))
        slots.awaited = awaited
        missed = slots.finished and (awaited == ANY_END or not slots.ready)
        return now if missed else until

    def _leave_if_idle(self, mode: str, now: float) -> float:
        """Gives when to ask again."""
        limit = self._settings.idle_exit if mode == "working" else 0.0
        if limit is None or not all(station.link.up and not station.ledger.held for station in self.stations):
            return math.inf
        if self._idle_since < self._backlog.last_arrival:
            self._idle_since = now
        if now < self._idle_since + limit:
            return self._idle_since + limit
        for station in self.stations if mode == "working" else ():
            idle = False
            with station:
                idle = station.tick(leaving=not self._settings.alone) and station.shards <= len(self.stations)
            if not idle:
                return now if station.ledger.more else now + 0.1
        self._tell("idle")
        return math.inf

    def _wait(self, timeout: float) -> None:
        backlog, slots, woken = self._backlog, self._slots, False
        for lookout, source in self._waiter.wait(timeout):
            with (station := self.stations[lookout.index]):
                if station.read(source):
                    # A wait that began while a slot was free may end when none is.
                    if backlog.free + len(slots.finished) + backlog.pace.ahead < 0:
                        backlog.give_back()
                    slots.wake()
                    woken = timeout > 0 and not station.ledger.more
        if woken:
            slots.awaited = ANY_END
            if not slots.finished:
                self._waiter.wait(_HEAD_START)
        slots.awaited = NOTHING
