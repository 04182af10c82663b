"""The worker's end of the channel to its supervisor."""

import math
import os
import threading
from time import monotonic, sleep

from ...core import logs
from ...core.errors import Error
from ...ipc.channel import Channel, LaunchConfig
from ...ipc.commands import WorkerCommand
from ...ipc.messages import Event, JobStuck, Loaded
from ...ipc.processes import kill_descendants, set_title
from ...ipc.signals import resume_forwarding
from ..launcher import Launcher, Runtime
from . import orphan_watchdog

# Seconds beyond the shutdown timeout, to let the jobs unwind, run the hooks and deregister.
_SHUTDOWN_GRACE = 3.0


class SupervisedRuntime(Runtime):
    """Passes the supervisor's commands to the launcher, and the launcher's events back."""

    embedded = False
    requeues_after_exit = True

    def __init__(
        self, channel: Channel[WorkerCommand | None], config: LaunchConfig, signals_fd: int
    ) -> None:
        self._channel = channel
        self._config = config
        self._signals_fd = signals_fd
        self._launcher: Launcher | None = None
        self._early_commands: list[WorkerCommand] = []  # Those that came before START.
        self._started = threading.Event()
        self._title = ""
        if config.wait_for_redis:
            self.boot_timeout = math.inf
        threading.Thread(target=self._listen, name="sidework-commands", daemon=True).start()

    def attach(self, launcher: Launcher, redis_url: str) -> None:
        """Report that the app is loaded, and wait until the launcher has every early command."""
        self._launcher = launcher
        self._channel.send(Loaded(launcher.worker.identity, redis_url))
        self._started.wait()

    def before_first_claim(self, rss: int) -> None:
        # A startup hook may have undone these two.
        logs.configure(self._config.log_level, self._config.log_format)
        resume_forwarding(self._signals_fd)
        megabytes, limit = rss / 2**20, self._config.max_memory
        if limit is not None and megabytes > limit:
            raise Error(
                f"A worker needs {megabytes:.0f} MB just to start. "
                f"Raise --max-memory, which is {limit}."
            )

    def on_event(self, event: Event) -> None:
        self._channel.send(event)

    def on_stuck_job(self, claim: int, stack: list[str]) -> None:
        self._channel.send(JobStuck(claim, stack))

    def on_check(self, busy: int, stopping: bool) -> None:
        logs.enable()
        settings = self._config.settings
        title = f"[{busy} of {settings.concurrency} busy]"
        if stopping:
            title += " stopping"
        if title != self._title:
            self._title = title
            set_title(settings.tag, title)

    def _listen(self) -> None:
        """Handle commands until the supervisor is gone, and then end the process."""
        while True:
            try:
                if (commands := self._channel.receive()) is None:
                    break
                for command in filter(None, commands):
                    self._handle(command)
            except (MemoryError, RecursionError):  # A job has caused it, and it will pass.
                sleep(0.05)
            except OSError:  # A job has closed the channel.
                break
        if self._launcher is not None and self._started.is_set():
            self._stop_unsupervised(self._launcher)
        kill_descendants()
        os._exit(1)

    def _handle(self, command: WorkerCommand) -> None:
        launcher = self._launcher
        if command is WorkerCommand.REOPEN_LOG:
            logs.reopen(self._config.logfile)
        elif command is WorkerCommand.START:
            if launcher is not None:
                for early in self._early_commands:
                    launcher.send(early)
                self._started.set()
        elif launcher is not None and self._started.is_set():
            launcher.send(command)
        else:
            self._early_commands.append(command)

    def _stop_unsupervised(self, launcher: Launcher) -> None:
        """Stop the worker. It returns only if a supervisor would have killed the process by now."""
        logs.log.warning("The supervisor is gone, so this worker stops")
        self.requeues_after_exit = False
        launcher.send(WorkerCommand.STOP)
        deadline = monotonic() + self._config.settings.timeout + _SHUTDOWN_GRACE
        while monotonic() < deadline:
            orphan_watchdog.postpone()
            sleep(0.25)
