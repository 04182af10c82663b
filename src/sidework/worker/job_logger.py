"""The one log line for each attempt that ends. It never has the job's arguments."""

import logging

from ..core.errors import Snooze, UnknownJob
from ..core.logs import job_log, log, log_job
from ..core.logs.formats import printable
from ..core.logs.masking import masked_cause
from ..core.run import Run
from ..core.tracebacks import Cause


def log_end(run: Run, cause: Cause | None) -> None:
    """Call it in the run's context, once its move is decided."""
    move, level, detail = run.move, logging.INFO, ""
    if move is None or move.state == "succeeded":
        outcome = "done"
    elif not run.payload.name or (move.state == "dead" and cause is None):
        log.error(
            "%d bytes in the queue %s are no job, and go to dead as they are",
            len(run.raw),
            run.queue,
        )
        return
    elif move.state == "queued":
        outcome, cause = "interrupted", None
    elif cause is None:
        outcome = move.state
    elif isinstance(cause.error, Snooze):
        outcome, detail, cause = "snoozed", f" for={move.delay:g}", None
    else:
        waits = move.state == "retrying"
        outcome = move.state if not waits else "failed" if move.failed else "unknown"
        level = logging.WARNING if waits else logging.ERROR
        if not job_log.isEnabledFor(level):
            return
        is_unknown, cause = isinstance(cause.error, UnknownJob), masked_cause(cause, run)
        detail = (
            f" retry_in={move.delay:.1f}" if waits else ""
        ) + f" {cause.kind}: {cause.text[:1000]}"
        if is_unknown:
            cause = None
    if job_log.isEnabledFor(level):
        text = printable(
            f"{outcome} job={run.payload.name} jid={run.payload.jid} elapsed={run.elapsed:.3f}{detail}"
        )
        try:
            log_job(
                level,
                text,
                run,
                cause,
                {"outcome": outcome, "elapsed": int(run.elapsed * 1e6) / 1e6},
            )
        except (Exception, SystemExit):
            return  # A handler or filter that raises must not change what becomes of the job.
