"""Logs one line for each attempt that ends, and the errors that the worker meets around jobs.

No line contains a job's arguments.
"""

import logging
from contextlib import suppress

from ..core.errors import UnknownJob
from ..core.logs import job_log, log, log_job
from ..core.logs.formats import printable
from ..core.logs.masking import masked_cause
from ..core.run import Move, Run
from ..core.snooze import Snooze
from ..core.tracebacks import Cause

_MAX_MESSAGE = 1000  # Characters of an error's message.


def log_end(run: Run, cause: Cause | None) -> None:
    """Log how an attempt has ended. Call it in the run's context, once its move is decided."""
    move = run.move
    if move is None or move.state == "succeeded":
        _write(run, logging.INFO, "done")
    elif not run.payload.name or (move.state == "dead" and cause is None):
        log.error(
            "%d bytes in the queue %s are not a valid job, and go to dead unchanged",
            len(run.raw),
            run.queue,
        )
    elif move.state == "queued":
        _write(run, logging.INFO, "interrupted")
    elif cause is None:
        _write(run, logging.INFO, move.state)
    elif isinstance(cause.error, Snooze):
        _write(run, logging.INFO, "snoozed", f" for={move.delay:g}")
    else:
        _log_failure(run, move, cause)


def log_error(text: str, *args: object) -> None:
    """Log the error that is being handled. It never raises, whatever the log's handlers do."""
    with suppress(BaseException):
        log.exception(text, *args)


def _log_failure(run: Run, move: Move, cause: Cause) -> None:
    outcome: str = move.state
    level, detail = logging.ERROR, ""
    if move.state == "retrying":
        outcome = "failed" if move.failed else "unknown"
        level, detail = logging.WARNING, f" retry_in={move.delay:.1f}"
    if not job_log.isEnabledFor(level):
        return
    masked = masked_cause(cause, run)
    detail += f" {masked.kind}: {masked.text[:_MAX_MESSAGE]}"
    # The traceback of an unknown job would show only the worker's own frames.
    _write(run, level, outcome, detail, None if isinstance(cause.error, UnknownJob) else masked)


def _write(
    run: Run, level: int, outcome: str, detail: str = "", cause: Cause | None = None
) -> None:
    if not job_log.isEnabledFor(level):
        return
    payload, elapsed = run.payload, run.elapsed
    text = printable(
        f"{outcome} job={payload.name} jid={payload.jid} elapsed={elapsed:.3f}{detail}"
    )
    try:
        log_job(level, text, run, cause, {"outcome": outcome, "elapsed": int(elapsed * 1e6) / 1e6})
    except (Exception, SystemExit):
        return  # A handler or filter that raises must not change what becomes of the job.
