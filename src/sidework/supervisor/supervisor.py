"""The supervisor's main loop, which dispatches signals, worker reports and worker exits."""

import os
import selectors
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic

from ..core import logs
from ..core.errors import Error
from ..ipc.channel import LaunchConfig
from ..ipc.commands import WorkerCommand
from ..ipc.messages import Event, Failed, JobStuck, Loaded, Report
from ..ipc.processes import set_title
from ..ipc.signals import SIGNALS, forward_signals
from .child import Child
from .leases import LeaseKeeper
from .monitor import Monitor
from .pool import Pool, PoolState
from .probes import Probes
from .systemd import Systemd

_CHECK_INTERVAL = 0.25


class Supervisor:
    """Runs a pool of `size` worker processes.

    `health_address` is where to serve the probes, if anywhere. `on_ready` is called the first time
    that all the workers are ready.
    """

    def __init__(
        self,
        config: LaunchConfig,
        size: int,
        health_address: tuple[str, int] | None,
        on_ready: Callable[[], None],
    ) -> None:
        self._config = config
        self._on_ready = on_ready
        self._pool = Pool(config, size, self._spawn, self._on_booted)
        self._leases = LeaseKeeper()
        self._systemd = Systemd()
        self._monitor = Monitor(self._pool, self._leases, config.max_memory)
        self._probes = Probes(self._pool)
        if health_address is not None:
            # Imported here because http.server costs memory that most supervisors do not need.
            from .health import serve

            serve(self._probes, *health_address)

        self._selector = selectors.DefaultSelector()
        self._signal_pipe, wakeup_fd = os.pipe()
        for fd in (self._signal_pipe, wakeup_fd):
            os.set_blocking(fd, False)
        forward_signals(wakeup_fd, signal.SIGCHLD)
        self._watch(self._signal_pipe, self._handle_own_signals)

    def run(self) -> None:
        """Block until the pool has finished. Raises Error if the app cannot boot."""
        pool = self._pool
        pool.maintain()
        while not pool.finished:
            self._publish_state()
            timeout = min(_CHECK_INTERVAL, self._monitor.next_kill_at - monotonic())
            for key, _ in self._selector.select(timeout):
                on_readable = key.data
                on_readable()
            self._reap()
            self._monitor.check()
            pool.maintain()
        self._leases.finish()
        if pool.failure is not None:
            raise Error(pool.failure)

    def _publish_state(self) -> None:
        state = self._pool.state
        title = "supervisor" if state is PoolState.WORKING else "supervisor stopping"
        set_title(self._config.settings.tag, title)
        stopping = state in (PoolState.DRAINING, PoolState.STOPPING)
        self._systemd.report(stopping=stopping, live=self._probes.live())

    def _on_booted(self) -> None:
        self._systemd.notify("READY=1")
        self._on_ready()

    def _spawn(self, config: LaunchConfig) -> Child:
        child = Child(config)
        self._watch(child.channel.socket, partial(self._read_reports, child))
        self._watch(child.signal_pipe, partial(self._handle_child_signals, child))
        return child

    def _handle_own_signals(self) -> None:
        for command in self._read_signals(self._signal_pipe):
            if command is WorkerCommand.REOPEN_LOG:
                logs.reopen(self._config.logfile)
            self._pool.handle(command)

    def _handle_child_signals(self, child: Child) -> None:
        self._handle_own_signals()  # A signal to the whole group applies to the pool first.
        for command in self._read_signals(child.signal_pipe):
            child.handle(command)

    def _read_signals(self, pipe: int) -> list[WorkerCommand]:
        try:
            numbers = os.read(pipe, 256)
        except BlockingIOError:
            return []
        if not numbers:
            self._unwatch(pipe)
        return [SIGNALS[number] for number in numbers if number in SIGNALS]

    def _read_reports(self, child: Child) -> None:
        with suppress(BlockingIOError):
            while (reports := child.channel.receive()) is not None:
                for report in reports:
                    self._handle_report(child, report)
            self._unwatch(child.channel.socket)

    def _handle_report(self, child: Child, report: Report | None) -> None:
        match report:
            case Loaded():
                child.identity = report.identity
                child.redis_url = report.redis_url
                # Signals that came during boot must take effect before the first claim.
                self._handle_child_signals(child)
                child.handle(WorkerCommand.START)
            case Event.READY:
                self._pool.on_ready(child)
            case Event.STOPPING:
                child.quiet = True
            case Event.LEAVING:
                self._pool.on_leaving(child)
            case Event.JOBS_QUARANTINED:
                self._pool.request_isolated_worker()
            case Event.STACKS_DUMPED:
                child.dump_stacks_at = None
            case JobStuck():
                self._monitor.on_stuck_job(child, report.claim, report.stack)
            case Failed():
                child.failure = report.reason

    def _reap(self) -> None:
        """Collect every process that has ended, including adopted orphans, as PID 1 must."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
            except ChildProcessError:
                return
            if pid == 0:
                return
            child = self._pool.children.get(pid)
            if child is None:
                continue
            if os.WIFSTOPPED(status) or os.WIFCONTINUED(status):
                child.suspended = os.WIFSTOPPED(status)
                child.resumed_at = monotonic()
            else:
                self._handle_exit(child, os.waitstatus_to_exitcode(status))

    def _handle_exit(self, child: Child, exit_code: int) -> None:
        child.exit_code = exit_code
        self._read_reports(child)
        self._unwatch(child.channel.socket)
        self._unwatch(child.signal_pipe)
        child.clean_up()
        self._pool.on_exit(child)
        self._leases.requeue_jobs(child)

    def _watch(self, source: int | socket.socket, on_readable: Callable[[], None]) -> None:
        self._selector.register(source, selectors.EVENT_READ, on_readable)

    def _unwatch(self, source: int | socket.socket) -> None:
        with suppress(KeyError):
            self._selector.unregister(source)
