"""Runs one job and decides its move. It stores nothing: the exchange does that."""

from collections import deque
from contextvars import Context as Variables
from contextvars import copy_context
from typing import Any

from ..app import App
from ..context import Context
from ..core.callables import UNSTARTED
from ..core.errors import ArgumentError
from ..core.middleware import MiddlewareChain
from ..core.run import Run
from ..ipc.shared_state import SharedState
from .beginning import begin
from .ending import fail, succeed
from .event_loop import EventLoop, awaited
from .failure_hooks import Failure, FailureHooks
from .timeouts import Timeout


class Executor:
    """`run` and `arun` differ only in how they wait. Each call needs a new, empty context."""

    def __init__(self, app: App, shared: SharedState, loop: EventLoop) -> None:
        self._app, self._shared, self._loop = app, shared, loop
        self._middleware = app.middleware
        self.hooks = FailureHooks(loop)

    def run(self, run: Run) -> None:
        variables = None
        try:
            if (loading := begin(self._app, run)) is not None:
                run.worker.store.run(loading)
            if not self._middleware:
                result = self._call(run)
            else:
                with MiddlewareChain(self._middleware, Context(run)) as chain:
                    if chain.open:
                        try:
                            chain.result = self._call(run)
                        except BaseException:
                            variables = copy_context()  # Before the middleware resets any.
                            raise
                result = chain.result
            succeed(run, result)
        except BaseException as error:
            if failure := self._fail(run, error, variables):
                self.hooks.call(failure)
        finally:
            if run.sessions:
                run.close_sessions()

    async def arun(self, run: Run) -> None:
        variables = None
        try:
            if (loading := begin(self._app, run)) is not None:
                await run.worker.store.arun(loading)
            if not self._middleware and run.job.options.timeout is None:
                if (result := await run.job.fn(*run.args, **run.kwargs)) is not None:
                    result = _checked(run, await awaited(result))
            else:
                with MiddlewareChain(self._middleware, Context(run)) as chain:
                    if chain.open:
                        try:
                            chain.result = await self._acall(run)
                        except BaseException:
                            variables = copy_context()
                            raise
                result = chain.result
            succeed(run, result)
        except BaseException as error:
            if failure := self._fail(run, error, variables):
                await self.hooks.acall(failure)
        finally:
            if run.sessions:
                run.close_sessions()

    def _fail(self, run: Run, error: BaseException, variables: Variables | None) -> Failure | None:
        if not (hooks := fail(self._app, run, error)):
            return None
        run.close_sessions()  # Or a hook could commit the job's changes, or wait for its locks.
        return Failure(run, error, variables or copy_context(), deque(hooks))

    def _call(self, run: Run) -> Any:
        job = run.job
        if (timeout := job.options.timeout) is None:
            result = job.fn(*run.args, **run.kwargs)
            # A sync decorator around an async def: the work is still to be done.
            return None if result is None else _checked(run, self._loop.settle(result))
        with Timeout(run, timeout, self._shared):
            return _checked(run, self._loop.settle(job.fn(*run.args, **run.kwargs)))

    async def _acall(self, run: Run) -> Any:
        job = run.job
        if (timeout := job.options.timeout) is None:
            result = await job.fn(*run.args, **run.kwargs)
            return None if result is None else _checked(run, await awaited(result))
        with Timeout(run, timeout, self._shared):
            result = await job.fn(*run.args, **run.kwargs)
            return None if result is None else _checked(run, await awaited(result))


def _checked(run: Run, result: Any) -> Any:
    if isinstance(result, UNSTARTED):
        raise ArgumentError(
            f"{run.job.name} returned a generator, whose work has not been done. "
            "Remove the yield, or loop over the generator in the job."
        )
    return result
