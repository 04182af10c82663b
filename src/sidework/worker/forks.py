"""A process that a job forks is a copy of the worker, and must not carry on as one."""

import os
import signal
import socket
import sys
import threading
import traceback
from contextlib import suppress
from typing import Any

from ..core.errors import Interrupted
from ..core.run import CURRENT, Run
from ..ipc.signals import SIGNALS

_forked_in: Run | None = None


def end_if_forked(run: Run, error: BaseException) -> None:
    """In a child that has left the job's function, exit as a script would."""
    if run is not _forked_in:
        return
    code = (
        error.code if isinstance(error, SystemExit) else 0 if isinstance(error, Interrupted) else 1
    )
    with suppress(Exception):
        if not isinstance(error, SystemExit | Interrupted):
            traceback.print_exception(error)
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(code if isinstance(code, int) else int(code is not None))


def free_forked_children(channel: socket.socket) -> None:
    """Give the children of a supervised worker ordinary signal handling, and no line to the supervisor."""
    masks: dict[int, Any] = {}

    def block() -> None:
        masks[threading.get_ident()] = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, masks.pop(threading.get_ident(), ()))

    def reset() -> None:
        signal.set_wakeup_fd(-1)
        for number in SIGNALS:
            signal.signal(
                number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
            )
        channel.close()
        unblock()

    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=reset)


def _note_fork() -> None:
    global _forked_in
    if (_forked_in := CURRENT.get()) is not None:
        _forked_in.stop_delivered = (
            True  # So a plain return takes the path of a failure, and success pays nothing.
        )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
