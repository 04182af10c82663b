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

from ..ipc.channel import Channel, LaunchConfig
from ..ipc.processes import kill_descendants
from ..ipc.shared_state import SharedState
from ..ipc.signals import DUMP_SIGNAL, SIGNALS
from . import stacks as dumps
from .subprocesses import Subprocesses

# Beyond `-t`, for a worker to let its jobs unwind, run its hooks and sign off.
_LEEWAY = 2.0
_ECHO = 1.0  # A signal to a process group can reach a process twice within this time.


class Child:
    """Making one starts the process, as a fresh interpreter."""

    def __init__(self, launch: LaunchConfig) -> None:
        self.settings = launch.settings
        self.started = monotonic()
        self.identity = self.url = ""  # Known once the app is imported.
        self.failure: str | None = None  # Why it could not start, or go on.
        self.exit_code: int | None = None
        self.in_pool = not launch.settings.alone  # Whether it counts towards the size of the pool.
        self.outdated = False  # It is to be replaced once a successor is ready.
        self.said_ready = self.quiet = self.frozen = self.killed = False
        self.thawed = self.vouched = self._dumped = -math.inf
        self.kill_at = self.stuck_since = self._interrupted = math.inf
        self.dump_due: float | None = (
            None  # When to take its stacks from outside, if it has not logged them.
        )
        self.stuck: dict[int, list[str]] = {}  # Stacks, by claim.
        self._excused = False

        ours, theirs = socket.socketpair()
        ours.setblocking(False)  # A worker that does not read must not hold up its supervisor.
        self.channel = Channel(ours)
        self.signals, signals_in = os.pipe()
        self._dumps, dumps_in = os.pipe()
        memory = _shared_file(SharedState.size(self.settings.concurrency))
        self.shared = SharedState(self.settings.concurrency, memory)
        for fd in (self.signals, signals_in, self._dumps):
            os.set_blocking(fd, False)
        fds = [theirs.detach(), signals_in, dumps_in, memory]
        try:
            self.pid = _spawn(launch, fds)
        except OSError:
            self._close()
            raise
        finally:
            for fd in fds:
                os.close(fd)
        self._offspring = Subprocesses(self.pid)

    @property
    def ready(self) -> bool:
        """Whether it has got as far as taking jobs. Its first may kill it, or take the GIL, before it can say so."""
        return self.said_ready or self.shared.status.lease_renewed_at > 0

    @property
    def died(self) -> bool:
        """Whether its end came unasked."""
        return not (self.killed or (self.exit_code == 0 and self.quiet))

    def order(self, order: str) -> None:
        """Act on a signal's order, or pass on one of the engine's, and see to it that a deadline is kept."""
        now = monotonic()
        if order == "interrupt":
            self._interrupted = min(self._interrupted, now)
            order = "hurry" if now - self._interrupted >= _ECHO else "stop"
        elif order == "restart":
            if self.ready or not self.in_pool:
                self.outdated = True
                return
            self.in_pool, order = (
                False,
                "stop",
            )  # It may be loading the old code, and is no successor to anyone.
        elif order == "dump":
            if now - self._dumped < _ECHO / 4:
                return
            self._dumped, self.dump_due = now, self.dump_due or now + _ECHO
        self.channel.send(order)
        self._excused |= order in ("quiet", "stop", "hurry")
        if order in ("stop", "hurry"):
            self.kill_at = min(
                self.kill_at, now + _LEEWAY + (self.settings.timeout if order == "stop" else 0)
            )
            if not self.identity:
                self.kill()  # It holds nothing, and an import can take long.

    def retire(self) -> None:
        """Free its seat now, and let it finish its jobs however long they take."""
        self.in_pool = False
        self.order("retire")

    def kill(self) -> None:
        self.killed, self.kill_at = True, math.inf
        if self.exit_code is None:
            os.kill(self.pid, signal.SIGSTOP)  # Or a job would act on the death of its subprocess.
            kill_descendants(self.pid)
            os.kill(self.pid, signal.SIGKILL)

    def ended(self) -> None:
        """Clear up after the process, before its jobs go back to their queues."""
        self._close()
        if self.died or self.killed or self.shared.running():
            self._offspring.kill()

    def stacks(self) -> dict[int, list[str]]:
        """The stack of each thread, got without the worker's help."""
        if self.frozen:
            return {}
        os.kill(self.pid, DUMP_SIGNAL)
        text, wait = b"", 0.5
        while select.select([self._dumps], [], [], wait)[0] and (
            more := os.read(self._dumps, 1 << 16)
        ):
            text, wait = text + more, 0.05
        return dumps.parse(text.decode(errors="replace"))

    def blamed(self) -> dict[int, Any]:
        """What this process's end means for the jobs that it was running."""
        running = self.shared.running().values()
        blamed: dict[int, Any] = (
            {} if self._excused or self.killed else dict.fromkeys(running, True)
        )
        for claim, stack in self.stuck.items():
            # Scripts cannot read past a field with hundreds of values.
            blamed[claim] = {"kind": "timeout", "stack": stack[:100]}
        return blamed

    @property
    def blames_all(self) -> bool:
        """Whether its end counts against every job that it held, running or not.

        Any of them may be the cause of an error inside sidework, or of a death while none ran.
        """
        if self._excused:
            return False
        return self.failure is not None or (self.died and not self.shared.running())

    def exit_reason(self) -> str:
        """How it ended."""
        code = self.exit_code or 0
        how = f"exited with status {code}" if code >= 0 else f"was killed by signal {-code}"
        with suppress(ValueError):
            how = f"was killed by {signal.Signals(-code).name}"
        hint = " (by someone, or by the kernel for want of memory)" * (-code == signal.SIGKILL)
        return self.failure or f"Worker {self.pid} {how}{hint}"

    def _close(self) -> None:
        self.channel.socket.close()
        os.close(self.signals)
        os.close(self._dumps)


def _spawn(launch: LaunchConfig, fds: list[int]) -> int:
    for fd in fds:
        os.set_inheritable(fd, True)
    # -P keeps a module of the user's from shadowing one that the worker itself imports.
    argv = [sys.executable, "-P", "-m", "sidework.worker.process", *map(str, fds)]
    environment = {**os.environ, "_SIDEWORK_LAUNCH": msgspec.json.encode(launch).decode()}
    # Signals stay blocked, and so are kept, until the worker has its handlers.
    return os.posix_spawn(sys.executable, argv, environment, setsigmask=[*SIGNALS, DUMP_SIGNAL])


def _shared_file(size: int) -> int:
    if hasattr(os, "memfd_create"):  # Portable builds of Python lack it even on Linux.
        fd = os.memfd_create("sidework")  # Needs no writable directory.
    else:
        with tempfile.TemporaryFile() as file:
            fd = os.dup(file.fileno())
    os.ftruncate(fd, size)
    return fd
