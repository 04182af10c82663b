"""A worker process, as a supervisor starts it: `python -m sidework.worker.process FD...`.

It acts on no signal itself. Python writes each one's number to a pipe even while a job holds the GIL, and
the supervisor, which reads that pipe, sends back an order.
"""

import faulthandler
import gc
import math
import os
import signal
import socket
import sys
import threading
import traceback
from contextlib import suppress
from time import monotonic, sleep
from typing import NoReturn

import msgspec

from ..core import logs, streams
from ..core.errors import Error
from ..ipc.channel import Channel, Launch
from ..ipc.processes import kill_descendants, set_title
from ..ipc.shared_state import SharedState
from ..ipc.signals import DUMP_SIGNAL, forward_signals, resume_forwarding
from . import guards, orphan_watchdog
from .exiting import Exit
from .forks import free_forked_children
from .launcher import Launcher, Runtime
from .loading import explain_failure, load_app
from .patching import monkey_patch, refuse_monkey_patching

# The exchange needs the GIL to acknowledge a job, and Python's default lets a busy job keep it for 5 ms.
_SWITCH_INTERVAL = 0.001
_LEEWAY = 3.0  # Beyond `-t`, to let the jobs unwind, run the hooks and sign off.
# glibc keeps twice as much free memory as the largest block that it has freed. Fresh pages for each large payload
# would cost more than decoding it.
_KEPT_MEMORY = 8 << 20


class Supervised(Runtime):
    """Passes the supervisor's orders down to the engine, and the engine's news up."""

    embedded = False
    reaps = True

    def __init__(self, channel: Channel, launch: Launch, signals_fd: int) -> None:
        self._channel, self._launch, self._signals_fd = channel, launch, signals_fd
        self._engine: Launcher | None = None
        self._early_orders: list[str] = []
        self._go = threading.Event()
        self._title = ""
        if launch.patient:
            self.patience = math.inf
        threading.Thread(target=self._listen, name="sidework-orders", daemon=True).start()

    def hand_over(self, engine: Launcher, url: str) -> None:
        """Returns when the engine has every order that was given during boot."""
        self._engine = engine
        self._channel.send("loaded", engine.host.identity, url)
        self._go.wait()

    def admit(self, rss: int) -> None:
        # A startup hook may have undone these.
        logs.configure(self._launch.log_level, self._launch.log_format)
        resume_forwarding(self._signals_fd)
        if (limit := self._launch.max_memory) is not None and rss > limit * 2**20:
            raise Error(
                f"A worker needs {rss / 2**20:.0f} MB just to start. Raise --max-memory, which is {limit}."
            )

    def notice(self, event: str) -> None:
        self._channel.send(event)

    def stuck(self, claim: int, stack: list[str]) -> None:
        self._channel.send("stuck", claim, stack)

    def watch(self, busy: int, stopping: bool) -> None:
        logs.enable()
        settings = self._launch.settings
        title = f"[{busy} of {settings.concurrency} busy]" + " stopping" * stopping
        if title != self._title:
            self._title = title
            set_title(settings.tag, title)

    def _listen(self) -> None:
        while True:
            try:
                if (messages := self._channel.receive()) is None:
                    break
                for (order,) in messages:
                    self._obey(order)
            except (MemoryError, RecursionError):  # A job's doing, which passes.
                sleep(0.05)
            except OSError:  # A job has closed the channel.
                break
        if self._engine is not None and self._go.is_set():
            self._stop_unsupervised(self._engine)
        kill_descendants()
        os._exit(1)

    def _stop_unsupervised(self, engine: Launcher) -> None:
        """Returns if the process is still there when a supervisor would have killed it."""
        logs.log.warning("The supervisor is gone, so this worker stops")
        self.reaps = False
        engine.order("stop")
        deadline = monotonic() + self._launch.settings.timeout + _LEEWAY
        while monotonic() < deadline:
            orphan_watchdog.renew()
            sleep(0.25)

    def _obey(self, order: str) -> None:
        if order == "reopen":
            logs.reopen(self._launch.logfile)
        elif order != "go":
            (
                self._engine.order
                if self._engine and self._go.is_set()
                else self._early_orders.append
            )(order)
        elif self._engine is not None:
            for early in self._early_orders:
                self._engine.order(early)
            self._go.set()


def _explain(error: BaseException, engine: Launcher | None) -> str:
    if engine is None or not engine.has_worked or isinstance(error, Error):
        return explain_failure(error)
    details = "".join(traceback.format_exception(error)).rstrip()
    return f"Worker {os.getpid()} has stopped because of an error inside sidework.\n{details}"


def main() -> NoReturn:
    channel_fd, signals_fd, dumps_fd, board_fd = fds = list(map(int, sys.argv[1:]))
    for fd in fds:
        os.set_inheritable(fd, False)
    launch = msgspec.json.decode(os.environ.pop("_SIDEWORK_LAUNCH"), type=Launch)
    channel = Channel(socket.socket(fileno=channel_fd))
    forward_signals(signals_fd)
    free_forked_children(channel.socket)
    faulthandler.register(DUMP_SIGNAL, dumps_fd)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [DUMP_SIGNAL])
    orphan_watchdog.light_when_orphaned()
    logs.open_output(launch.log_format)
    streams.replace(logs.dropped_notice)
    exit_process, engine = Exit(), None
    owner = Supervised(channel, launch, signals_fd)
    owner.watch(0, False)
    try:
        logs.tag_records()
        guards.keep_recursion_limit()  # Before the app can import the unguarded function.
        try:
            app = load_app(launch.app)
        finally:
            refuse_monkey_patching()  # The patch may be why the import failed.
        forward_signals(signals_fd)  # Importing the app may have replaced the handlers.
        logs.configure(launch.log_level, launch.log_format)
        sys.setswitchinterval(_SWITCH_INTERVAL)
        gc.freeze()
        bytes(_KEPT_MEMORY)
        engine = Launcher(
            app, launch.settings, owner, SharedState(launch.settings.concurrency, board_fd)
        )
        owner.hand_over(engine, app.producer.store.address.url)
        engine.run()
    except BaseException as error:
        if isinstance(error, Error) and monkey_patch():
            channel.send("failed", str(error))
            os._exit(1)  # An orderly exit needs real threads too.
        code = 1
        with suppress(MemoryError):
            channel.send(
                "failed", _explain(error, engine).encode(errors="backslashreplace").decode()
            )
    else:
        code = 0
    if engine is not None and engine.unfinished:
        kill_descendants()
    deadline = engine.deadline if engine else None
    exit_process(code, deadline or monotonic() + launch.settings.timeout)


if __name__ == "__main__":
    main()
