"""Explains why a job is not running, and gathers everything else that is known about it."""

from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any

import msgspec

from .. import features
from ..core.humanize import counted, format_duration
from ..core.payload import UNREADABLE, Fields
from ..feature import StoredJob
from ..storage.features import resumable
from ..storage.features.unique import lock_holder
from ..storage.keys import Keys
from ..storage.plans import Plan
from .context import AdminContext
from .entries import Entry, FoundJob, lateness, parse_header
from .jobs import locate
from .limits import masked_keys
from .processes import Process, processes
from .redaction import RedactedView, Redactor, describe, entry_of
from .stats import queues

_MAX_STEPS = 200
_NOT_FOUND = (
    "No such job is waiting, running or dead: it has finished or been deleted, or the id is wrong."
)


class Dossier(msgspec.Struct, frozen=True):
    """Everything known about one job: its state, steps, checkpoint, batch and unique key."""

    job: Entry | None
    """The job, or `None` if it is not in Redis."""
    why: str
    """The answer of `admin.why`, which is present even if the job was not found."""
    steps: dict[str, Any] = {}
    """The result of each finished step, masked and truncated. It has at most 200 steps."""
    checkpoint: Any = None
    """The latest cursor of a long job."""
    batch: str | None = None
    """The id of the job's batch."""
    locked: bool = False
    """Whether the job holds a unique key."""
    parameters: list[str] = []
    """The names of the job's positional parameters, if they are known."""


def why(context: AdminContext, id: str, *, cursor: str | None = None) -> Plan[str]:
    """Return a sentence that explains why a job is not running.

    If `id` is that of a batch, the sentence says what the batch is waiting for. Pass an entry's
    `cursor` to shorten the search for the job.
    """
    located = yield from locate(context, id, cursor)
    return (yield from _explain(context, id, located))


def dossier(context: AdminContext, id: str, *, cursor: str | None = None) -> Plan[Dossier]:
    """Return everything known about a job, from a single search for it.

    It combines the results of `job` and `why` with the job's steps, checkpoint, batch and unique
    key. Pass an entry's `cursor` to shorten the search.
    """
    located = yield from locate(context, id, cursor)
    reason = yield from _explain(context, id, located)
    if located is None:
        return Dossier(None, reason)
    keys, found = located
    (view,) = yield from Redactor(context).views([(found.raw, parse_header(found.raw))])
    job = entry_of(found, view, brief=False)
    if job.corrupt is not None:
        return Dossier(job, reason)
    if job.worker:
        job = yield from _with_progress(context, job)
    saved = yield from resumable.load(keys, job.id)
    ties = Fields(found.raw).get("ties", dict, {})
    batch, unique = ties.get("batch"), ties.get("unique")
    holder = None
    if isinstance(unique, dict):
        holder = yield from lock_holder(keys, str(unique.get("key")))
    return Dossier(
        job,
        reason,
        steps=_steps(saved, view),
        checkpoint=view.preview(_decode(resumable.latest_cursor(saved))),
        batch=batch if isinstance(batch, str) else None,
        locked=holder == job.id,
        parameters=list(view.names or ()),
    )


def _with_progress(context: AdminContext, job: Entry) -> Plan[Entry]:
    """Add the start time and the progress that a running job's worker has reported."""
    for process in (yield from processes(context, only=[job.worker])):
        for running in process.jobs:
            if running.id == job.id:
                job = msgspec.structs.replace(job, at=running.at, progress=running.progress)
    return job


def _steps(saved: dict[str, bytes], view: RedactedView) -> dict[str, Any]:
    fields = sorted(field for field in saved if field.startswith("step:") and field.isprintable())
    steps = {field.removeprefix("step:"): _decode(saved[field]) for field in fields[:_MAX_STEPS]}
    return view.preview_each(steps)


def _decode(raw: bytes) -> Any:
    with suppress(*UNREADABLE):
        return msgspec.json.decode(raw)
    return "…"


class _Facts(msgspec.Struct, frozen=True):
    """What the functions in `_REASONS` know about a job and its surroundings."""

    context: AdminContext
    keys: Keys
    found: FoundJob
    job: Entry
    now: float
    paused: bool
    workers: list[Process]

    @property
    def fields(self) -> Fields:
        return Fields(self.found.raw)

    @property
    def error(self) -> str:
        """The first line of the job's last error, or ""."""
        return f"{self.job.error_class}: {self.job.error_message}".partition("\n")[0].rstrip(":. ")


def _explain(context: AdminContext, id: str, located: tuple[Keys, FoundJob] | None) -> Plan[str]:
    if located is None:
        sentence = yield from features.explain_missing(context.store, id)
        return sentence or _NOT_FOUND
    keys, found = located
    (job,) = yield from describe(context, [found])
    all_queues = yield from queues(context)
    paused = any(queue.paused and queue.name == job.queue for queue in all_queues)
    now = yield from context.now()
    workers = yield from processes(context, jobs=False)
    facts = _Facts(context, keys, found, job, now, paused, workers)
    for reason in _REASONS:
        answer = reason(facts)
        if isinstance(answer, Generator):
            answer = yield from answer
        if answer:
            return answer
    return f"It is in {job.state}, and about to go to the queue {job.queue}."


def _corrupt(facts: _Facts) -> str | None:
    if facts.job.corrupt is None:
        return None
    return f"It is in {facts.job.state} but is not a job, so no worker can run it."


def _running(facts: _Facts) -> str | None:
    if facts.job.state != "running":
        return None
    worker = facts.job.worker
    if any(each.identity == worker and not each.silent for each in facts.workers):
        return f"It is running on {worker}."
    return (
        f"It is held by {worker}, which has stopped sending heartbeats. "
        "Another worker will requeue it once that one is considered dead."
    )


def _dead(facts: _Facts) -> str | None:
    if facts.job.state != "dead":
        return None
    cause = f"its last error was {facts.error}" if facts.error else "it was killed by hand"
    return f"It is dead and runs again only if it is retried; {cause}."


def _expired(facts: _Facts) -> str | None:
    late = lateness(facts.found.raw, facts.now)
    if late <= 0:
        return None
    return f"It expired {format_duration(late)} ago, so the worker that takes it will drop it."


def _not_due(facts: _Facts) -> str | None:
    if facts.found.location.kind != "zset":
        return None
    wait = float(facts.found.position) - facts.now
    if wait <= 0:
        return None
    when = "never due"
    if facts.job.at:
        when = f"due at {facts.job.at:%Y-%m-%d %H:%M:%S} UTC, in {format_duration(wait)}"
    if facts.job.state != "retry":
        return f"It is {when}."
    if facts.fields.get("unknown_since"):
        return f"No worker has recognized it ({facts.error}). The next try is {when}."
    return (
        f"Attempt {facts.job.failures + 1} is {when}. The previous one failed with {facts.error}."
    )


def _held_by_feature(facts: _Facts) -> Plan[str | None]:
    def masked(id: str) -> Plan[tuple[str, str]]:
        return (yield from masked_keys(facts.context, [id]))[id]

    job = StoredJob(
        keys=facts.keys,
        id=facts.job.id,
        state=facts.job.state,
        ties=facts.fields.get("ties", dict, {}),
        now=facts.now,
        is_expired=lateness(facts.found.raw, facts.now) > 0,
        masked=masked,
    )
    return features.explain(job)


def _paused(facts: _Facts) -> str | None:
    return f"Its queue {facts.job.queue} is paused." if facts.paused else None


def _unserved(facts: _Facts) -> str | None:
    listed = [each for each in facts.workers if facts.job.queue in each.queues and not each.silent]
    if any(each.taking for each in listed):
        return None
    if listed:
        return f"Every worker that serves its queue {facts.job.queue} is quiet."
    return f"No worker serves its queue {facts.job.queue}."


def _quarantined(facts: _Facts) -> str | None:
    if facts.found.location.key != facts.keys("quarantine", facts.job.queue):
        return None
    return "It is quarantined after several worker crashes, and is waiting to run alone."


def _queued(facts: _Facts) -> str | None:
    if facts.job.state != "queued":
        return None
    if ahead := facts.found.position:
        return f"It is behind {counted(ahead, 'other job')} in the queue {facts.job.queue}."
    return f"It is next in the queue {facts.job.queue}, and is waiting for a free slot."


# The first of these that returns a sentence is the answer. One that needs Redis returns a plan.
_REASONS: list[Callable[[_Facts], Plan[str | None] | str | None]] = [
    _corrupt,
    _running,
    _held_by_feature,
    _dead,
    _expired,
    _not_due,
    _paused,
    _unserved,
    _quarantined,
    _queued,
]
