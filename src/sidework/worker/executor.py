"""Runs one job and decides its move. It stores nothing: the exchange does that."""

import inspect
import logging
import sys
from time import monotonic
from typing import Any

import msgspec

from ..app import App
from ..context import Context
from ..core import outcomes
from ..core.board import Board
from ..core.definition import Definition
from ..core.errors import Interrupted, Snooze, UnknownJob, WorkerLost, suggest
from ..core.failures import with_stack
from ..core.hooks import Hook
from ..core.logs import job_log, log
from ..core.middleware import Chain
from ..core.options import Options
from ..core.payload import Payload
from ..core.run import CURRENT, PUT_BACK, Move, Run
from .alarm import Alarm, timed_out
from .job_lines import log_end
from .loop import Loop

# Stand-ins, so that every claim can take the same path through a slot.
NO_JOB = Definition(lambda: None, Options())
NO_PAYLOAD = Payload("", msgspec.Raw())


class _Skipped(Exception):
    """The job is not to be started, and its move is decided."""

    def __init__(self, move: Move) -> None:
        self.move = move


class Executor:
    """`run` and `arun` differ only in how they call the user's functions. Each needs a context of its own."""

    def __init__(self, app: App, board: Board, loop: Loop) -> None:
        self._app, self._board, self._loop = app, board, loop
        self._middleware = app.middleware

    def run(self, run: Run) -> None:
        try:
            self._begin(run)
            if not self._middleware:
                self._call(run)
            else:
                with Chain(self._middleware, Context(run)) as chain:
                    if chain.open:
                        chain.result = self._call(run)
            self._succeed(run)
        except BaseException as error:
            for hook in self._fail(run, error):
                try:
                    self._call_hook(hook, run, error)
                except BaseException:
                    log.exception("The hook %s failed", _name(hook))

    async def arun(self, run: Run) -> None:
        try:
            self._begin(run)
            if not self._middleware:
                await self._acall(run)
            else:
                with Chain(self._middleware, Context(run)) as chain:
                    if chain.open:
                        chain.result = await self._acall(run)
            self._succeed(run)
        except BaseException as error:
            for hook in self._fail(run, error):
                try:
                    if inspect.iscoroutinefunction(hook):
                        await hook(Context(run), error)
                    else:
                        await sys.modules["asyncio"].to_thread(self._call_hook, hook, run, error)
                except BaseException:
                    log.exception("The hook %s failed", _name(hook))

    def _call_hook(self, hook: Hook, run: Run, error: BaseException) -> None:
        self._loop.settle(hook(Context(run), error))

    def _call(self, run: Run) -> Any:
        job = run.job
        if (timeout := job.options.timeout) is None:
            result = job.fn(*run.args, **run.kwargs)
            # A sync decorator around an async def: the work is still to be done.
            return None if result is None else self._loop.settle(result)
        with Alarm(run, timeout, self._board):
            return self._loop.settle(job.fn(*run.args, **run.kwargs))

    def _acall(self, run: Run) -> Any:
        if (timeout := run.job.options.timeout) is None:
            return run.job.fn(*run.args, **run.kwargs)
        return self._acall_within(timeout, run)

    async def _acall_within(self, timeout: float, run: Run) -> Any:
        with Alarm(run, timeout, self._board):
            return await run.job.fn(*run.args, **run.kwargs)

    def _begin(self, run: Run) -> None:
        """Decode the arguments, or raise the reason why the job is not to be started."""
        CURRENT.set(run)
        run.started = monotonic()
        payload = run.payload
        try:
            if run.job is NO_JOB:
                known = suggest(payload.name, self._app.definitions)
                hint = known if known.startswith("Did") else "Deploy it, or add the name to a job's aliases."
                raise UnknownJob(f"This worker has no job named {payload.name!r}. {hint}")
            run.args, run.kwargs = run.job.signature.load(payload.args, payload.kwargs)
        except UnknownJob:
            if not _is_job(run):
                raise _Skipped(Move("dead")) from None
            self._check_expiry(run)
            raise
        if payload.verdict is not None:
            raise _from_verdict(run)
        if payload.expires_at is not None:
            self._check_expiry(run)

    def _check_expiry(self, run: Run) -> None:
        if isinstance(run.payload.expires_at, int | float) and run.payload.expires_at < run.host.now():
            raise _Skipped(Move("expired"))

    def _succeed(self, run: Run) -> None:
        if run.halt == "shutdown":
            raise Interrupted  # The job swallowed the interruption, so it may be half done.
        run.elapsed = monotonic() - run.started
        if job_log.isEnabledFor(logging.INFO):
            log_end(run, None)

    def _fail(self, run: Run, error: BaseException) -> list[Hook]:
        """Set the run's move. Gives the hooks to call, which run before it is stored so that no crash skips them."""
        run.elapsed = monotonic() - run.started
        if run.alarm is not None:
            run.alarm.disarm()  # Its exception may have landed before it could.
        hooks: list[Hook] = []
        try:
            if isinstance(error, _Skipped):
                run.move = error.move
            elif run.halt in ("shutdown", "fenced"):
                run.move = PUT_BACK
            elif isinstance(error, Snooze):
                run.move = outcomes.snoozed(run, error)
            elif isinstance(error, UnknownJob) and run.kwargs is None:
                run.move = outcomes.unknown(run, error, run.host.now())
            else:
                run.move = outcomes.failed(run, error, run.host.now(), _log_backoff_fault)
            if run.move.failed:
                last = run.move.state != "retrying"
                hooks = self._app.hooks["error"] + (run.job.on_dead + self._app.hooks["dead"]) * last
        except Exception:
            log.exception("The failure of this job could not be written into it, so it goes to dead as it was")
            run.move = Move("dead", failed=True)
        log_end(run, None if isinstance(error, _Skipped) else error)
        return hooks


def _is_job(run: Run) -> bool:
    try:
        return bool(run.raw.decode() and run.payload.name) and bytes(run.payload.args).startswith(b"[")
    except UnicodeDecodeError:
        return False


def _from_verdict(run: Run) -> BaseException:
    verdict = run.payload.verdict if isinstance(run.payload.verdict, dict) else {}
    if verdict.get("kind") == "timeout":
        return with_stack(timed_out(run.job.options.timeout), verdict.get("stack", []))
    return WorkerLost("killed its worker again and again, the last time while it ran alone")


def _log_backoff_fault(error: BaseException) -> None:
    log.error("The job's backoff failed, so the default delay applies", exc_info=error)


def _name(hook: Hook) -> str:
    return getattr(hook, "__qualname__", type(hook).__name__)
