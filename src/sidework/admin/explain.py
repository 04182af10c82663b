"""Why a job is not running. The first function in REASONS that has an answer gives it."""

from collections.abc import Callable, Generator

import msgspec

from .. import features
from ..core.humanize import counted, span
from ..core.payload import Fields
from ..feature import StoredJob
from ..storage.keys import Keys
from ..storage.plans import Plan
from .context import AdminContext
from .entries import Entry, FoundJob, describe
from .finding import locate
from .headers import lateness
from .limits import shown_keys
from .processes import Process, processes
from .stats import queues


class Case(msgspec.Struct, frozen=True):
    """What a reason has to go by. One that needs more gives a plan, which reads it from `keys`."""

    site: AdminContext
    keys: Keys
    sighting: FoundJob
    job: Entry
    now: float
    paused: bool
    fleet: list[Process]

    @property
    def fields(self) -> Fields:
        return Fields(self.sighting.raw)

    @property
    def error(self) -> str:
        return f"{self.job.error_class}: {self.job.error_message}".partition("\n")[0].rstrip(":. ")


def _corrupt(case: Case) -> str | None:
    return (
        None
        if case.job.corrupt is None
        else f"It is in {case.job.state} but is not a job, so no worker can run it."
    )


def _running(case: Case) -> str | None:
    if case.job.state != "running":
        return None
    if any(each.identity == case.job.worker and not each.silent for each in case.fleet):
        return f"It is running on {case.job.worker}."
    return f"It is held by {case.job.worker}, which has gone silent, and goes back once another worker sees that."


def _dead(case: Case) -> str | None:
    if case.job.state != "dead":
        return None
    cause = f"its last error was {case.error}" if case.error else "it was killed by hand"
    return f"It is dead and runs again only if it is retried; {cause}."


def _expired(case: Case) -> str | None:
    late = lateness(case.sighting.raw, case.now)
    return (
        f"It expired {span(late)} ago, so the worker that takes it will drop it."
        if late > 0
        else None
    )


def _not_due(case: Case) -> str | None:
    if case.sighting.place.kind != "zset" or (wait := float(case.sighting.mark) - case.now) <= 0:
        return None
    when = (
        f"due at {case.job.at:%Y-%m-%d %H:%M:%S} UTC, in {span(wait)}"
        if case.job.at
        else "never due"
    )
    if case.job.state != "retry":
        return f"It is {when}."
    if case.fields.get("unknown_since"):
        return f"It waits for a worker that knows it, and the next offer is {when} ({case.error})."
    return f"Its attempt {case.job.failures + 1} is {when}; the last one failed with {case.error}."


def _held_by_feature(case: Case) -> Plan[str | None]:
    def masked(id: str) -> Plan[tuple[str, str]]:
        return (yield from shown_keys(case.site, [id]))[id]

    job = StoredJob(
        keys=case.keys,
        id=case.job.id,
        state=case.job.state,
        ties=case.fields.get("ties", dict, {}),
        now=case.now,
        is_expired=lateness(case.sighting.raw, case.now) > 0,
        masked=masked,
    )
    return features.explain(job)


def _paused(case: Case) -> str | None:
    return f"Its queue {case.job.queue} is paused." if case.paused else None


def _unserved(case: Case) -> str | None:
    listed = [each for each in case.fleet if case.job.queue in each.queues and not each.silent]
    if any(each.taking for each in listed):
        return None
    if listed:
        return f"Every worker that serves its queue {case.job.queue} is quiet."
    return f"No worker serves its queue {case.job.queue}."


def _suspected(case: Case) -> str | None:
    if case.sighting.place.key != case.keys("suspects", case.job.queue):
        return None
    return (
        "Workers have died while they held it, so it waits for a process in which to run by itself."
    )


def _in_line(case: Case) -> str | None:
    if case.job.state != "queued":
        return None
    if ahead := case.sighting.mark:
        return f"It is behind {counted(ahead, 'other')} in the queue {case.job.queue}."
    return f"It is next in the queue {case.job.queue}, and waits for a free slot."


REASONS: list[Callable[[Case], Plan[str | None] | str | None]] = [
    _corrupt,
    _running,
    _held_by_feature,
    _dead,
    _expired,
    _not_due,
    _paused,
    _unserved,
    _suspected,
    _in_line,
]


def why(site: AdminContext, id: str, *, cursor: str | None = None) -> Plan[str]:
    """One sentence on why a job is not running, or what a batch waits for."""
    return (yield from explain(site, id, (yield from locate(site, id, cursor))))


def explain(site: AdminContext, id: str, found: tuple[Keys, FoundJob] | None) -> Plan[str]:
    if found is None:
        if sentence := (yield from features.explain_missing(site.store, id)):
            return sentence
        return "No such job is waiting, running or dead: it has finished or been deleted, or the id is wrong."
    (job,) = yield from describe(site, [found[1]])
    paused = any(queue.paused and queue.name == job.queue for queue in (yield from queues(site)))
    case = Case(
        site, *found, job, (yield from site.now()), paused, (yield from processes(site, jobs=False))
    )
    for reason in REASONS:
        answer = reason(case)
        if sentence := (yield from answer) if isinstance(answer, Generator) else answer:
            return sentence
    return f"It is in {job.state}, and about to go to the queue {job.queue}."
