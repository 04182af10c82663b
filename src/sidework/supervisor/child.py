"""One worker process, as its supervisor sees it."""

import math
import os
import select
import signal
import socket
import sys
import tempfile
from time import monotonic
from typing import Any

import msgspec

from ..ipc.channel import Channel, LaunchConfig
from ..ipc.commands import WorkerCommand
from ..ipc.messages import decode_report
from ..ipc.processes import kill_descendants
from ..ipc.shared_state import SharedState
from ..ipc.signals import DUMP_SIGNAL, SIGNALS
from .stacks import parse_stacks
from .subprocesses import Subprocesses

# Seconds beyond `-t` for a worker to let its jobs unwind, run its hooks and unregister.
_EXIT_GRACE = 2.0
# A signal to the process group reaches a worker twice: directly, and through the supervisor.
# A repeat within this many seconds is considered the same signal.
_SAME_INTERRUPT_WITHIN = 1.0
_SAME_DUMP_WITHIN = 0.25
_DUMP_GRACE = 1.0  # Seconds for a worker to log its own stacks, before the supervisor does.
_MAX_STORED_FRAMES = 100  # The Lua scripts cannot read past a field with hundreds of values.


class Child:
    """A worker process. Creating one starts the process, as a fresh interpreter."""

    def __init__(self, config: LaunchConfig) -> None:
        self.settings = config.settings
        self.started_at = monotonic()

        # What the worker has reported.
        self.identity = ""  # This and the URL are known once the app is imported.
        self.redis_url = ""
        self.reported_ready = False
        self.quiet = False
        self.failure: str | None = None  # Why it could not start or could not continue.

        # Its place in the pool.
        self.in_pool = not config.settings.isolated  # Whether it counts toward the pool's size.
        self.outdated = False  # Whether it is to be replaced once a successor is ready.

        # The state of the process.
        self.exit_code: int | None = None
        self.killed = False  # By the supervisor.
        self.suspended = False  # By SIGSTOP.
        self.resumed_at = -math.inf

        # What the monitor acts on.
        self.kill_at = math.inf
        self.dump_stacks_at: float | None = None  # Unless the worker has logged them by then.
        self.renewed_by_supervisor_at = -math.inf
        self.stuck_jobs: dict[int, list[str]] = {}  # The stack of each stuck job, by claim.
        self.stuck_since = math.inf

        self._asked_to_stop = False
        self._first_interrupt_at = math.inf
        self._dump_requested_at = -math.inf
        self._start_process(config)

    @property
    def ready(self) -> bool:
        """Whether the worker has started to take jobs.

        Its first job may kill it, or hold the GIL, before it can report that.
        """
        return self.reported_ready or self.shared.status.lease_renewed_at > 0

    @property
    def died(self) -> bool:
        """Whether the process, which has ended, ended without being asked to."""
        stopped_cleanly = self.exit_code == 0 and self.quiet
        return not (self.killed or stopped_cleanly)

    def handle(self, command: WorkerCommand) -> None:
        """Carry out a command, which mostly means sending it to the worker."""
        match command:
            case WorkerCommand.STOP:
                self._stop(command, self.settings.timeout)
            case WorkerCommand.STOP_NOW:
                self._stop(command, 0)
            case WorkerCommand.INTERRUPT:
                self._interrupt()
            case WorkerCommand.RESTART:
                self._restart()
            case WorkerCommand.DUMP_STACKS:
                self._request_stacks()
            case WorkerCommand.QUIET:
                self._asked_to_stop = True
                self.channel.send(command)
            case _:
                self.channel.send(command)

    def retire(self) -> None:
        """Take the worker out of the pool, and let it finish its jobs however long they take."""
        self.in_pool = False
        self.handle(WorkerCommand.RETIRE)

    def kill(self) -> None:
        """Kill the worker and its descendants."""
        self.killed = True
        self.kill_at = math.inf
        if self.exit_code is None:
            os.kill(self.pid, signal.SIGSTOP)  # So that no job sees its subprocess die.
            kill_descendants(self.pid)
            os.kill(self.pid, signal.SIGKILL)

    def clean_up(self) -> None:
        """Clean up after the process has ended. Call this before its jobs are requeued."""
        self._close_files()
        if self.died or self.killed or self.shared.running():
            self._subprocesses.kill()

    def read_stacks(self) -> dict[int, list[str]]:
        """Return the stack of each thread, by thread id, even if a job holds the GIL."""
        if self.suspended:
            return {}
        os.kill(self.pid, DUMP_SIGNAL)
        output = b""
        timeout = 0.5
        while select.select([self._stacks_pipe], [], [], timeout)[0]:
            chunk = os.read(self._stacks_pipe, 1 << 16)
            if not chunk:
                break
            output += chunk
            timeout = 0.05
        return parse_stacks(output.decode(errors="replace"))

    def failures_by_claim(self) -> dict[int, Any]:
        """Return what the end of the process means for the jobs that it was running.

        A value is True if it counts as a crash of that job, or else the failure to record.
        """
        failures: dict[int, Any] = {}
        if not (self._asked_to_stop or self.killed):
            failures = dict.fromkeys(self.shared.running().values(), True)
        for claim, stack in self.stuck_jobs.items():
            failures[claim] = {"kind": "timeout", "stack": stack[:_MAX_STORED_FRAMES]}
        return failures

    @property
    def crash_counts_for_all(self) -> bool:
        """Whether the end of the process counts as a crash of every job that it had claimed.

        Any of them may have caused an error inside sidework, or a death while no job ran.
        """
        if self._asked_to_stop:
            return False
        return self.failure is not None or (self.died and not self.shared.running())

    def exit_reason(self) -> str:
        """Return a sentence that says how the process ended."""
        if self.failure:
            return self.failure
        code = self.exit_code or 0
        if code >= 0:
            return f"Worker {self.pid} exited with status {code}"
        reason = f"Worker {self.pid} was killed by {_signal_name(-code)}"
        if -code == signal.SIGKILL:
            reason += " (by someone, or by the kernel for lack of memory)"
        return reason

    def _stop(self, command: WorkerCommand, timeout: float) -> None:
        self.channel.send(command)
        self._asked_to_stop = True
        self.kill_at = min(self.kill_at, monotonic() + timeout + _EXIT_GRACE)
        if not self.identity:
            self.kill()  # It is still importing the app, which can take long, and has no jobs.

    def _interrupt(self) -> None:
        now = monotonic()
        self._first_interrupt_at = min(self._first_interrupt_at, now)
        is_second = now - self._first_interrupt_at >= _SAME_INTERRUPT_WITHIN
        self.handle(WorkerCommand.STOP_NOW if is_second else WorkerCommand.STOP)

    def _restart(self) -> None:
        if self.ready or not self.in_pool:
            self.outdated = True
        else:
            # It may be loading the old code, so it cannot be the successor of another worker.
            self.in_pool = False
            self.handle(WorkerCommand.STOP)

    def _request_stacks(self) -> None:
        now = monotonic()
        if now - self._dump_requested_at < _SAME_DUMP_WITHIN:
            return
        self._dump_requested_at = now
        if self.dump_stacks_at is None:
            self.dump_stacks_at = now + _DUMP_GRACE
        self.channel.send(WorkerCommand.DUMP_STACKS)

    def _start_process(self, config: LaunchConfig) -> None:
        our_socket, worker_socket = socket.socketpair()
        our_socket.setblocking(False)  # A worker that does not read must not block its supervisor.
        self.channel = Channel(our_socket, decode_report)
        self.signal_pipe, worker_signal_pipe = os.pipe()
        self._stacks_pipe, worker_stacks_pipe = os.pipe()
        memory_fd = _create_shared_memory(SharedState.size(self.settings.concurrency))
        self.shared = SharedState(self.settings.concurrency, memory_fd)
        for fd in (self.signal_pipe, worker_signal_pipe, self._stacks_pipe):
            os.set_blocking(fd, False)

        worker_fds = [worker_socket.detach(), worker_signal_pipe, worker_stacks_pipe, memory_fd]
        try:
            self.pid = _spawn(config, worker_fds)
        except OSError:
            self._close_files()
            raise
        finally:
            for fd in worker_fds:
                os.close(fd)
        self._subprocesses = Subprocesses(self.pid)

    def _close_files(self) -> None:
        self.channel.socket.close()
        os.close(self.signal_pipe)
        os.close(self._stacks_pipe)


def _spawn(config: LaunchConfig, fds: list[int]) -> int:
    for fd in fds:
        os.set_inheritable(fd, True)
    # -P keeps a module of the user's from shadowing one that the worker itself imports.
    argv = [sys.executable, "-P", "-m", "sidework.worker.process", *map(str, fds)]
    environment = {**os.environ, "_SIDEWORK_LAUNCH": msgspec.json.encode(config).decode()}
    # The signals stay blocked, and so pending, until the worker has installed its handlers.
    return os.posix_spawn(sys.executable, argv, environment, setsigmask=[*SIGNALS, DUMP_SIGNAL])


def _create_shared_memory(size: int) -> int:
    if hasattr(os, "memfd_create"):  # Portable builds of Python lack it even on Linux.
        fd = os.memfd_create("sidework")  # It needs no writable directory.
    else:
        with tempfile.TemporaryFile() as file:
            fd = os.dup(file.fileno())
    os.ftruncate(fd, size)
    return fd


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
