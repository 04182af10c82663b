"""Threads for blocking calls, of which some may never return."""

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

# Middleware may set a function to be called before and after each sync hook, on its thread.
RESET_THREAD: ContextVar[Callable[[], None]] = ContextVar("sidework.reset", default=lambda: None)


class WorkerThread(threading.Thread):
    """A thread that sidework has started. It has an empty context, and never delays an exit."""

    call: "_Call | None" = None  # The call of a ThreadPool that it is making.

    def __init__(self, name: str, target: Callable[..., object], *args: Any) -> None:
        super().__init__(target=Context().run, args=(target, *args), name=name, daemon=True)


class ThreadPool(ThreadPoolExecutor):
    """Runs up to `limit` calls at once, not counting those that their callers have cancelled.

    It has that base class only because an event loop accepts no other as its default executor.
    """

    def __init__(self, name: str, limit: float) -> None:
        self._name, self._limit, self._closed = name, limit, False
        self._reset()

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Future[Any]":
        """Raises RuntimeError if the pool has no thread for the call and cannot start one."""
        if self._pid != os.getpid():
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
        self._pid, self._changed = os.getpid(), threading.Condition()
        self._waiting: deque[_Call] = deque()
        self._running: set[_Call] = set()  # Without the cancelled ones.
        self._idle = 0

    def _find_thread(self) -> None:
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
        with self._changed:
            self._running.discard(call)
            try:
                self._find_thread()
                return
            except RuntimeError as error:
                failure, stranded, self._waiting = error, self._waiting, deque()
        for each in stranded:
            if each.set_running_or_notify_cancel():
                each.set_exception(failure)

    def _serve(self) -> None:
        thread: Any = threading.current_thread()
        while (call := self._take()) is not None:
            thread.call = call
            finish = call.run()
            thread.call = None
            with self._changed:  # Before the caller hears, so that its next call finds this thread.
                self._running.discard(call)
                self._idle += 1
            finish()
            del call, finish

    def _take(self) -> "_Call | None":
        with self._changed:
            expired = False
            while not (self._waiting and len(self._running) < self._limit):
                if expired or self._closed:
                    self._idle -= 1
                    return None
                expired = not self._changed.wait(_IDLE_SECONDS)
            self._idle -= 1
            self._running.add(call := self._waiting.popleft())
            return call


class _Call(Future[Any]):
    """A future that tells its pool when it is cancelled too late to stop the call."""

    def __init__(self, pool: ThreadPool, fn: Callable[[], Any]) -> None:
        super().__init__()
        self._pool, self._fn = pool, fn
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
