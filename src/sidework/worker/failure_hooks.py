"""Calls the error and dead hooks of a failed job, each in its own copy of the job's context."""

import sys
import threading
from collections import deque
from contextvars import Context as Variables
from contextvars import copy_context
from time import monotonic
from typing import Any, NamedTuple

from ..context import Context
from ..core.callables import is_async, name_of
from ..core.hooks import Hook, check_result
from ..core.logs import log
from ..core.run import Run
from ..core.threads import RESET_THREAD
from .event_loop import EventLoop, awaited
from .guards import log_error

HOOK_SECONDS = 30.0  # How long a slot waits for one hook.
_THREAD_RETRY = 0.1


class Failure(NamedTuple):
    """A failed attempt, with the hooks that have yet to be called for it."""

    run: Run
    error: BaseException
    variables: Variables
    hooks: deque[Hook]


class SlotTaken(BaseException):
    """A hook has returned so late that another thread has taken over its slot."""


class FailureHooks:
    """A hook that is overdue is not stopped. The slot goes on without it."""

    def __init__(self, loop: EventLoop) -> None:
        self._loop = loop
        # By thread, the hook that a sync job is in. Whoever pops an entry goes on with its slot.
        self.calling: dict[int, tuple[float, Hook, Failure]] = {}

    def call(self, failure: Failure) -> None:
        """Call the hooks on this thread. Raises SlotTaken."""
        thread = threading.get_ident()
        while failure.hooks:
            hook = failure.hooks.popleft()
            self.calling[thread] = (monotonic() + HOOK_SECONDS, hook, failure)
            try:
                failure.variables.copy().run(self._call_one, hook, failure)
            finally:
                if self.calling.pop(thread, None) is None:
                    raise SlotTaken

    def take_overdue(self, ending: bool = False) -> list[Failure]:
        """Take over the failures that have been in one hook too long, or all if the worker ends."""
        now, overdue = monotonic(), []
        for thread, (deadline, _, _) in self.calling.copy().items():
            if (ending or deadline <= now) and (entry := self.calling.pop(thread, None)):
                _log_overdue(entry[1], entry[2].run)
                overdue.append(entry[2])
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
                check_result(hook, self._loop.settle(hook(Context(failure.run), failure.error)))
            finally:
                reset_thread()
        except BaseException:
            log_error("The hook %s failed", name_of(hook))

    async def _acall_one(self, hook: Hook, failure: Failure) -> None:
        try:
            if is_async(hook):
                check_result(hook, await awaited(await hook(Context(failure.run), failure.error)))
            else:
                await self._on_thread(copy_context().run, self._call_one, hook, failure)
        except BaseException:
            log_error("The hook %s failed", name_of(hook))

    async def _on_thread(self, *call: Any) -> None:
        asyncio = sys.modules["asyncio"]
        while True:
            try:
                future = self._loop.hook_threads.submit(*call)
            except RuntimeError:
                await asyncio.sleep(_THREAD_RETRY)
            else:
                await asyncio.wrap_future(future)
                return


def _log_overdue(hook: Hook, run: Run) -> None:
    try:
        log.error(
            "The hook %s has not returned in time for %s, so the worker goes on without it",
            *(name_of(hook), run.label),
        )
    except Exception:
        return  # A handler that raises must not cost the slot.
