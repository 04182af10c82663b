"""Checks whether an app could run the jobs that are in Redis."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

from ..core.active_job import unwrapped
from ..core.definition import Definition
from ..core.errors import ArgumentError, UnknownJob
from ..core.payload import UNREADABLE, parse
from ..core.states import LISTED_STATES
from ..storage.plans import Plan
from ..storage.scan import Scan
from .context import AdminContext, Progress
from .entries import id_of, queue_of
from .errors import pattern
from .query import Match, Query
from .redaction import Redactor
from .spelling import suggest_queue

_MAX_MISFITS = 1000
_NO_SUCH_JOB = "The app has no job of this name. Keep it, or add the name to a job's aliases."
_OVERFLOW = ("…", "More jobs, with other names or other problems.")


class Misfit(msgspec.Struct, frozen=True):
    """A group of jobs with the same `name` that the app could not run because of one `problem`."""

    name: str
    problem: str
    count: int
    states: dict[str, int]
    """The number of these jobs in each state."""
    queue: str
    """The queue of the example."""
    example: str
    """The id of one of the jobs."""


class _Example(NamedTuple):
    problem: str
    queue: str
    id: str


def check(
    context: AdminContext,
    *,
    queues: Iterable[str] | None = None,
    dead: bool = False,
    progress: Progress | None = None,
) -> Plan[list[Misfit]]:
    """Return the jobs in Redis that the app could not run, in groups with the largest first.

    These are jobs whose name the app does not know, or whose arguments it no longer accepts.
    `queues` restricts the check to those queues, and `dead=True` includes dead jobs. Raises
    `ArgumentError` if this `Admin` has no app.
    """
    definitions = context.definitions
    if definitions is None:
        raise ArgumentError(
            "check compares an app with the jobs in Redis, so call it on app.admin."
        )
    chosen = None if queues is None else _checked_queues(queues)
    for definition in definitions.values():
        definition.signature.check()
    # Both are by the job's name and the pattern of its problem.
    examples: dict[tuple[str, str], _Example] = {}
    counts: dict[tuple[str, str], Counter[str]] = {}
    seen_queues: set[str] = set()
    redactor = Redactor(context)

    def check_page(scan: Scan, matches: list[Match]) -> Plan[None]:
        jobs, problems = [], []
        for index, header in matches:
            if chosen:
                queue = queue_of(scan.location, header)
                seen_queues.add(queue)
                if queue not in chosen:
                    continue
            # An entry that is not a valid job is skipped, since no version of the app can run it.
            if header and (problem := _problem(definitions, scan.raws[index])):
                jobs.append((scan.raws[index], header))
                problems.append(problem)
        views = yield from redactor.views(jobs)
        for (raw, header), problem, view in zip(jobs, problems, views, strict=True):
            if problem != _NO_SUCH_JOB:
                problem = view.mask_error(problem)
            group = header.name, pattern(problem)
            if group not in counts and len(counts) >= _MAX_MISFITS:
                group, problem = _OVERFLOW, _OVERFLOW[1]
            if group not in counts:
                queue = queue_of(scan.location, header)
                examples[group] = _Example(problem, queue, id_of(raw, header))
                counts[group] = Counter()
            counts[group][scan.location.state] += 1

    for state in LISTED_STATES:
        if state != "dead" or dead:
            yield from Query(context, state, {}).for_each_page(check_page, progress)
    for queue in sorted(chosen or ()):
        if meant := (yield from suggest_queue(context, queue, seen_queues)):
            raise ArgumentError(f"There is no queue {queue!r}. Did you mean {meant!r}?")
    misfits = []
    for group, example in examples.items():
        name, states = group[0], counts[group]
        misfits.append(
            Misfit(name, example.problem, states.total(), dict(states), example.queue, example.id)
        )
    return sorted(misfits, key=lambda misfit: -misfit.count)


def _checked_queues(queues: Iterable[str]) -> set[str]:
    if isinstance(queues, str):
        raise ArgumentError(f"Pass the queues as a list: [{queues!r}].")
    names = set(queues)
    if not names or not all(isinstance(name, str) and name.strip() for name in names):
        raise ArgumentError("Name each queue to check, or leave the queues out to check all.")
    return names


def _problem(definitions: Mapping[str, Definition], raw: bytes) -> str | None:
    """Return why the app could not run this job, or None if it could."""
    try:
        payload = parse(raw)
        if payload.name not in definitions:
            payload = unwrapped(payload, definitions)
        job = definitions.get(payload.name)
        if job is None:
            return _NO_SUCH_JOB
        job.signature.load(payload.args, payload.kwargs, payload.zones)
    except UnknownJob as error:
        return str(error)
    except UNREADABLE:
        pass
    return None
