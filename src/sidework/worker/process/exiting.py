"""Ends a worker process: runs the app's exit handlers, but waits for no thread of a job."""

import atexit
import os
import sys
import threading
from contextlib import suppress
from queue import Empty, SimpleQueue
from time import monotonic
from typing import NamedTuple, NoReturn

from ...core import logs
from ...core.logs import streams

_MIN_TIME = 1.0  # Seconds for the exit handlers, even if the jobs have used up all the time.
_SHORT_WAIT = 0.5  # Seconds for a step that has no reason to take long.


class _Limit(NamedTuple):
    """How long the next step of the exit may take, and what to log if it takes longer."""

    seconds: float
    warning: str | None = None


class ProcessExit:
    """Exits the process within a time limit.

    The thread that enforces the limit starts at once, because jobs may later use up the threads.
    """

    def __init__(self) -> None:
        self._code = 0
        self._limits: SimpleQueue[_Limit] = SimpleQueue()
        threading.Thread(target=self._enforce, name="sidework-exit", daemon=True).start()

    def exit(self, code: int, deadline: float) -> NoReturn:
        """Exit with `code`. The exit handlers are cut off at `deadline`."""
        self._code = code
        with suppress(BaseException):
            if logs.handlers_block():  # `logging` would wait for them, in its own exit handler.
                deadline = 0.0
            seconds = max(deadline - monotonic(), _MIN_TIME)
            warning = f"The exit handlers have not finished in {seconds:.1f} s, and are cut off"
            self._limits.put(_Limit(seconds, warning))
            _shut_executors_down()
            atexit._run_exitfuncs()
        with suppress(BaseException):
            self._limits.put(_Limit(_MIN_TIME))
            logs.drain(_SHORT_WAIT)
            for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
                with suppress(Exception):  # A job may have closed or replaced it.
                    stream.flush()  # type: ignore[union-attr]
            streams.drain(_SHORT_WAIT)
        os._exit(code)

    def _enforce(self) -> NoReturn:
        limit = self._limits.get()
        try:
            with suppress(Empty):
                while True:
                    limit = self._limits.get(timeout=min(limit.seconds, threading.TIMEOUT_MAX))
            if limit.warning:
                logs.warn_directly(limit.warning)
        finally:
            os._exit(self._code)


def _shut_executors_down() -> None:
    """Shut down the `concurrent.futures` executors as Python does, or their processes would stay.

    Each gets a thread, so that one that is stuck delays no other.
    """
    closers = []
    for close in threading._threading_atexits:  # type: ignore[attr-defined]
        with suppress(RuntimeError):  # No thread can start.
            closer = threading.Thread(target=close)
            closer.start()
            closers.append(closer)
    deadline = monotonic() + _SHORT_WAIT
    for closer in closers:
        closer.join(deadline - monotonic())
