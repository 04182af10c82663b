"""The one log line for each attempt that ends. It never has the job's arguments."""

import logging

from ..core.errors import Snooze, UnknownJob
from ..core.failures import class_name, message
from ..core.logs import job_log, log, printable
from ..core.run import Run


def log_end(run: Run, error: BaseException | None) -> None:
    """Call it in the run's context, once its move is decided."""
    move, level, detail = run.move, logging.INFO, ""
    if move is None or move.state == "succeeded":
        outcome = "done"
    elif not run.payload.name or (move.state == "dead" and error is None):
        log.error("%d bytes in the queue %s are no job, and go to dead as they are", len(run.raw), run.queue)
        return
    elif move.state == "queued":
        outcome, error = "interrupted", None
    elif isinstance(error, Snooze):
        outcome, detail, error = "snoozed", f" for={move.delay:g}", None
    elif error is None:
        outcome = move.state
    else:
        waits = move.state == "retrying"
        outcome = move.state if not waits else "failed" if move.failed else "unknown"
        level = logging.WARNING if waits else logging.ERROR
        detail = (f" retry_in={move.delay:.1f}" if waits else "") + f" {class_name(error)}: {message(error)[:1000]}"
        if isinstance(error, UnknownJob):
            error = None
    if job_log.isEnabledFor(level):
        text = printable(f"{outcome} job={run.payload.name} jid={run.payload.jid} elapsed={run.elapsed:.3f}{detail}")
        # Not job_log.log, whose search for the caller's frame would cost as much as all the rest.
        failure = None if error is None else (type(error), error, error.__traceback__)
        try:
            record = job_log.makeRecord(job_log.name, level, __file__, 0, text, (), failure)
            record.outcome, record.elapsed = outcome, round(run.elapsed, 6)
            job_log.handle(record)
        except Exception:
            pass  # A handler or filter that raises must not change what becomes of the job.
