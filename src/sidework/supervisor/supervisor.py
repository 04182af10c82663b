"""The supervisor's loop: it hears signals, messages and exits, and keeps its workers' deadlines."""

import math
import os
import selectors
import signal
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

from ..core import logs
from ..core.board import RENEWED, RSS, STUCK_AFTER
from ..core.channel import SIGNALS, Launch
from ..core.errors import Error
from ..core.logs import log
from ..core.processes import set_title
from .child import Child, describe_exit
from .keeper import Keeper
from .pool import Pool
from .probes import Probes
from .systemd import Systemd

_ROUND = 0.25
_ECHO = 1.0  # A signal to a process group can reach a process twice within this time.
_SILENCE = 1.5  # A worker renews its own lease every second, when it can.
_STATES = {"quiet": "quiet", "drain": "draining", "stop": "stopping", "interrupt": "stopping"}


class Supervisor:
    """`run` blocks until the pool has ended. `on_ready` is called when every worker first is."""

    def __init__(self, launch: Launch, size: int, health: tuple[str, int] | None, on_ready: Callable[[], None]) -> None:
        self._launch, self._on_ready = launch, on_ready
        self._pool = Pool(launch, size, self._spawn)
        self._keeper, self._systemd = Keeper(), Systemd()
        self._probes = Probes(self._pool, health)
        self._selector = selectors.DefaultSelector()
        self._announced = False
        self._failure: str | None = None
        self._vouched = 0.0
        self._dumped: dict[int, float] = {}

    def run(self) -> None:
        """Raises Error if the app cannot boot."""
        pool = self._pool
        self._catch_signals()
        self._hear_signals(self._signals, None)
        while not pool.over:
            set_title(self._launch.settings.tag, "supervisor" + " stopping" * (pool.state != "working"))
            pool.tend()
            now = monotonic()
            soonest = min((min(child.kill_at, child.dump_due) for child in pool.children.values()), default=math.inf)
            for key, _ in self._selector.select(min(_ROUND, soonest - now)):
                key.data()
            self._reap()
            self._look_after_children()
            if self._probes.live():
                self._systemd.pet_watchdog()
        self._keeper.finish(1.0)
        if self._failure is not None:
            raise Error(self._failure)

    def _catch_signals(self) -> None:
        self._signals, wakeup = os.pipe()
        for fd in (self._signals, wakeup):
            os.set_blocking(fd, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in (*SIGNALS, signal.SIGCHLD):
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
        self._selector.register(self._signals, selectors.EVENT_READ, partial(self._hear_signals, self._signals, None))

    def _spawn(self, launch: Launch) -> Child:
        child = Child(launch)
        self._selector.register(child.channel.socket, selectors.EVENT_READ, partial(self._hear_messages, child))
        self._selector.register(child.signals, selectors.EVENT_READ, partial(self._hear_signals, child.signals, child))
        return child

    def _hear_signals(self, fd: int, child: Child | None) -> None:
        """Act on signals that were sent to one worker, or with None, to the supervisor."""
        if child is not None:
            self._hear_signals(self._signals, None)  # If they went to the whole group, that comes first.
        with suppress(BlockingIOError):
            if not (numbers := os.read(fd, 256)) and fd in self._selector.get_map():
                self._selector.unregister(fd)
            for order in filter(None, map(SIGNALS.get, numbers)):
                if child is None:
                    self._order_pool(order)
                else:
                    self._order_child(child, order)

    def _order_pool(self, order: str) -> None:
        pool = self._pool
        if order == "reopen":
            logs.reopen(self._launch.logfile)
        elif order == "restart" and pool.state in ("working", "quiet"):
            log.info("Restarting the workers, one at a time")
            pool.state, pool.start_at = "working", 0.0
        elif order in _STATES and pool.state != "stopping" and (pool.state, order) != ("draining", "quiet"):
            pool.state = _STATES[order]
            if order != "quiet":
                self._systemd.notify("STOPPING=1")
            if order == "drain" and not pool.booted and not pool.children and not pool.start_at:
                pool.state = "working"  # The signal came before the first worker, and there is work to do.
                pool.tend()
                pool.state = "draining"
        for child in list(pool.children.values()):
            self._order_child(child, order)

    def _order_child(self, child: Child, order: str) -> None:
        now = monotonic()
        if order == "restart":
            # One that has only just been started is the answer to this same signal.
            child.outdated |= child.seated and (child.identity is not None or now - child.started > 0.1)
        elif order == "dump":
            if now - self._dumped.get(child.pid, -math.inf) >= _ECHO / 4:
                self._dumped[child.pid], child.dump_due = now, min(child.dump_due, now + _ECHO)
                child.order(order)
        elif order == "interrupt":
            child.order("hurry" if now - (child.stop_ordered or now) >= _ECHO else "stop")
        else:
            child.order(order)

    def _hear_messages(self, child: Child) -> bool:
        """Gives whether there may be more."""
        if (messages := child.channel.receive()) is None:
            with suppress(KeyError):
                self._selector.unregister(child.channel.socket)
            return False
        for word, *details in messages:
            self._hear(child, word, *details)
        return True

    def _hear(self, child: Child, word: str, *details: Any) -> None:
        pool = self._pool
        if word == "loaded":
            child.identity = details[0]
            self._keeper.register(*details)
            self._hear_signals(child.signals, child)
            child.order("go")
        elif word == "ready":
            self._ready(child)
        elif word == "failed":
            child.failure = details[0]
        elif word == "stopping":
            child.quiet = True
        elif word == "dismissed":
            pool.dismiss(child)
        elif word == "suspects":
            pool.isolate()
        elif word == "dumped":
            child.dump_due = math.inf
        elif word == "stuck":
            self._replace_stuck(child, *details)

    def _ready(self, child: Child) -> None:
        pool, limit, used = self._pool, self._launch.max_memory, child.board.status[RSS] / 2**20
        if limit is not None and used > limit and not pool.booted:
            self._give_up(f"A worker needs {used:.0f} MB just to start. Raise --max-memory, which is {limit}.")
            return
        child.ready = pool.booted = True
        if not self._announced and all(each.ready for each in pool.seated):
            self._announced = True
            self._systemd.notify("READY=1")
            self._on_ready()

    def _give_up(self, why: str) -> None:
        self._failure = self._failure or why
        self._order_pool("stop")

    def _replace_stuck(self, child: Child, claim: int, stack: list[str]) -> None:
        if not child.stuck:
            log.warning("Worker %d has a stuck job: it is replaced, and ends once its other jobs have", child.pid)
        child.stuck[claim], child.seated = stack, False
        child.order("stop")

    def _look_after_children(self) -> None:
        now = monotonic()
        vouching = now - self._vouched >= 1.0
        if vouching:
            self._vouched = now
        for child in list(self._pool.children.values()):
            if now >= child.kill_at:
                log.warning("Worker %d has not stopped in time, and is killed", child.pid)
                child.kill()
            if now >= child.dump_due:
                child.dump_due = math.inf
                self._keeper.log_stacks(child, child.stacks())
            if child.ready and child.identity and not child.frozen:
                if vouching and now - child.board.status[RENEWED] > _SILENCE:
                    self._keeper.vouch(child.identity)
                self._check_timeouts(child, now)
                self._check_memory(child)

    def _check_timeouts(self, child: Child, now: float) -> None:
        """A worker reports its stuck jobs itself, unless one of them holds the GIL."""
        board, limit = child.board, now - STUCK_AFTER - 0.5
        overdue = {
            slot: claim
            for slot, claim in board.running().items()
            if 0 < board.deadlines[slot] < limit and board.claims[slot] == claim and claim not in child.stuck
        }
        if overdue and now - child.thawed > 1.0:
            stacks = child.stacks()
            for slot, claim in overdue.items():
                stack = stacks.get(board.threads[slot], [])
                log.error("A timeout has not ended a job of worker %d, stuck in:\n%s", child.pid, "\n".join(stack))
                self._replace_stuck(child, claim, stack)

    def _check_memory(self, child: Child) -> None:
        limit, used = self._launch.max_memory, child.board.status[RSS] / 2**20
        if limit is not None and used > limit and child.seated and self._pool.state == "working":
            log.warning("Worker %d uses %.0f MB, over --max-memory: it is replaced", child.pid, used)
            self._pool.retire(child)

    def _reap(self) -> None:
        """Collect every child that has ended, orphans included, as PID 1 must."""
        with suppress(ChildProcessError):
            while (found := os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED))[0]:
                pid, status = found
                if (child := self._pool.children.get(pid)) is None:
                    continue
                if os.WIFSTOPPED(status) or os.WIFCONTINUED(status):
                    child.frozen, child.thawed = os.WIFSTOPPED(status), monotonic()
                else:
                    self._ended(child, status)

    def _ended(self, child: Child, status: int) -> None:
        pool = self._pool
        child.gone = True
        child.channel.socket.setblocking(False)
        with suppress(BlockingIOError):
            while self._hear_messages(child):
                pass
        del pool.children[child.pid]
        self._dumped.pop(child.pid, None)
        for source in (child.channel.socket, child.signals):
            with suppress(KeyError):
                self._selector.unregister(source)
        child.close()

        expected = child.killed or (status == 0 and child.quiet)
        if child.ready or not child.failure:
            self._keeper.release(child, None if expected and not child.killed else f"Worker {child.pid}")
        if expected:
            return
        why = child.failure or f"Worker {child.pid} {describe_exit(status)}"
        if not pool.booted and pool.state != "stopping":
            self._give_up(why)
        elif self._failure is None:
            log.error("%s", why)
            pool.died(child)
