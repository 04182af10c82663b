"""Keeps a worker's exchange going through lost connections, restarts and flushed scripts."""

import math
import random
import threading
from collections.abc import Callable
from time import monotonic, sleep

from ..core import logs
from ..core.board import CONNECTED, EXCHANGED, Board
from ..core.errors import Misconfigured, Unavailable
from ..core.logs import log
from ..storage.desk import Desk, Rejoin
from ..storage.faults import explain
from ..storage.lookout import Lookout
from ..storage.plans import Refused
from .exchange import Exchange
from .slots import Slots

# Seconds before this worker judges others: after an outage, and at boot, which may have just followed one.
_GRACE, _BOOT_GRACE = 10.0, 4.0
_LONGEST_PAUSE, _REJOIN_PAUSE = 1.0, 0.1
_LAST_CALL = 0.5  # Seconds to sign off in, when the jobs have used up all the time.


class Link:
    """The thread of the exchange. It gives up at boot if Redis is still away after `patience` seconds."""

    def __init__(
        self,
        exchange: Exchange,
        desk: Desk,
        lookout: Lookout,
        slots: Slots,
        board: Board,
        tell: Callable[[str], None],
        patience: float,
    ) -> None:
        self._exchange, self._desk, self._lookout, self._slots = exchange, desk, lookout, slots
        self._status, self._tell = board.status, tell
        self._give_up_at = monotonic() + patience
        self._mode = "working"
        self._joined = self._ever_joined = self._leave = False
        self._down_since: float | None = None
        self._end_by, self._forgotten_at = math.inf, -math.inf
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._run, name="sidework-exchange", daemon=True)
        self.failure: BaseException | None = None

    def start(self) -> None:
        self._thread.start()

    def set_mode(self, mode: str) -> None:
        self._mode = mode
        self._lookout.interrupt()

    def end(self, deadline: float, leave: bool) -> None:
        """Store what is owed, trying until `deadline`. If `leave`, also put back what is held and sign off."""
        self._end_by, self._leave = deadline, leave
        self._ending.set()
        self._lookout.interrupt()
        if self._thread.is_alive():
            self._thread.join(max(deadline - monotonic(), _LAST_CALL))

    def _run(self) -> None:
        try:
            while True:
                try:
                    if self._work():
                        return
                except Rejoin:
                    self._disconnect()
                    # A full server that evicts can forget every session as soon as it is made.
                    sleep(_REJOIN_PAUSE * (monotonic() - self._forgotten_at < _LONGEST_PAUSE))
                    self._forgotten_at = monotonic()
                    if self._forgotten_at >= self._end_by + _LAST_CALL:
                        return
                except (OSError, Refused) as error:
                    self._disconnect()
                    if self._sit_out(explain(self._desk.store.address, error)):
                        return
        except BaseException as error:
            self.failure = error
            self._tell("failed")
        finally:
            self._desk.close()
            self._lookout.close()

    def _work(self) -> bool:
        """Gives True once the worker has ended."""
        exchange = self._exchange
        if self._ending.is_set() and not self._ever_joined:
            return True
        if not self._joined or self._mode != exchange.mode:
            self._join()
        if self._ending.is_set():
            exchange.flush()
            if self._leave:
                self._desk.leave()
            return True
        exchange.step()
        return False

    def _join(self) -> None:
        exchange, desk = self._exchange, self._desk
        exchange.finish_call()
        exchange.mode = self._mode
        self._lookout.stop_watching()
        desk.connect()
        subscribed = self._lookout.subscribe()
        grace = _GRACE if self._down_since is not None else 0.0 if self._ever_joined else _BOOT_GRACE
        if lost := set(desk.join(exchange.ledger.held, grace)):
            self._disown(lost)
        exchange.resume()  # A server that lets the worker join may still refuse its work.
        self._joined, self._status[CONNECTED] = True, 1
        if self._down_since is not None:
            log.warning("Redis is back after %.1f s", monotonic() - self._down_since)
            self._down_since = None
        if not self._ever_joined:
            self._ever_joined = True
            self._warn(subscribed)
            self._tell("ready")

    def _disown(self, lost: set[int]) -> None:
        self._exchange.give_back()
        for run in self._slots.running():
            if run.claim in lost and run.move is None:
                run.halt = "fenced"
                log.warning(
                    "This worker no longer holds %s, so it may run twice: the worker was taken "
                    "for dead, or Redis lost its latest writes",
                    run.label,
                )

    def _warn(self, subscribed: bool) -> None:
        if (policy := self._desk.eviction_policy()) not in (None, "noeviction"):
            log.warning(
                "Redis's maxmemory-policy is %s: when it is full it will evict keys, and jobs can be lost. "
                "Set maxmemory-policy to noeviction.",
                policy,
            )
        if not subscribed:
            log.warning(
                "This Redis user may not subscribe, so delayed jobs can start a second late, and a worker that "
                "stalls for 5 s is taken for dead. Add &sidework:* to its ACL."
            )

    def _disconnect(self) -> None:
        self._joined = False
        self._desk.close()
        self._lookout.disconnect()
        self._exchange.restart()

    def _sit_out(self, error: Unavailable) -> bool:
        """Pause before the next try. Gives True if there is to be none."""
        now = self._status[EXCHANGED] = monotonic()
        self._status[CONNECTED] = 0
        self._exchange.give_back()  # By the time that a slot is free, they may be another worker's.
        if not self._ever_joined and (isinstance(error, Misconfigured) or now >= self._give_up_at):
            raise error
        logs.flush()
        tried_anew = self._down_since is not None
        if self._down_since is None:
            self._down_since = now
            log.warning("%s Trying again until it answers.", error)
        pause = min(now - self._down_since + 0.02, _LONGEST_PAUSE) * random.uniform(0.3, 0.6)
        if not self._ending.is_set():
            self._ending.wait(pause)
            return False
        ledger = self._exchange.ledger
        ledger.collect()
        if tried_anew and (now >= self._end_by or not (ledger.owes or (self._leave and ledger.held))):
            return True
        sleep(min(pause, 0.1))
        return False
