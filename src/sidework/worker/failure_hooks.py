"""Calls the error and dead hooks of a failed job, each in its own copy of the job's context."""

import contextvars
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple

from ..context import Context
from ..core.callables import is_async, name_of
from ..core.hooks import Hook, check_result
from ..core.logs import log
from ..core.run import Run
from ..core.threads import RESET_THREAD
from .event_loop import EventLoop, awaited
from .job_logger import log_error

HOOK_SECONDS = 30.0  # How long a slot waits for one hook.
_THREAD_RETRY_DELAY = 0.1


class Failure(NamedTuple):
    """A failed attempt, with the hooks that have yet to be called for it."""

    run: Run
    error: BaseException
    variables: contextvars.Context
    hooks: deque[Hook]


class _HookCall(NamedTuple):
    """A hook that the thread of a sync job is in."""

    hook: Hook
    failure: Failure
    deadline: float


class SlotTaken(BaseException):
    """A hook has returned so late that another thread has taken over its slot."""


class FailureHooks:
    """Calls the hooks of failed jobs.

    An overdue hook is not stopped: its slot goes on without it.
    """

    def __init__(self, loop: EventLoop) -> None:
        self._loop = loop
        # By thread id. The thread that pops an entry owns the slot from then on.
        self._calls: dict[int, _HookCall] = {}

    def call(self, failure: Failure) -> None:
        """Call the hooks of a sync job on this thread. Raises SlotTaken if one was overdue."""
        thread = threading.get_ident()
        while failure.hooks:
            hook = failure.hooks.popleft()
            self._calls[thread] = _HookCall(hook, failure, monotonic() + HOOK_SECONDS)
            try:
                failure.variables.copy().run(self._call_one, hook, failure)
            finally:
                if self._calls.pop(thread, None) is None:
                    raise SlotTaken

    def take_overdue(self, now: float) -> list[Failure]:
        """Take over the failures of sync jobs whose current hook is overdue at `now`.

        The caller must call their remaining hooks, and then finish their runs.
        """
        overdue = []
        for thread, call in self._calls.copy().items():
            if call.deadline <= now and (taken := self._calls.pop(thread, None)):
                _log_overdue(taken.hook, taken.failure.run)
                overdue.append(taken.failure)
        return overdue

    async def acall(self, failure: Failure) -> None:
        """Call the hooks of an async job: async ones as tasks, and sync ones on threads."""
        asyncio = sys.modules["asyncio"]
        for hook in failure.hooks:
            task = self._loop.start_task(self._acall_one(hook, failure), failure.variables.copy())
            try:
                await asyncio.wait([task], timeout=HOOK_SECONDS)
                if task.done():
                    task.result()
                else:
                    _log_overdue(hook, failure.run)
            except asyncio.CancelledError:
                if task.done():
                    log_error("The hook %s failed", name_of(hook))
                else:
                    _log_overdue(hook, failure.run)

    def _call_one(self, hook: Hook, failure: Failure) -> None:
        reset_thread = RESET_THREAD.get()
        try:
            reset_thread()
            try:
                check_result(hook, self._loop.resolve(hook(Context(failure.run), failure.error)))
            finally:
                reset_thread()
        except BaseException:
            log_error("The hook %s failed", name_of(hook))

    async def _acall_one(self, hook: Hook, failure: Failure) -> None:
        try:
            if is_async(hook):
                check_result(hook, await awaited(await hook(Context(failure.run), failure.error)))
            else:
                await self._on_thread(contextvars.copy_context().run, self._call_one, hook, failure)
        except BaseException:
            log_error("The hook %s failed", name_of(hook))

    async def _on_thread(self, function: Callable[..., object], *args: Any) -> None:
        """Call a function on a thread. If no thread can be started, wait until one can."""
        asyncio = sys.modules["asyncio"]
        while True:
            try:
                future = self._loop.hook_threads.submit(function, *args)
            except RuntimeError:
                await asyncio.sleep(_THREAD_RETRY_DELAY)
            else:
                await asyncio.wrap_future(future)
                return


def _log_overdue(hook: Hook, run: Run) -> None:
    with suppress(Exception):  # A log handler that raises must not cost the slot.
        log.error(
            "The hook %s has not returned in time for %s, so the worker goes on without it",
            name_of(hook),
            run.label,
        )
