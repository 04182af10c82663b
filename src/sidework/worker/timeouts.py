"""Ends a job that has run past its `timeout`. If that fails, the supervisor ends the process."""

import sys
import threading
import time
from typing import Any

from ..core.errors import JobTimeout
from ..core.run import Run
from ..ipc.shared_state import SharedState


def raise_in(thread: int, kind: type[BaseException] | None) -> None:
    """Raise in another thread when it next runs Python code; with None, call that off."""
    import ctypes

    ctypes.pythonapi.PyThreadState_SetAsyncExc(
        ctypes.c_ulong(thread), kind and ctypes.py_object(kind)
    )


def timed_out(seconds: float | None) -> JobTimeout:
    return JobTimeout(f"ran for longer than its timeout of {seconds or 0:g} s")


class Timeout:
    """A context manager around the job's function. Once it has rung, the job has failed, whatever it does."""

    __slots__ = ("_armed", "_lock", "_run", "_seconds", "_shared", "_thread", "_timer", "deadline")

    def __init__(self, run: Run, seconds: float, shared: SharedState) -> None:
        self._run, self._seconds, self._shared = run, seconds, shared
        self._lock, self._armed = threading.Lock(), True
        self._thread = threading.get_ident()
        self._timer: Any = None
        self.deadline = time.monotonic() + seconds

    def __enter__(self) -> None:
        slot = self._run.slot
        self._shared.threads[slot], self._shared.deadlines[slot] = self._thread, self.deadline
        if self._run.job.is_async:
            task = sys.modules["asyncio"].current_task()
            self._timer = task.get_loop().call_later(self._seconds, self._cancel, task)
        else:
            self._run.alarm = self  # The worker's watch rings it.

    def __exit__(self, kind: object, error: BaseException | None, traceback: Any) -> None:
        self.disarm()
        if self._run.stop_reason == "timeout":
            if self._timer is not None:
                sys.modules["asyncio"].current_task().uncancel()
            raise timed_out(self._seconds).with_traceback(traceback) from None

    def ring(self) -> None:
        """Raise in the job's thread. The lock keeps that from landing in whatever the thread does next."""
        with self._lock:
            if self._armed and self._run.stop_reason is None:
                self._halt()
                raise_in(self._thread, JobTimeout)

    def disarm(self) -> None:
        with self._lock:
            self._armed = False
            if self._timer is not None:
                self._timer.cancel()
            elif self._run.stop_reason == "timeout":
                raise_in(self._thread, None)
        self._shared.deadlines[self._run.slot] = 0

    def _cancel(self, task: Any) -> None:
        if self._run.stop_reason is None:
            self._halt()
            task.cancel()

    def _halt(self) -> None:
        self._run.stop_reason = "timeout"
        self._shared.deadlines[self._run.slot] = (
            time.monotonic()
        )  # However late this is, the job gets its time to end.
