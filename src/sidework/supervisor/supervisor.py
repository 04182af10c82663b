"""The supervisor's loop: it hears signals, messages and exits, and passes each to whatever acts on it."""

import os
import selectors
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

from ..core import logs
from ..core.errors import Error
from ..ipc.channel import LaunchConfig
from ..ipc.processes import set_title
from ..ipc.signals import SIGNALS, forward_signals
from .child import Child
from .leases import LeaseKeeper
from .monitor import Monitor
from .pool import Pool
from .probes import Probes
from .systemd import Systemd

_ROUND = 0.25


class Supervisor:
    """`run` blocks until the pool has ended. `on_ready` is called when every worker first is."""

    def __init__(
        self,
        launch: LaunchConfig,
        size: int,
        health: tuple[str, int] | None,
        on_ready: Callable[[], None],
    ) -> None:
        self._launch, self._on_ready = launch, on_ready
        self._pool = Pool(launch, size, self._spawn, self._announce)
        self._keeper, self._systemd = LeaseKeeper(), Systemd()
        self._warden = Monitor(self._pool, self._keeper, launch.max_memory)
        self._probes = Probes(self._pool)
        if health is not None:
            from .health import (
                serve,  # http.server costs memory that most supervisors need not spend.
            )

            serve(self._probes, *health)
        self._selector = selectors.DefaultSelector()
        self._signals, wakeup = os.pipe()
        for fd in (self._signals, wakeup):
            os.set_blocking(fd, False)
        forward_signals(wakeup, signal.SIGCHLD)
        self._selector.register(self._signals, selectors.EVENT_READ, self._hear_own_signals)

    def run(self) -> None:
        """Raises Error if the app cannot boot."""
        pool = self._pool
        pool.tend()
        while not pool.over:
            set_title(
                self._launch.settings.tag, "supervisor" + " stopping" * (pool.state != "working")
            )
            self._systemd.report(
                stopping=pool.state in ("draining", "stopping"), live=self._probes.live()
            )
            for key, _ in self._selector.select(min(_ROUND, self._warden.next_due - monotonic())):
                key.data()
            self._reap()
            self._warden.patrol()
            pool.tend()
        self._keeper.finish()
        if pool.failure is not None:
            raise Error(pool.failure)

    def _announce(self) -> None:
        self._systemd.notify("READY=1")
        self._on_ready()

    def _spawn(self, launch: LaunchConfig) -> Child:
        child = Child(launch)
        self._selector.register(
            child.channel.socket, selectors.EVENT_READ, partial(self._hear_messages, child)
        )
        self._selector.register(
            child.signals, selectors.EVENT_READ, partial(self._hear_signals, child)
        )
        return child

    def _hear_own_signals(self) -> None:
        for order in self._orders(self._signals):
            if order == "reopen":
                logs.reopen(self._launch.logfile)
            self._pool.order(order)

    def _hear_signals(self, child: Child) -> None:
        self._hear_own_signals()  # If they went to the whole group, that comes first.
        for order in self._orders(child.signals):
            child.order(order)

    def _orders(self, pipe: int) -> list[str]:
        try:
            numbers = os.read(pipe, 256)
        except BlockingIOError:
            return []
        if not numbers:
            self._forget(pipe)
        return [SIGNALS[number] for number in numbers if number in SIGNALS]

    def _hear_messages(self, child: Child) -> None:
        with suppress(BlockingIOError):
            while (messages := child.channel.receive()) is not None:
                for message in messages:
                    self._hear(child, *message)
            self._forget(child.channel.socket)

    def _hear(self, child: Child, *message: Any) -> None:
        match message:
            case "loaded", identity, url:
                child.identity, child.url = identity, url
                self._hear_signals(child)  # What came during boot holds before the first claim.
                child.order("go")
            case ("ready",):
                self._pool.welcome(child)
            case "failed", why:
                child.failure = why
            case ("stopping",):
                child.quiet = True
            case ("dismissed",):
                self._pool.dismiss(child)
            case ("suspects",):
                self._pool.isolate()
            case ("dumped",):
                child.dump_due = None
            case "stuck", claim, stack:
                self._warden.replace_stuck(child, claim, stack)

    def _reap(self) -> None:
        """Collect every child that has ended, orphans included, as PID 1 must."""
        with suppress(ChildProcessError):
            while (found := os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED))[0]:
                pid, status = found
                if (child := self._pool.children.get(pid)) is None:
                    continue
                if os.WIFSTOPPED(status) or os.WIFCONTINUED(status):
                    child.frozen, child.thawed = os.WIFSTOPPED(status), monotonic()
                    continue
                child.exit_code = os.waitstatus_to_exitcode(status)
                self._hear_messages(child)
                self._forget(child.channel.socket)
                self._forget(child.signals)
                child.ended()
                self._pool.remove(child)
                self._keeper.release(child)

    def _forget(self, source: int | socket.socket) -> None:
        with suppress(KeyError):
            self._selector.unregister(source)
