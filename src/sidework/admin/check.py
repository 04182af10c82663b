"""Whether an app could run the jobs that are waiting in Redis."""

from collections import Counter
from collections.abc import Iterable, Mapping

import msgspec

from ..core.active_job import unwrapped
from ..core.definition import Definition
from ..core.errors import ArgumentError, UnknownJob
from ..core.payload import UNREADABLE, parse
from ..storage.plans import Plan
from ..storage.scan import Scan
from .context import AdminContext, Progress
from .errors import pattern
from .headers import id_of, queue_of
from .query import STATES, Match, Query
from .redaction import Redactor
from .spelling import meant_queue

_MAX_MISFITS = 1000
_NO_SUCH_JOB = "The app has no job of this name. Keep it, or add the name to a job's aliases."
_REST = ("…", "More jobs, of other names or for other reasons.")


class Misfit(msgspec.Struct, frozen=True):
    """The jobs of one name that the app could not run for one reason."""

    name: str
    problem: str
    count: int
    states: dict[str, int]
    queue: str
    """Of the job `example`, which is an id."""
    example: str


def check(
    site: AdminContext,
    *,
    queues: Iterable[str] | None = None,
    dead: bool = False,
    progress: Progress | None = None,
) -> Plan[list[Misfit]]:
    """The jobs that the app has no function for, or whose arguments no longer fit: in all `queues` by default."""
    if site.definitions is None:
        raise ArgumentError(
            "check compares an app with the jobs in Redis, so call it on app.admin."
        )
    if isinstance(queues, str):
        raise ArgumentError(f"Give the queues as a list: [{queues!r}].")
    definitions, chosen = site.definitions, None if queues is None else set(queues)
    if chosen is not None and not (
        chosen and all(isinstance(q, str) and q.strip() for q in chosen)
    ):
        raise ArgumentError("Name each queue to check, or leave the queues out to check all.")
    for definition in definitions.values():
        definition.signature.check()
    firsts: dict[tuple[str, str], tuple[str, str, str]] = {}
    counts: dict[tuple[str, str], Counter[str]] = {}
    veils, seen = Redactor(site), set[str]()

    def inspect(walk: Scan, matches: list[Match]) -> Plan[None]:
        seen.update(queue_of(walk.location, head) for _, head in matches if chosen)
        # What is no job goes to `dead` under any code.
        found = [
            (walk.raws[index], head, problem)
            for index, head in matches
            if head and (chosen is None or queue_of(walk.location, head) in chosen)
            if (problem := _problem(definitions, walk.raws[index]))
        ]
        for (raw, head, problem), veil in zip(
            found, (yield from veils.of([job[:2] for job in found])), strict=True
        ):
            problem = problem if problem == _NO_SUCH_JOB else veil.error(problem)
            if (kind := (head.name, pattern(problem))) not in counts and len(
                counts
            ) >= _MAX_MISFITS:
                kind, problem = _REST, _REST[1]
            firsts.setdefault(kind, (problem, queue_of(walk.location, head), id_of(raw, head)))
            counts.setdefault(kind, Counter())[walk.location.state] += 1

    for state in STATES:
        if state != "dead" or dead:
            yield from Query(site, state, {}).sweep(inspect, progress)
    for queue in sorted(chosen or ()):
        if meant := (yield from meant_queue(site, queue, seen)):
            raise ArgumentError(f"There is no queue {queue!r}. Did you mean {meant!r}?")
    misfits = [
        Misfit(kind[0], problem, counts[kind].total(), dict(counts[kind]), queue, id)
        for kind, (problem, queue, id) in firsts.items()
    ]
    return sorted(misfits, key=lambda misfit: -misfit.count)


def _problem(definitions: Mapping[str, Definition], raw: bytes) -> str | None:
    try:
        if (payload := parse(raw)).name not in definitions:
            payload = unwrapped(payload, definitions)
        if (job := definitions.get(payload.name)) is None:
            return _NO_SUCH_JOB
        job.signature.load(payload.args, payload.kwargs, payload.zones)
    except UnknownJob as error:
        return str(error)
    except UNREADABLE:
        pass
    return None
