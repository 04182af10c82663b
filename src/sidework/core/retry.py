"""What becomes of a job that did not simply succeed: Sidekiq's retry rules, and our few additions."""

import random
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .errors import ArgumentError, GiveUp, Snooze, WorkerLost
from .options import seconds
from .payload import Fields, dump_meta
from .run import Move, Run
from .tracebacks import Cause

DEFAULT_RETRIES = 25
UNKNOWN_FOR = 20 * 86400  # As long as the default retries take.

_COUNT_OR_FLAG = int | bool
_FINAL = (GiveUp, WorkerLost)


def snoozed(run: Run, snooze: Snooze) -> Move:
    """To `schedule`, with its attempts as they were."""
    return Move("scheduled", _rewrite(run, Fields(run.raw), {"enqueued_at": None}), snooze.delay)


def unknown(run: Run, cause: Cause, now: float) -> Move:
    """To `retry` at no attempt's cost, until a worker knows the job or 20 days have passed."""
    fields = Fields(run.raw)
    since, count = fields.get("unknown_since", float, now), fields.failures
    changes = _error_fields(cause, fields) | {
        "unknown_since": since,
        "failed_at": fields.moment("failed_at") or now,
        "retried_at": fields.moment("retried_at") or (now if count > 1 else None),
        "retry_count": max(count - 1, 0),
        "uncounted": None if count else True,
    }
    raw = _rewrite(run, fields, changes)
    if now - since >= UNKNOWN_FOR:
        return Move("dead", raw, failed=True)
    # Soon at first, while a deploy is likely to be under way.
    return Move(
        "retrying", raw, min(max(5.0, (now - since) / 2), 3600.0) * random.uniform(0.8, 1.0)
    )


def failed(run: Run, cause: Cause, now: float, report: Callable[[BaseException], None]) -> Move:
    """To `retry`, or to `dead` if no attempt is left. `report` is told of a `backoff` that fails."""
    fields = Fields(run.raw)
    count = fields.failures
    # The producer's number decides. `true` is how Sidekiq's clients spell "the default".
    retries, retry_for = fields.get("retry", _COUNT_OR_FLAG, True), fields.get("retry_for", float)
    changes = _error_fields(cause, fields)
    changes["retry_count"], changes["uncounted"], changes["retried_at"] = (
        count,
        None,
        now if count else None,
    )
    changes["failed_at"] = failed_at = (fields.moment("failed_at") if count else None) or now
    changes["queue"] = fields.get("retry_queue", str) or run.queue
    raw = _rewrite(run, fields, changes)

    if retries is False:
        return Move("discarded", raw, failed=True)
    if retries is True:
        retries = DEFAULT_RETRIES if run.job.options.retry is None else run.job.options.retry
    exhausted = failed_at + retry_for < now if retry_for else count >= retries
    if exhausted or isinstance(cause.error, _FINAL):
        return Move("dead" if fields.get("dead", bool, True) else "discarded", raw, failed=True)

    delay: float = count**4 + 15 + random.random() * 10 * (count + 1)
    if backoff := run.job.options.backoff:
        try:
            delay = seconds("What backoff returns", backoff(count + 1, cause.error))
        except BaseException as fault:
            report(fault)
    return Move("retrying", raw, delay, True)


def _error_fields(cause: Cause, fields: Fields) -> dict[str, Any]:
    lines = fields.get(
        "backtrace", _COUNT_OR_FLAG, True
    )  # Sidekiq's option: whether to keep it, or how much of it.
    return {
        "error_class": cause.kind,
        "error_message": cause.text,
        "error_backtrace": cause.backtrace(None if lines is True else lines) if lines > 0 else None,
    }


def _rewrite(run: Run, fields: Fields, changes: dict[str, Any]) -> bytes:
    # A job that has ended in any way was known to its worker, and did not kill it.
    changes = {
        "verdict": None,
        "crashes": None,
        "unknown_since": None,
        "queue": run.queue,
        **changes,
    }
    if not fields.get("jid"):
        changes["jid"] = run.payload.jid  # Or two equal jobs would be one member of the set.
    if run.meta is not None and run.meta != fields.get("meta", dict, {}):
        with suppress(ArgumentError):  # Then the job keeps the meta that it came with.
            changes["meta"] = dump_meta(run.meta)
    return fields.rewrite(changes)
