"""Decides the move of a job that has failed, snoozed or is unknown, and when it runs again.

Failures follow Sidekiq's retry rules, and are written into the payload in Sidekiq's fields.
"""

import random
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .errors import ArgumentError, GiveUp, WorkerLost
from .options import seconds
from .payload import Fields, dump_meta
from .run import Move, Run
from .snooze import Snooze
from .tracebacks import Cause

DEFAULT_RETRIES = 25
UNKNOWN_FOR = 20 * 86400  # Seconds to keep an unknown job: as long as the default retries take.

_COUNT_OR_FLAG = int | bool
_NEVER_RETRIED = (GiveUp, WorkerLost)


def failed(
    run: Run, cause: Cause, now: float, on_backoff_error: Callable[[BaseException], None]
) -> Move:
    """Return the move of a failed job: to the retry set, or to the dead set if no retry is left."""
    fields = Fields(run.raw)
    earlier_failures = fields.failures
    first_failed_at = now
    if earlier_failures:
        first_failed_at = fields.moment("failed_at") or now
    changes = _error_fields(cause, fields) | {
        "retry_count": earlier_failures,
        "uncounted": None,
        "retried_at": now if earlier_failures else None,
        "failed_at": first_failed_at,
        "queue": fields.get("retry_queue", str) or run.queue,
    }
    raw = _rewrite(run, fields, changes)

    # The payload's own number comes first. Sidekiq's clients write `true` for "the default".
    retries = fields.get("retry", _COUNT_OR_FLAG, True)
    if retries is False:
        return Move("discarded", raw, failed=True)
    if retries is True:
        retries = DEFAULT_RETRIES if run.job.options.retry is None else run.job.options.retry
    if retry_for := fields.get("retry_for", float):
        exhausted = first_failed_at + retry_for < now
    else:
        exhausted = earlier_failures >= retries
    if exhausted or isinstance(cause.error, _NEVER_RETRIED):
        return Move("dead" if fields.get("dead", bool, True) else "discarded", raw, failed=True)

    delay = _retry_delay(run, earlier_failures, cause.error, on_backoff_error)
    return Move("retrying", raw, delay, failed=True)


def _retry_delay(
    run: Run,
    earlier_failures: int,
    error: BaseException,
    on_backoff_error: Callable[[BaseException], None],
) -> float:
    """Return the seconds until the next attempt, by the job's `backoff` or Sidekiq's formula."""
    if backoff := run.job.options.backoff:
        try:
            return seconds("What backoff returns", backoff(earlier_failures + 1, error))
        except BaseException as backoff_error:
            on_backoff_error(backoff_error)
    jitter = random.random() * 10 * (earlier_failures + 1)
    return earlier_failures**4 + 15 + jitter


def snoozed(run: Run, snooze: Snooze) -> Move:
    """Return the move of a snoozed job, to the schedule. It does not count as an attempt."""
    return Move("scheduled", _rewrite(run, Fields(run.raw), {"enqueued_at": None}), snooze.delay)


def unknown(run: Run, cause: Cause, now: float) -> Move:
    """Return the move of a job whose name or arguments this worker does not know.

    It is retried until a worker knows it or 20 days have passed. That does not count as an attempt.
    """
    fields = Fields(run.raw)
    since = fields.get("unknown_since", float, now)
    failures = fields.failures
    changes = _error_fields(cause, fields) | {
        "unknown_since": since,
        "failed_at": fields.moment("failed_at") or now,
        "retried_at": fields.moment("retried_at") or (now if failures > 1 else None),
        "retry_count": max(failures - 1, 0),
        "uncounted": None if failures else True,
    }
    raw = _rewrite(run, fields, changes)
    if now - since >= UNKNOWN_FOR:
        return Move("dead", raw, failed=True)
    # The delay is short at first, because a deploy is probably under way.
    delay = min(max(5.0, (now - since) / 2), 3600.0)
    return Move("retrying", raw, delay * random.uniform(0.8, 1.0))


def _error_fields(cause: Cause, fields: Fields) -> dict[str, Any]:
    # Sidekiq's `backtrace` option says whether to keep the backtrace, or how many of its lines.
    lines = fields.get("backtrace", _COUNT_OR_FLAG, True)
    backtrace = None
    if lines is True:
        backtrace = cause.backtrace(None)
    elif lines > 0:
        backtrace = cause.backtrace(lines)
    return {"error_class": cause.kind, "error_message": cause.text, "error_backtrace": backtrace}


def _rewrite(run: Run, fields: Fields, changes: dict[str, Any]) -> bytes:
    """Return the payload with `changes` applied. A value of None removes its field."""
    # Unless `changes` says otherwise, the job was known to its worker and did not kill it.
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
