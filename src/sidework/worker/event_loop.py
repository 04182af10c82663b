"""The one event loop on which a worker runs async jobs and hooks."""

import math
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from contextvars import Context, copy_context
from types import CoroutineType
from typing import TYPE_CHECKING, Any

from ..core.threads import ThreadPool, WorkerThread
from .guards.all_tasks import hide_other_tasks
from .job_logger import log_error

if TYPE_CHECKING:
    import asyncio

    from .guards.shared_loop import SharedLoop

# A thread that waits for a lock gets no timeout or interruption until it wakes, so waits are short.
_POLL_INTERVAL = 0.05


class EventLoop:
    """A worker's event loop: the host program's if that is given, or else one of its own.

    Its own loop runs on a thread. It is created, and asyncio is imported, only when first needed.
    """

    def __init__(self, borrowed: "asyncio.AbstractEventLoop | None" = None) -> None:
        self._loop = borrowed
        if borrowed is not None:
            self._adopt(borrowed)
        self._own: SharedLoop | None = None
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()
        self._closing = False
        # For sync hooks, since jobs can fill up or replace the loop's default executor.
        self.hook_threads = ThreadPool("sidework-hook", math.inf)

    def get(self) -> "asyncio.AbstractEventLoop":
        """Return the loop. Raises if it must be created, and no thread or descriptor is free."""
        if self._loop is None:
            with self._lock:
                if self._loop is None:
                    self._loop = self._own = self._start()
        return self._loop

    def call_soon(self, callback: Callable[..., object], *args: Any) -> None:
        """Have the loop call a function in an empty context. Call it from any thread."""
        self.get().call_soon_threadsafe(callback, *args, context=Context())

    def start_task(self, work: Coroutine[Any, Any, Any], context: Context) -> "asyncio.Task[Any]":
        """Start a task without the loop's task factory, which a job may have replaced."""
        if (own := self._own) is not None and own.changes:
            own.undo_changes()
        # Without a name, Python 3.11 formats one, which costs 3% of a job that does nothing.
        return self._task_type(work, loop=self._loop, context=context, name="sidework-task")

    def resolve(self, result: Any) -> Any:
        """Return a function's result, after awaiting it on the loop if it is awaitable.

        Call it from any thread but the loop's. As with `await`, the caller then sees the context
        variables that the awaitable has set.
        """
        if not isinstance(result, Awaitable):
            return result
        context = copy_context()
        ended = threading.Event()
        tasks: list[asyncio.Task[Any]] = []

        def start() -> None:
            tasks.append(self.start_task(_outcome(result), context))
            tasks[0].add_done_callback(lambda _: ended.set(), context=Context())

        self.call_soon(start)
        try:
            while not ended.wait(_POLL_INTERVAL):
                if self.get().is_closed():
                    raise RuntimeError("The event loop was closed before the work had ended.")
        except BaseException:
            with suppress(RuntimeError):
                self.call_soon(lambda: tasks[0].cancel())
                # Until it has unwound, the work must not start again elsewhere.
                while not (ended.wait(_POLL_INTERVAL) or self.get().is_closed()):
                    pass
            raise
        finally:
            for variable, value in context.items():
                variable.set(value)
        value, error = tasks[0].result()
        if error is not None:
            raise error
        return value

    def close(self, timeout: float) -> None:
        """Stop the loop if it is the worker's own, and wait up to `timeout` for its thread."""
        self.hook_threads.shutdown()
        if self._thread is not None and self._loop is not None:
            self.call_soon(self._stop, self._loop)
            self._thread.join(timeout)

    def _adopt(self, loop: "asyncio.AbstractEventLoop") -> None:
        hide_other_tasks(loop)
        self._task_type: type[asyncio.Task[Any]] = sys.modules["asyncio"].Task

    def _start(self) -> "SharedLoop":
        from .guards.shared_loop import discard, new_loop

        loop = new_loop()
        self._adopt(loop)
        thread = WorkerThread("sidework-loop", self._run, loop)
        try:
            thread.start()
        except BaseException:
            discard(loop)
            raise
        self._thread = thread
        return loop

    def _stop(self, loop: "asyncio.AbstractEventLoop") -> None:
        # This is set on the loop's thread, or the loop could close before it is told to stop.
        self._closing = True
        loop.stop()

    def _run(self, loop: "asyncio.AbstractEventLoop") -> None:
        import asyncio

        with asyncio.Runner(loop_factory=lambda: loop):
            while not self._closing:
                try:
                    loop.run_forever()
                except BaseException:
                    log_error("A job's task tried to end the event loop, which goes on")


async def awaited(result: Any) -> Any:
    """Return a result, after awaiting it if an async decorator has left it as a coroutine."""
    while type(result) is CoroutineType:
        result = await result
    return result


async def _outcome(work: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    try:
        return await awaited(await work), None
    except BaseException as error:  # A SystemExit must not reach the loop.
        return None, error
