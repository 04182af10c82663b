"""Keeps a process that a job has forked from carrying on as a copy of the worker."""

import os
import signal
import socket
import sys
import threading
import traceback
from contextlib import suppress
from typing import Any

from ...core.errors import Interrupted
from ...core.run import CURRENT, Run
from ...ipc.signals import SIGNALS

_forked_in: Run | None = None  # In a forked child, the job that forked it.


def exit_if_forked(run: Run, error: BaseException) -> None:
    """Exit as a script would, if this is a forked child that has left the job's function."""
    if run is not _forked_in:
        return
    with suppress(Exception):
        if not isinstance(error, SystemExit | Interrupted):
            traceback.print_exception(error)
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(_exit_code(error))


def _exit_code(error: BaseException) -> int:
    if isinstance(error, Interrupted):  # The function has returned: see `_record_fork`.
        return 0
    if not isinstance(error, SystemExit):
        return 1
    if error.code is None:
        return 0
    return error.code if isinstance(error.code, int) else 1


def detach_forked_children(channel: socket.socket) -> None:
    """Make forked children handle signals as usual, and close their socket to the supervisor."""
    masks: dict[int, Any] = {}  # By the id of the thread that forks.

    def block_signals() -> None:
        masks[threading.get_ident()] = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)

    def unblock_signals() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, masks.pop(threading.get_ident(), ()))

    def detach() -> None:
        signal.set_wakeup_fd(-1)
        for number in SIGNALS:
            handler = signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
            signal.signal(number, handler)
        channel.close()
        unblock_signals()

    os.register_at_fork(
        before=block_signals, after_in_parent=unblock_signals, after_in_child=detach
    )


def _record_fork() -> None:
    global _forked_in
    _forked_in = CURRENT.get()
    if _forked_in is not None:
        # A plain return now raises Interrupted, so the path of a success needs no check for forks.
        _forked_in.stop_delivered = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_record_fork)
