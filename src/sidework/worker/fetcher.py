"""The thread that talks to Redis for a worker: it runs the exchange from boot until the worker has signed off."""

import math
import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic, sleep

from ..app import App
from ..core import logs
from ..core.errors import Unavailable
from ..core.logs import log
from ..core.run import WorkerInfo
from ..core.settings import Settings
from ..ipc.shared_state import SharedState
from ..storage.blocking import Waiter
from ..storage.session import WorkerSession
from .heartbeat import Heartbeat
from .metrics import Metrics
from .pool import SlotPool, WakeOn
from .prefetch import PrefetchBuffer
from .process_info import ProcessInfo
from .shard import ShardSession

_ACK_EVERY = 0.003
_NOTES_EVERY = 0.4
_PATIENCE = 0.05  # A claimed job that has not started by then goes back to its queue.
_LONGEST_WAIT = 1.0  # So that the loop goes round even while every shard is away.
_HEAD_START = (
    0.001  # For a job that has just woken the worker: it needs the GIL more than the exchange does.
)


class Exchange:
    """Each `step` does what is due and then waits. A reply travels while the slots work on the batch before."""

    def __init__(
        self,
        settings: Settings,
        backlog: PrefetchBuffer,
        waiter: Waiter,
        tell: Callable[[str], None],
    ) -> None:
        self._settings, self._backlog, self._slots = settings, backlog, backlog.slots
        self._waiter, self._tell = waiter, tell
        self.stations: list[ShardSession] = []
        self._calling: list[ShardSession] = []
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

        backlog.collect(now, up[0].session.round_trip if up else 0.0)
        if now - self._noted_at >= _NOTES_EVERY:
            self._noted_at = now
            backlog.take_notes()
        since = backlog.waiting_since()
        if since is not None and (now - since >= _PATIENCE or mode == "quiet"):
            backlog.give_back()
        if (stalled := backlog.loop_stalled_since(now)) is not None and now - stalled >= _PATIENCE:
            backlog.withdraw_from_loop()
            self._abstains_until = (
                now + _PATIENCE
            )  # Its slots are free, so it would take the same jobs again.

        claims = mode != "quiet" and (now >= self._abstains_until or not backlog.unfinished)
        self._send(up, backlog.pace.want(backlog.unfinished, now) if claims else 0, now)
        self._slots.wake()
        logs.flush()
        self._wait(
            0.0 if self._calling else min(self._rest(up, mode, since) - monotonic(), _LONGEST_WAIT)
        )

    def _send(self, up: list[ShardSession], want: int, now: float) -> None:
        backlog = self._backlog
        if (
            self._settings.alone
        ):  # A death that no supervisor sees condemns every job that is held here.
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

    def _rest(self, up: list[ShardSession], mode: str, waiting_since: float | None) -> float:
        """Arrange to be woken by whatever matters now. Gives the time until which to sleep otherwise."""
        backlog, slots, now = self._backlog, self._slots, monotonic()
        until = self._noted_at + _NOTES_EVERY if backlog.unfinished else math.inf
        for since in (waiting_since, backlog.loop_stalled_since(now)):
            if since is not None:
                until = min(until, since + _PATIENCE)
        if now < self._abstains_until + _ACK_EVERY:
            until = min(until, max(self._abstains_until, now + _ACK_EVERY))
        any_more = any(station.ledger.more for station in up)
        awaited = WakeOn.ANY_END
        for station in up:
            until = min(
                until,
                station.chores.tick_at,
                station.chores.promote_at if mode == "working" else math.inf,
            )
            # While other shards have jobs, an empty one is watched too, so that it gets its turn again.
            if (
                mode == "working"
                and station.link.up
                and not station.ledger.more
                and (backlog.free > 0 or any_more)
            ):
                with station:
                    until = min(until, station.lookout.watch() or math.inf)
            if now - station.sent_at < _ACK_EVERY or station.ledger.owes:
                until, awaited = min(until, station.sent_at + _ACK_EVERY), WakeOn.IDLE_SLOT
        if not (backlog.unfinished or any_more or mode == "quiet"):
            until = min(until, self._leave_if_idle(mode, now))
        slots.notify_on(awaited)
        missed = slots.finished and (awaited == WakeOn.ANY_END or not slots.ready)
        return now if missed else until

    def _leave_if_idle(self, mode: str, now: float) -> float:
        """Gives when to ask again."""
        limit = self._settings.idle_exit if mode == "working" else 0.0
        if limit is None or not all(
            station.link.up and not station.ledger.held for station in self.stations
        ):
            return math.inf
        if self._idle_since < self._backlog.last_arrival:
            self._idle_since = now
        if now < self._idle_since + limit:
            return self._idle_since + limit
        for station in self.stations if mode == "working" else ():
            idle = False
            with station:
                idle = station.tick(leaving=not self._settings.alone) and station.shards <= len(
                    self.stations
                )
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
            slots.notify_on(WakeOn.ANY_END)
            if not slots.finished:
                self._waiter.wait(_HEAD_START)
        slots.notify_on(WakeOn.NOTHING)


_LAST_CALL = 0.5  # Seconds to sign off in, when the jobs have used up all the time.
# The worker ends after so many errors of its own, if each comes within so many seconds of the last.
_MOST_ERRORS, _ERROR_MEMORY = 10, 5.0
_ERROR_PAUSE = 0.1


class Fetcher:
    """It gives up at boot if Redis is still away after `patience` seconds. `tell` passes events to the worker."""

    def __init__(
        self,
        app: App,
        settings: Settings,
        host: WorkerInfo,
        slots: SlotPool,
        shared: SharedState,
        report: ProcessInfo,
        tell: Callable[[str], None],
        patience: float,
    ) -> None:
        self._app, self._settings, self._host, self._shared = app, settings, host, shared
        self._report, self._tell = report, tell
        self._waiter, self._backlog = Waiter(), PrefetchBuffer(slots, Metrics())
        self._exchange = Exchange(settings, self._backlog, self._waiter, tell)
        self._stations = self._exchange.stations
        slots.set_notifier(self._waiter.interrupt)
        self._mode, self._give_up_at, self._end_by = "working", monotonic() + patience, math.inf
        self._errors, self._last_error = 0, -math.inf
        self._ready = self._ending = self._leave = False
        self._thread = threading.Thread(target=self._run, name="sidework-exchange", daemon=True)
        self.failure: BaseException | None = None

    def start(self) -> None:
        self._thread.start()

    def set_mode(self, mode: str) -> None:
        """One of "working", "draining" and "quiet"."""
        self._mode = mode
        self._waiter.interrupt()

    def end(self, deadline: float, leave: bool) -> None:
        """Store what is owed, trying until `deadline`. If `leave`, also put back what is held and sign off."""
        self._end_by, self._leave, self._ending = (
            max(deadline, monotonic() + _LAST_CALL),
            leave,
            True,
        )
        self._waiter.interrupt()
        if self._thread.is_alive():
            self._thread.join(None if deadline == math.inf else self._end_by - monotonic())
        else:
            self._waiter.close()

    def _run(self) -> None:
        try:
            with suppress(Unavailable):  # Once for all the links, which report it if it fails.
                self._host.store.run(self._host.store.topology.locate(self._host.store.keys))
            while not self._ending:
                self._open_stations()
                self._step()
                self._take_stock()
            self._sign_off()
        except BaseException as error:
            self.failure = error
            self._tell("failed")
        finally:
            for station in self._stations:
                station.link.close()
            self._waiter.close()

    def _step(self) -> None:
        """Go round once. After an error of the worker's own, carry on with what is owed."""
        try:
            self._exchange.step(self._mode)
        except Exception as error:
            now = monotonic()
            self._errors = 1 if now - self._last_error > _ERROR_MEMORY else self._errors + 1
            self._last_error = now
            lasting = self._errors > _MOST_ERRORS and not isinstance(error, MemoryError)
            if lasting or not self._ready:
                raise
            if self._errors == 1:
                log.exception("This worker's exchange with Redis failed, and starts again")
            sleep(_ERROR_PAUSE)

    def _open_stations(self) -> None:
        store = self._host.store
        store.topology.set_shard_count(
            max([station.shards for station in self._stations], default=0)
        )
        for keys in store.topology.known_shards[len(self._stations) :]:
            session = WorkerSession(store, keys, self._host, self._settings)
            report = self._report if keys is store.keys else None
            chores = Heartbeat(self._app, session, self._backlog, self._shared, report, self._tell)
            self._stations.append(
                ShardSession(session, chores, self._backlog, self._waiter, self._drop_neighbours)
            )

    def _drop_neighbours(self, station: ShardSession) -> None:
        """A node has gone silent. Its other shards need not each take a timeout to find that out."""
        for other in self._stations:
            if other.link.up and other.session.node == station.session.node:
                other.drop(TimeoutError())

    def _take_stock(self) -> None:
        links, status = [station.link for station in self._stations], self._shared.status
        status.connected = any(link.up for link in links)
        self._shared.note_exchange_round(monotonic())
        if self._ready:
            return
        for error in filter(None, (link.error for link in links)):
            if error.reason == "misconfigured" or (
                monotonic() >= self._give_up_at and not status.connected
            ):
                raise error
        if status.connected and all(link.up or link.failures for link in links):
            self._ready = True
            self._tell("ready")

    def _sign_off(self) -> None:
        backlog, left = (
            self._backlog,
            [station for station in self._stations if station.link.ever_up],
        )
        self._exchange.receive()
        while left and monotonic() < self._end_by:
            backlog.give_back()
            backlog.collect(monotonic(), 0.0)
            backlog.take_notes()
            for station in left[:]:
                link, ledger = station.link, station.ledger
                with station:
                    station.attend(0.0, "quiet")
                    if link.up:
                        station.flush()
                        if station is self._stations[0]:
                            backlog.metrics.flush(station.session)
                        if self._leave:
                            station.session.leave()
                        link.close()
                        left.remove(station)
                if (
                    station in left
                    and link.failures > 1
                    and not (ledger.owes or (self._leave and ledger.held))
                ):
                    left.remove(station)
            if left:
                self._waiter.wait(0.1)
