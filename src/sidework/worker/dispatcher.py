"""The thread that talks to Redis for a worker: it runs the exchange from boot until the worker has signed off."""

import math
import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic, sleep

from ..app import App
from ..core.board import CONNECTED, Board
from ..core.errors import Misconfigured, Unavailable
from ..core.logs import log
from ..core.run import Host
from ..core.settings import Settings
from ..storage.desk import Desk
from ..storage.lookout import Waiter
from .backlog import Backlog
from .chores import Chores
from .exchange import Exchange
from .metrics import Metrics
from .report import Report
from .slots import Slots
from .station import Station

_LAST_CALL = 0.5  # Seconds to sign off in, when the jobs have used up all the time.
# The worker ends after so many errors of its own, if each comes within so many seconds of the last.
_MOST_ERRORS, _ERROR_MEMORY = 10, 5.0
_ERROR_PAUSE = 0.1


class Dispatcher:
    """It gives up at boot if Redis is still away after `patience` seconds. `tell` passes events to the worker."""

    def __init__(
        self,
        app: App,
        settings: Settings,
        host: Host,
        slots: Slots,
        board: Board,
        report: Report,
        tell: Callable[[str], None],
        patience: float,
    ) -> None:
        self._app, self._settings, self._host, self._board = app, settings, host, board
        self._report, self._tell = report, tell
        self._waiter, self._backlog = Waiter(), Backlog(slots, Metrics())
        self._exchange = Exchange(settings, self._backlog, self._waiter, tell)
        self._stations = self._exchange.stations
        slots.notify = self._waiter.interrupt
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
        self._end_by, self._leave, self._ending = max(deadline, monotonic() + _LAST_CALL), leave, True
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
        store.topology.learn(max([station.shards for station in self._stations], default=0))
        for keys in store.topology.known_shards[len(self._stations) :]:
            desk = Desk(store, keys, self._host, self._settings)
            report = self._report if keys is store.keys else None
            chores = Chores(self._app, desk, self._backlog, self._board, report, self._tell)
            self._stations.append(Station(desk, chores, self._backlog, self._waiter, self._drop_neighbours))

    def _drop_neighbours(self, station: Station) -> None:
        """A node has gone silent. Its other shards need not each take a timeout to find that out."""
        for other in self._stations:
            if other.link.up and other.desk.node == station.desk.node:
                other.drop(TimeoutError())

    def _take_stock(self) -> None:
        links, status = [station.link for station in self._stations], self._board.status
        status[CONNECTED] = any(link.up for link in links)
        self._board.note_exchange_round(monotonic())
        if self._ready:
            return
        for error in filter(None, (link.error for link in links)):
            if isinstance(error, Misconfigured) or (monotonic() >= self._give_up_at and not status[CONNECTED]):
                raise error
        if status[CONNECTED] and all(link.up or link.failures for link in links):
            self._ready = True
            self._tell("ready")

    def _sign_off(self) -> None:
        backlog, left = self._backlog, [station for station in self._stations if station.link.ever_up]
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
                            backlog.metrics.flush(station.desk)
                        if self._leave:
                            station.desk.leave()
                        link.close()
                        left.remove(station)
                if station in left and link.failures > 1 and not (ledger.owes or (self._leave and ledger.held)):
                    left.remove(station)
            if left:
                self._waiter.wait(0.1)
