"""From how a job's function ended to its move, its log line and its hooks."""

import logging
from time import monotonic
from traceback import clear_frames
from typing import Any

from ..app import App
from ..core import retry
from ..core.errors import Interrupted, Snooze, UnknownJob
from ..core.hooks import Hook
from ..core.logs import job_log, log
from ..core.run import SUCCEEDED, Move, Run, Skipped
from ..core.tracebacks import Cause, readable
from .abandoned import wait_if_abandoned
from .forks import end_if_forked
from .guards import log_error
from .job_logger import log_end

_REQUEUED, _DEAD_AS_IT_WAS = Move("queued"), Move("dead", failed=True)


def succeed(run: Run, result: Any) -> None:
    if run.stop_delivered:
        raise Interrupted  # The job was told to stop and returned, so it may be half done.
    run.elapsed = monotonic() - run.started
    if run.feature_states is not None:
        for feature_state in run.feature_states.values():
            feature_state.succeed(run, result)
        _set_move(run, SUCCEEDED)
    if job_log.isEnabledFor(logging.INFO):
        log_end(run, None)
    run.args = run.kwargs = None


def fail(app: App, run: Run, error: BaseException) -> list[Hook]:
    """Gives the hooks to call. They run before the move is stored, so that no crash can skip them."""
    if issubclass(type(error), MemoryError):
        clear_frames(error.__traceback__)  # The job's variables hold memory that is needed here.
    error = readable(error)
    end_if_forked(run, error)
    run.elapsed = monotonic() - run.started
    if run.alarm is not None:
        run.alarm.disarm()  # Its exception may have landed before it could.
    wait_if_abandoned(run)
    cause = None
    try:
        if isinstance(error, Skipped):
            move = _set_move(run, error.move)
        else:
            move = _set_move(run, _move_for(run, cause := Cause.of(error)))
    except Exception:
        log_error("This job's failure could not be written into it, so it goes to dead as it was")
        move = run.move = _DEAD_AS_IT_WAS
    if move.state not in ("waiting", "moved"):
        try:
            log_end(run, None if move.state == "cancelled" else cause)
        except BaseException:
            log_error("The end of this job could not be logged")
    if not move.failed:
        return []
    return app.hooks["error"] + (run.job.on_dead + app.hooks["dead"]) * (move.state != "retrying")


def fail_internally(run: Run) -> None:
    """End a run whose failure could not be handled. It must neither pass as a success nor loop."""
    if run.move is None:
        run.move = _REQUEUED if run.stop_reason in ("shutdown", "fenced") else _DEAD_AS_IT_WAS
    log_error("The worker failed while it ended %s, which is now %s", run.label, run.move.state)


def _move_for(run: Run, cause: Cause) -> Move:
    error = cause.error
    if run.stop_reason == "cancelled":
        return Move("cancelled")
    if run.stop_reason in ("shutdown", "fenced"):
        return _REQUEUED
    if isinstance(error, Snooze):
        return retry.snoozed(run, error)
    if isinstance(error, UnknownJob) and run.kwargs is None:
        return retry.unknown(run, cause, run.worker.now())
    return retry.failed(run, cause, run.worker.now(), _log_backoff_fault)


def _set_move(run: Run, move: Move) -> Move:
    run.move = move
    if run.feature_states and (notes := run.notes(True)):
        move = run.move = Move(
            move.state, move.raw, move.delay, move.failed, notes | (move.notes or {})
        )
    return move


def _log_backoff_fault(error: BaseException) -> None:
    log.error("The job's backoff failed, so the default delay applies", exc_info=error)
