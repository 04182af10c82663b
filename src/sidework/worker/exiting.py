"""Ends a worker process: runs the app's exit handlers, but waits for no thread of a job."""

import atexit
import os
import sys
import threading
from contextlib import suppress
from queue import Empty, SimpleQueue
from time import monotonic
from typing import NoReturn

from ..core import logs
from ..core.logs import streams

_LEAST = 1.0  # Seconds for the exit handlers, when the jobs have used up all the time.
_BRIEF = 0.5  # For what has no reason to take long.


class Exit:
    """The process's way out. Its timer thread starts now, because jobs may use up the threads."""

    def __init__(self) -> None:
        self._code = 0
        self._limits: SimpleQueue[tuple[float, str | None]] = SimpleQueue()
        threading.Thread(target=self._enforce, name="sidework-exit", daemon=True).start()

    def __call__(self, code: int, deadline: float) -> NoReturn:
        """Exit with `code`. The exit handlers are cut off at `deadline`."""
        self._code = code
        with suppress(BaseException):
            if logs.handlers_block():  # `logging` would wait for them, in its own exit handler.
                deadline = 0.0
            seconds = max(deadline - monotonic(), _LEAST)
            warning = f"The exit handlers have not finished in {seconds:.1f} s, and are cut off"
            self._limits.put((seconds, warning))
            _shut_executors_down()
            atexit._run_exitfuncs()
        with suppress(BaseException):
            self._limits.put((_LEAST, None))
            logs.drain(_BRIEF)
            for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
                with suppress(Exception):  # A job may have closed or replaced it.
                    stream.flush()  # type: ignore[union-attr]
            streams.drain(_BRIEF)
        os._exit(code)

    def _enforce(self) -> NoReturn:
        seconds, warning = self._limits.get()
        try:
            with suppress(Empty):
                while True:
                    seconds, warning = self._limits.get(timeout=min(seconds, threading.TIMEOUT_MAX))
            if warning:
                logs.warn_directly(warning)
        finally:
            os._exit(self._code)


def _shut_executors_down() -> None:
    """As Python does at its exit, or their processes would stay. A stuck one delays no other."""
    closers = []
    for close in threading._threading_atexits:  # type: ignore[attr-defined]
        with suppress(RuntimeError):  # No thread can start.
            closer = threading.Thread(target=close)
            closer.start()
            closers.append(closer)
    deadline = monotonic() + _BRIEF
    for closer in closers:
        closer.join(deadline - monotonic())
