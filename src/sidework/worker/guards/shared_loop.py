"""The worker's own event loop, which no job can close or change for the jobs after it."""

import asyncio
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from contextvars import Context
from typing import Any

import uvloop

from ...core.run import CURRENT, Run
from ...core.threads import ThreadPool

_DESCRIPTORS = 12  # More than libuv opens for a loop.


class SharedLoop(uvloop.Loop):
    """A uvloop loop that restores a setting when the job that changed it ends.

    A setting that is changed outside any job, as by a startup hook, stays.
    """

    def __init__(self) -> None:
        super().__init__()
        self._settings: dict[str, Any] = {}  # The values to restore, by the setter's name.
        self.changes: list[tuple[Run, Callable[[Any], None]]] = []
        threads = min(32, (os.cpu_count() or 1) + 4)  # As in asyncio.
        self.set_default_executor(ThreadPool("asyncio", threads))

    def set_default_executor(self, executor: Any) -> None:
        self._change(super().set_default_executor, executor)

    def set_task_factory(self, factory: Any) -> None:
        self._change(super().set_task_factory, factory)

    def set_exception_handler(self, handler: Any) -> None:
        self._change(super().set_exception_handler, handler)

    def close(self) -> None:
        _refuse_in_job("close")
        super().close()

    async def shutdown_default_executor(self, *args: Any, **kwargs: Any) -> None:
        _refuse_in_job("shutdown_default_executor")
        if executor := self._settings.get("set_default_executor"):
            executor.shutdown(wait=False)

    async def shutdown_asyncgens(self) -> None:
        _refuse_in_job("shutdown_asyncgens")
        await super().shutdown_asyncgens()

    def undo_changes(self) -> None:
        """Restore the settings that were changed by jobs that have ended."""
        for run, setter in self.changes[:]:
            if run.elapsed:
                self.changes.remove((run, setter))
                setter(self._settings.get(setter.__name__))

    def _change(self, setter: Callable[[Any], None], value: Any) -> None:
        setter(value)
        if (run := CURRENT.get()) is None:
            self._settings[setter.__name__] = value
            return
        self.changes.append((run, setter))
        if (task := asyncio.current_task(self)) is not None:
            task.add_done_callback(lambda _: self.undo_changes())


def new_loop() -> SharedLoop:
    """Create a loop. Raises OSError if too few descriptors are free, where libuv would abort."""
    with ExitStack() as stack:
        for _ in range(_DESCRIPTORS):
            stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
    return Context().run(SharedLoop)


def discard(loop: asyncio.AbstractEventLoop) -> None:
    """Close a loop that has never run."""
    with suppress(Exception):
        Context().run(loop.close)


def _refuse_in_job(method: str) -> None:
    if CURRENT.get() is not None:
        raise RuntimeError(
            f"A job cannot call {method}() on the event loop, which all jobs share. "
            "Remove the call."
        )
