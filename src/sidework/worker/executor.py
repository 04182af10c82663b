"""Runs one attempt at a job and decides its move. It stores nothing: the fetcher does that.

An attempt has three stages, which follow in this order below:

1. Begin: decode the arguments, or find a reason not to start.
2. Call the job's function, inside the middleware and the timeout.
3. End: set the move, log one line, and after a failure call the hooks.
"""

import contextvars
from collections import deque
from functools import lru_cache
from logging import INFO
from time import monotonic
from traceback import clear_frames
from typing import Any

import msgspec

from ..app import App
from ..context import Context
from ..core import retry
from ..core.callables import UNSTARTED
from ..core.definition import Definition
from ..core.errors import ArgumentError, Interrupted, UnknownJob, WorkerLost, suggest
from ..core.hooks import Hook
from ..core.ids import new_id
from ..core.logs import job_log, log
from ..core.middleware import MiddlewareChain
from ..core.options import Options
from ..core.payload import UNREADABLE, Payload, SkimmedPayload, parse
from ..core.run import CURRENT, SUCCEEDED, Move, Run, Skipped
from ..core.snooze import Snooze
from ..core.tracebacks import Cause, readable, with_stack
from ..ipc.shared_state import SharedState
from ..storage.plans import Plan
from . import features
from .event_loop import EventLoop, awaited
from .failure_hooks import Failure, FailureHooks
from .guards.forks import exit_if_forked
from .job_logger import log_end, log_error
from .timeouts import TaskTimeout, ThreadTimeout, timeout_error

# Placeholders for an unknown job and an unreadable payload, so that both take the usual path.
NO_JOB = Definition(lambda: None, Options())
NO_PAYLOAD = Payload("", msgspec.Raw(), jid="none")

_REQUEUE = Move("queued")
_DEAD_UNCHANGED = Move("dead", failed=True)
_REQUEUE_REASONS = ("shutdown", "fenced")


class Executor:
    """Runs jobs. `run` and `arun` differ only in how they wait.

    Each call needs a new, empty `contextvars.Context`. It leaves the outcome in `run.move`.
    """

    def __init__(self, app: App, shared: SharedState, loop: EventLoop) -> None:
        self._app = app
        self._shared = shared
        self._loop = loop
        self._middleware = app.middleware
        self.hooks = FailureHooks(loop)

    def run(self, run: Run) -> None:
        """Run a sync job on this thread. Raises SlotTaken if one of its hooks is overdue."""
        variables = None
        try:
            if (preparation := _begin(self._app, run)) is not None:
                run.worker.store.run(preparation)
            if self._middleware:
                with MiddlewareChain(self._middleware, Context(run)) as chain:
                    if chain.open:
                        try:
                            chain.result = self._call(run)
                        except BaseException:
                            # For the hooks, before the middleware resets any variable.
                            variables = contextvars.copy_context()
                            raise
                result = chain.result
            elif run.job.options.timeout is not None:
                result = self._call(run)
            else:
                # What `_call` does, without the cost of one more call for every plain job.
                result = run.job.fn(*run.args, **run.kwargs)
                if result is not None:
                    result = _checked(run, self._loop.resolve(result))
            _succeed(run, result)
        except BaseException as error:
            if failure := _fail(self._app, run, error, variables):
                self.hooks.call(failure)
        finally:
            if run.sessions:
                run.close_sessions()

    async def arun(self, run: Run) -> None:
        """Run an async job in the current task."""
        variables = None
        try:
            if (preparation := _begin(self._app, run)) is not None:
                await run.worker.store.arun(preparation)
            if self._middleware:
                with MiddlewareChain(self._middleware, Context(run)) as chain:
                    if chain.open:
                        try:
                            chain.result = await self._acall(run)
                        except BaseException:
                            variables = contextvars.copy_context()
                            raise
                result = chain.result
            elif run.job.options.timeout is not None:
                result = await self._acall(run)
            else:
                result = await run.job.fn(*run.args, **run.kwargs)
                if result is not None:
                    result = _checked(run, await awaited(result))
            _succeed(run, result)
        except BaseException as error:
            if failure := _fail(self._app, run, error, variables):
                await self.hooks.acall(failure)
        finally:
            if run.sessions:
                run.close_sessions()

    def fail_internally(self, run: Run) -> None:
        """End a run for which `run` or `arun` has raised. It must not succeed or loop forever."""
        self._shared.deadlines[run.slot] = 0
        if run.move is None:
            run.move = _REQUEUE if run.stop_reason in _REQUEUE_REASONS else _DEAD_UNCHANGED
        log_error("The worker failed while it ended %s, which is now %s", run.label, run.move.state)

    def _call(self, run: Run) -> Any:
        # The result is awaitable if the job is an `async def` under a sync decorator.
        job = run.job
        if job.options.timeout is None:
            result = job.fn(*run.args, **run.kwargs)
            return None if result is None else _checked(run, self._loop.resolve(result))
        with ThreadTimeout(run, job.options.timeout, self._shared):
            return _checked(run, self._loop.resolve(job.fn(*run.args, **run.kwargs)))

    async def _acall(self, run: Run) -> Any:
        job = run.job
        if job.options.timeout is None:
            result = await job.fn(*run.args, **run.kwargs)
            return None if result is None else _checked(run, await awaited(result))
        with TaskTimeout(run, job.options.timeout, self._shared):
            result = await job.fn(*run.args, **run.kwargs)
            return None if result is None else _checked(run, await awaited(result))


# Before the call.


def _begin(app: App, run: Run) -> Plan[None] | None:
    """Decode the arguments, or raise the reason why the job must not start.

    Returns a plan if the job's features need Redis before the call.
    """
    CURRENT.set(run)
    run.started = monotonic()
    payload, job = run.payload, run.job
    if not payload.jid:
        payload.jid = new_id()
    feature_hooks = None
    if payload.ties is not None or job.uses_features:
        feature_hooks = features.attach(run)
    if payload.expires_at is not None and payload.verdict is None:
        _skip_if_expired(run)
    try:
        if job is NO_JOB:
            raise UnknownJob(_unknown_job_message(payload.name, tuple(app.definitions)))
        run.args, run.kwargs = job.signature.load(payload.args, payload.kwargs, payload.zones)
    except UnknownJob:
        if type(payload) is SkimmedPayload:
            return _begin_with_full_parse(app, run)
        if not _is_valid_job(run):
            raise Skipped(Move("dead")) from None
        _skip_if_expired(run)
        raise
    if payload.verdict is not None:
        raise _recorded_failure(run)
    if run.stop_reason is not None:
        run.stop_if_asked(at_checkpoint=False)
    if feature_hooks is not None and feature_hooks.before_start:
        return features.before_start(run, feature_hooks)
    return None


def _begin_with_full_parse(app: App, run: Run) -> Plan[None] | None:
    """Begin again, because other fields may follow the arguments of a skimmed payload."""
    try:
        run.payload = parse(run.raw)
    except UNREADABLE:
        raise Skipped(Move("dead")) from None
    return _begin(app, run)


def _skip_if_expired(run: Run) -> None:
    if features.has_begun(run):
        return  # It started in time, and must not be left half done.
    expires_at = run.payload.expires_at
    if isinstance(expires_at, int | float) and expires_at < run.worker.now():
        raise Skipped(Move("expired"))


@lru_cache(256)
def _unknown_job_message(name: str, known: tuple[str, ...]) -> str:
    hint = suggest(name, known)
    if not hint.startswith("Did you mean"):
        hint = "Deploy it, or add the name to a job's aliases."
    return f"This worker has no job named {name!r}. {hint}"


def _is_valid_job(run: Run) -> bool:
    """Return whether any worker could run the payload: it is UTF-8, with a name and arguments."""
    try:
        run.raw.decode()
    except UnicodeDecodeError:
        return False
    return bool(run.payload.name) and bytes(run.payload.args).startswith(b"[")


def _recorded_failure(run: Run) -> BaseException:
    """Return the error of the last attempt, whose process died before it could report one."""
    recorded = run.payload.verdict
    if isinstance(recorded, dict) and recorded.get("kind") == "timeout":
        return with_stack(timeout_error(run.job.options.timeout), recorded.get("stack", []))
    return WorkerLost("killed its worker again and again, the last time while it ran alone")


# After the call.


def _checked(run: Run, result: Any) -> Any:
    """Return a job's result, unless it shows that the job's body has not run."""
    if isinstance(result, UNSTARTED):
        raise ArgumentError(
            f"{run.job.name} returned a generator, whose work has not been done. "
            "Remove the yield, or loop over the generator in the job."
        )
    return result


def _succeed(run: Run, result: Any) -> None:
    """End a run whose function has returned. Without features, it needs no move."""
    if run.stop_delivered:
        raise Interrupted  # The job was told to stop and returned, so it may be half done.
    run.elapsed = monotonic() - run.started
    if run.feature_states is not None:
        for feature_state in run.feature_states.values():
            feature_state.succeed(run, result)
        _set_move(run, SUCCEEDED)
    if job_log.isEnabledFor(INFO):
        log_end(run, None)
    run.args = run.kwargs = None


def _fail(
    app: App, run: Run, error: BaseException, variables: contextvars.Context | None
) -> Failure | None:
    """End a run that has raised, and return the hooks to call, if there are any.

    The hooks run before the move is stored, so that no crash can skip them.
    """
    move = _end_with_error(run, error)
    hooks = _hooks_for(app, run, move)
    if not hooks:
        return None
    run.close_sessions()  # Or a hook could commit the job's changes, or wait for its locks.
    return Failure(run, error, variables or contextvars.copy_context(), deque(hooks))


def _end_with_error(run: Run, error: BaseException) -> Move:
    """Set, log and return the move of a run that has raised."""
    if issubclass(type(error), MemoryError):
        clear_frames(error.__traceback__)  # The job's variables hold memory that is needed here.
    error = readable(error)
    exit_if_forked(run, error)
    run.elapsed = monotonic() - run.started
    if run.timeout is not None:
        run.timeout.cancel()  # Its exception may have arrived in the middle of its own cleanup.
    run.wait_if_abandoned()
    cause = None
    try:
        if isinstance(error, Skipped):
            move = _set_move(run, error.move)
        else:
            cause = Cause.of(error)
            move = _set_move(run, _move_after_error(run, cause))
    except Exception:
        log_error("This job's failure could not be recorded in it, so it goes to dead unchanged")
        move = run.move = _DEAD_UNCHANGED
    if move.state not in ("waiting", "moved"):
        try:
            log_end(run, None if move.state == "cancelled" else cause)
        except BaseException:
            log_error("The end of this job could not be logged")
    return move


def _move_after_error(run: Run, cause: Cause) -> Move:
    if run.stop_reason == "cancelled":
        return Move("cancelled")
    if run.stop_reason in _REQUEUE_REASONS:
        return _REQUEUE
    if isinstance(cause.error, Snooze):
        return retry.snoozed(run, cause.error)
    if isinstance(cause.error, UnknownJob) and run.kwargs is None:  # Not raised by the function.
        return retry.unknown(run, cause, run.worker.now())
    return retry.failed(run, cause, run.worker.now(), _log_backoff_error)


def _set_move(run: Run, move: Move) -> Move:
    """Set and return the run's move, with the last updates of its features added."""
    run.move = move
    if run.feature_states and (updates := run.updates(final=True)):
        if move.updates:
            updates |= move.updates
        move = run.move = Move(move.state, move.raw, move.delay, move.failed, updates)
    return move


def _hooks_for(app: App, run: Run, move: Move) -> list[Hook]:
    if not move.failed:
        return []
    if move.state == "retrying":
        return app.hooks["error"]
    return [*app.hooks["error"], *run.job.on_dead, *app.hooks["dead"]]


def _log_backoff_error(error: BaseException) -> None:
    log.error("The job's backoff failed, so the default delay applies", exc_info=error)
