"""The threads that sidework starts, and a pool for blocking calls that may never return."""

import mmap
import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import Context, ContextVar
from functools import partial
from typing import Any

from .run import CURRENT

_IDLE_SECONDS = 30.0
_START_SECONDS = 1.0
_START_BYTES = 1 << 20  # More than a new thread needs, beside its stack, to run Python code.

# Middleware may set a function to be called before and after each sync hook, on its thread.
RESET_THREAD: ContextVar[Callable[[], None]] = ContextVar("sidework.reset", default=lambda: None)


class WorkerThread(threading.Thread):
    """A thread that sidework has started. It has an empty context, and never delays an exit."""

    call: "_Call | None" = None  # The call of a ThreadPool that it is making.

    def __init__(self, name: str, target: Callable[..., object], *args: Any) -> None:
        super().__init__(target=Context().run, args=(target, *args), name=name, daemon=True)
        self._started = _StartEvent()  # Replaces the event that `Thread.start` waits for.
        self._start_decided = threading.Lock()  # Taken by the new thread, or by `start` giving up.

    def start(self) -> None:
        """Start the thread. Raises RuntimeError if the process is short of threads or memory.

        A thread that finds no memory for its first frame dies silently, and `Thread.start` would
        wait for it for ever.
        """
        try:
            mmap.mmap(-1, _START_BYTES).close()
            super().start()
        except (OSError, MemoryError) as error:
            if self._start_decided.acquire(blocking=False):
                raise RuntimeError("can't start new thread: out of memory") from error

    def run(self) -> None:
        if self._start_decided.acquire(blocking=False):
            super().run()


class _StartEvent(threading.Event):
    """The event that a new thread sets. Waiting for it raises TimeoutError if it never does."""

    def wait(self, timeout: float | None = None) -> bool:
        # Twice, because a job that holds the GIL can use up the first wait.
        if super().wait(_START_SECONDS) or super().wait(_START_SECONDS):
            return True
        raise TimeoutError("the thread did not start")


class ThreadPool(ThreadPoolExecutor):
    """A thread pool that runs up to `limit` calls at once, not counting the cancelled ones.

    It subclasses ThreadPoolExecutor only because an event loop accepts no other default executor.
    """

    def __init__(self, name: str, limit: float) -> None:
        self._name = name
        self._limit = limit
        self._closed = False
        self._reset()

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Future[Any]":
        """Queue a call. Raises RuntimeError if the pool has no thread and cannot start one."""
        if self._pid != os.getpid():  # The threads are gone in a forked child.
            self._reset()
        call = _Call(self, partial(fn, *args, **kwargs))
        with self._changed:
            self._waiting.append(call)
            try:
                self._find_thread()
            except BaseException:
                self._waiting.pop()
                raise
        return call

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Let each thread end once it has nothing to do. This never waits."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._changed = threading.Condition()
        self._waiting: deque[_Call] = deque()
        self._running: set[_Call] = set()  # Without the cancelled ones.
        self._idle = 0  # The number of threads without a call.

    def _find_thread(self) -> None:
        """Wake or start a thread for the waiting calls. The caller holds the lock."""
        startable = min(len(self._waiting), self._limit - len(self._running))
        if startable <= self._idle:
            self._changed.notify()
            return
        try:
            WorkerThread(self._name, self._serve).start()
            self._idle += 1
        except RuntimeError:
            if not (self._running or self._idle):
                raise

    def _abandon(self, call: "_Call") -> None:
        """Stop counting a running call. If no thread is left for the waiting ones, fail them."""
        with self._changed:
            self._running.discard(call)
            try:
                self._find_thread()
                return
            except RuntimeError as error:
                failure = error
                waiting, self._waiting = self._waiting, deque()
        for each in waiting:
            if each.set_running_or_notify_cancel():
                each.set_exception(failure)

    def _serve(self) -> None:
        thread: Any = threading.current_thread()
        while (call := self._take()) is not None:
            thread.call = call
            publish = call.run()
            thread.call = None
            # This comes before the caller gets its result, so that its next call finds this thread.
            with self._changed:
                self._running.discard(call)
                self._idle += 1
            publish()
            del call, publish  # An idle thread must not keep the result alive.

    def _take(self) -> "_Call | None":
        """Wait for a call that may start. Returns None if the thread should end."""
        with self._changed:
            expired = False
            while not (self._waiting and len(self._running) < self._limit):
                if expired or self._closed:
                    self._idle -= 1
                    return None
                expired = not self._changed.wait(_IDLE_SECONDS)
            self._idle -= 1
            call = self._waiting.popleft()
            self._running.add(call)
            return call


class _Call(Future[Any]):
    """A future that tells its pool when it is cancelled too late to stop the call."""

    def __init__(self, pool: ThreadPool, fn: Callable[[], Any]) -> None:
        super().__init__()
        self._pool = pool
        self._fn = fn
        self.caller = CURRENT.get()  # The job, which `run_in_executor` does not pass on.

    def cancel(self) -> bool:
        cancelled = super().cancel()
        if not cancelled and self.running():
            self._pool._abandon(self)
        return cancelled

    def run(self) -> Callable[[], None]:
        """Make the call, and return a function that publishes its outcome."""
        if not self.set_running_or_notify_cancel():
            return lambda: None
        try:
            return partial(self.set_result, Context().run(self._fn))
        except BaseException as error:
            return partial(self.set_exception, error)
        finally:
            del self._fn
