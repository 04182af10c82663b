"""One worker process, as its supervisor sees it."""

import math
import os
import select
import signal
import socket
import sys
import tempfile
from contextlib import suppress
from time import monotonic
from typing import Any

import msgspec

from ..core.board import Board
from ..core.channel import DUMP_SIGNAL, SIGNALS, Channel, Launch
from ..core.processes import kill_descendants
from . import dumps

# Beyond `-t`, for a worker to let its jobs unwind, run its hooks and sign off.
_LEEWAY = 2.0


class Child:
    """Making one starts the process, as a fresh interpreter."""

    def __init__(self, launch: Launch) -> None:
        self.settings = launch.settings
        self.started = monotonic()
        self.identity: str | None = None  # Known once the app is imported.
        self.failure: str | None = None  # Why it could not start.
        self.ready = False
        self.seated = not launch.settings.alone  # Whether it counts towards the size of the pool.
        self.outdated = False  # It is to be replaced once a successor is ready.
        self.quiet = self.excused = self.frozen = self.killed = self.gone = False
        self.thawed = 0.0
        self.stuck: dict[int, list[str]] = {}  # Stacks, by claim.
        self.stop_ordered: float | None = None
        self.kill_at = self.dump_due = math.inf

        ours, theirs = socket.socketpair()
        self.channel = Channel(ours)
        self.signals, signals_in = os.pipe()
        self._dumps, dumps_in = os.pipe()
        memory = _shared_file(Board.size(self.settings.concurrency))
        self.board = Board(self.settings.concurrency, memory)
        for fd in (self.signals, signals_in, self._dumps):
            os.set_blocking(fd, False)
        fds = [theirs.detach(), signals_in, dumps_in, memory]
        try:
            self.pid = _spawn(launch, fds)
        except OSError:
            self.close()
            raise
        finally:
            for fd in fds:
                os.close(fd)

    def order(self, order: str) -> None:
        """Pass on one of the engine's orders, and see to it that a deadline is kept."""
        self.channel.send(order)
        if order in ("quiet", "stop", "hurry"):
            self.excused = True
        if order in ("stop", "hurry"):
            now = monotonic()
            self.stop_ordered = self.stop_ordered or now
            self.kill_at = min(self.kill_at, now + _LEEWAY + (self.settings.timeout if order == "stop" else 0))
            if self.identity is None:
                self.kill()  # It holds nothing, and an import can take long.

    def kill(self) -> None:
        self.killed, self.kill_at = True, math.inf
        if not self.gone:
            kill_descendants(self.pid)
            os.kill(self.pid, signal.SIGKILL)

    def stacks(self) -> dict[int, list[str]]:
        """The stack of each thread, got without the worker's help."""
        if self.identity is None or self.frozen:
            return {}
        os.kill(self.pid, DUMP_SIGNAL)
        text, wait = b"", 0.5
        while select.select([self._dumps], [], [], wait)[0] and (more := os.read(self._dumps, 1 << 16)):
            text, wait = text + more, 0.05
        return dumps.parse(text.decode(errors="replace"))

    def blamed(self) -> dict[int, Any]:
        """What this process's end means for the jobs that it was running."""
        running = self.board.running().values()
        blamed: dict[int, Any] = {} if self.excused or self.killed else dict.fromkeys(running, True)
        for claim in self.stuck.keys() & running:
            blamed[claim] = {"kind": "timeout", "stack": self.stuck[claim]}
        return blamed

    def close(self) -> None:
        self.channel.socket.close()
        os.close(self.signals)
        os.close(self._dumps)


def _spawn(launch: Launch, fds: list[int]) -> int:
    for fd in fds:
        os.set_inheritable(fd, True)
    # -P keeps a module of the user's from shadowing one that the worker itself imports.
    argv = [sys.executable, "-P", "-m", "sidework.worker.process", *map(str, fds)]
    environment = {**os.environ, "_SIDEWORK_LAUNCH": msgspec.json.encode(launch).decode()}
    # Signals stay blocked, and so are kept, until the worker has its handlers.
    return os.posix_spawn(sys.executable, argv, environment, setsigmask=SIGNALS)


def _shared_file(size: int) -> int:
    if sys.platform == "linux":
        fd = os.memfd_create("sidework")  # Needs no writable directory.
    else:
        with tempfile.TemporaryFile() as file:
            fd = os.dup(file.fileno())
    os.ftruncate(fd, size)
    return fd


def describe_exit(status: int) -> str:
    """How a process ended, from its wait status."""
    code = os.waitstatus_to_exitcode(status)
    if code >= 0:
        return f"exited with status {code}"
    with suppress(ValueError):
        hint = " (by someone, or by the kernel for want of memory)" * (-code == signal.SIGKILL)
        return f"was killed by {signal.Signals(-code).name}{hint}"
    return f"was killed by signal {-code}"
