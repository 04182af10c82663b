"""Stops a job that has run past its `timeout`. If that fails, the supervisor ends the process."""

import sys
import threading
from time import monotonic
from types import TracebackType

from ..core.errors import JobTimeout
from ..core.run import Run
from ..ipc.shared_state import SharedState


def timeout_error(seconds: float | None) -> JobTimeout:
    """Return the error with which a job fails when it times out."""
    return JobTimeout(f"ran for longer than its timeout of {seconds or 0:g} s")


def raise_in_thread(thread: int, error_type: type[BaseException] | None) -> None:
    """Raise an error in another thread when it next runs Python code. None withdraws the error."""
    import ctypes

    error = None if error_type is None else ctypes.py_object(error_type)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), error)


class _Timeout:
    """A context manager around a job's function.

    Once it has expired, the block raises JobTimeout, even if the job catches the error and returns.
    """

    __slots__ = ("_deadline", "_run", "_seconds", "_shared", "_thread")

    def __init__(self, run: Run, seconds: float, shared: SharedState) -> None:
        self._run = run
        self._seconds = seconds
        self._shared = shared
        self._thread = threading.get_ident()
        self._deadline = monotonic() + seconds

    def _share_deadline(self) -> None:
        """Tell the supervisor the deadline, and the thread whose stack to report after it."""
        self._shared.threads[self._run.slot] = self._thread
        self._shared.deadlines[self._run.slot] = self._deadline

    def _mark_expired(self) -> None:
        self._run.stop_reason = "timeout"
        # However late this is, the job gets its full time to unwind, counted from now.
        self._shared.deadlines[self._run.slot] = monotonic()


class ThreadTimeout(_Timeout):
    """The timeout of a sync job. Another thread must call `expire_if_due` regularly."""

    __slots__ = ("_active", "_lock")

    def __enter__(self) -> None:
        # The lock keeps the error from arriving in whatever the thread does after the job.
        self._lock = threading.Lock()
        self._active = True
        self._share_deadline()
        self._run.timeout = self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self.cancel()
        if self._run.stop_reason == "timeout":
            raise timeout_error(self._seconds).with_traceback(traceback) from None

    def expire_if_due(self, now: float) -> None:
        """Raise JobTimeout in the job's thread, if the deadline has passed."""
        if now < self._deadline:
            return
        with self._lock:
            if self._active and self._run.stop_reason is None:
                self._mark_expired()
                raise_in_thread(self._thread, JobTimeout)

    def cancel(self) -> None:
        """Keep the timeout from expiring, and withdraw its error if that has not arrived yet."""
        with self._lock:
            self._active = False
            if self._run.stop_reason == "timeout":
                raise_in_thread(self._thread, None)
        self._shared.deadlines[self._run.slot] = 0


class TaskTimeout(_Timeout):
    """The timeout of an async job. A timer on the event loop cancels the job's task."""

    __slots__ = ("_task", "_timer")

    def __enter__(self) -> None:
        self._share_deadline()
        self._task = sys.modules["asyncio"].current_task()
        self._timer = self._task.get_loop().call_later(self._seconds, self._expire)

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self._timer.cancel()
        self._shared.deadlines[self._run.slot] = 0
        if self._run.stop_reason == "timeout":
            self._task.uncancel()
            raise timeout_error(self._seconds).with_traceback(traceback) from None

    def _expire(self) -> None:
        if self._run.stop_reason is None:
            self._mark_expired()
            self._task.cancel()
