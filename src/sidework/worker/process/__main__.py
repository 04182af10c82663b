"""The entry point of a worker process: it sets the process up, loads the app and runs it."""

import faulthandler
import gc
import os
import signal
import socket
import sys
import traceback
from contextlib import suppress
from time import monotonic
from typing import NoReturn

import msgspec

from ...app import App
from ...core import logs
from ...core.errors import Error
from ...core.logs import streams
from ...ipc.channel import Channel, LaunchConfig
from ...ipc.messages import Failed, decode_command
from ...ipc.processes import kill_descendants
from ...ipc.shared_state import SharedState
from ...ipc.signals import DUMP_SIGNAL, forward_signals
from ..guards.forks import detach_forked_children
from ..guards.interpreter import guard_recursion_limit
from ..guards.monkey_patching import find_monkey_patch, refuse_monkey_patching
from ..launcher import Launcher
from ..loading import explain_failure, load_app
from . import orphan_watchdog
from .exiting import ProcessExit
from .runtime import SupervisedRuntime

# The fetcher needs the GIL to acknowledge a job, and by default a busy job can keep it for 5 ms.
_SWITCH_INTERVAL = 0.001
# glibc keeps twice as much free memory as the largest block that it has freed. Getting fresh pages
# for each large payload would cost more than decoding it.
_KEPT_MEMORY = 8 << 20


def main() -> NoReturn:
    """Run a worker. The arguments are four descriptors that the supervisor has passed down."""
    descriptors = [int(argument) for argument in sys.argv[1:]]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    channel_fd, signals_fd, stacks_fd, shared_fd = descriptors
    config = msgspec.json.decode(os.environ.pop("_SIDEWORK_LAUNCH"), type=LaunchConfig)
    channel = Channel(socket.socket(fileno=channel_fd), decode_command)

    forward_signals(signals_fd)
    detach_forked_children(channel.socket)
    faulthandler.register(DUMP_SIGNAL, stacks_fd)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [DUMP_SIGNAL])
    orphan_watchdog.arm()
    logs.open_output(config.log_format)
    streams.replace(logs.dropped_notice)
    process_exit = ProcessExit()
    runtime = SupervisedRuntime(channel, config, signals_fd)
    runtime.on_check(busy=0, stopping=False)

    launcher, code = None, 0
    try:
        app = _load_app(config, signals_fd)
        _tune_interpreter()
        shared = SharedState(config.settings.concurrency, shared_fd)
        launcher = Launcher(app, config.settings, runtime, shared)
        runtime.attach(launcher, app.producer.store.address.url)
        launcher.run()
    except BaseException as error:
        if isinstance(error, Error) and find_monkey_patch():
            channel.send(Failed(str(error)))
            os._exit(1)  # An orderly exit needs real threads too.
        code = 1
        with suppress(MemoryError):
            reason = _explain(error, launcher).encode(errors="backslashreplace").decode()
            channel.send(Failed(reason))

    if launcher is not None and launcher.has_unfinished_jobs:
        kill_descendants()
    deadline = launcher.deadline if launcher else None
    process_exit.exit(code, deadline or monotonic() + config.settings.timeout)


def _load_app(config: LaunchConfig, signals_fd: int) -> App:
    """Import the app, and restore what the import may have changed."""
    logs.tag_records()
    guard_recursion_limit()  # Before the app can import the unguarded function.
    try:
        app = load_app(config.app)
    finally:
        refuse_monkey_patching()  # The patch may be why the import failed.
    forward_signals(signals_fd)
    logs.configure(config.log_level, config.log_format)
    return app


def _tune_interpreter() -> None:
    sys.setswitchinterval(_SWITCH_INTERVAL)
    gc.freeze()
    bytes(_KEPT_MEMORY)  # Allocates a block of that size, and frees it.


def _explain(error: BaseException, launcher: Launcher | None) -> str:
    if launcher is None or not launcher.has_started or isinstance(error, Error):
        return explain_failure(error)
    details = "".join(traceback.format_exception(error)).rstrip()
    return f"Worker {os.getpid()} has stopped because of an error inside sidework.\n{details}"


if __name__ == "__main__":
    main()
