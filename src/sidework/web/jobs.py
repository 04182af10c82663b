"""The jobs in a state, their failures by cause, and one job."""

from starlette.responses import Response

from ..admin import Filters, State
from ..core.naming import filters_in_words
from .background import Task
from .request import LISTS, PAGE, Visit

SAMPLE = 2000  # So many jobs are grouped by their error, unless the reader asks for all.

_FAILED: dict[str, State] = {"retry": "retry", "dead": "dead"}


def filters_of(visit: Visit) -> Filters:
    """Only the search may be empty. Any other filter would then widen the list, and an action on it, unseen."""
    get = visit.query.get
    return Filters(
        text=get("q") or None,
        queue=get("queue"),
        name=get("name"),
        group=get("group"),
        batch=get("batch"),
    )


def target_of(state: State, visit: Visit) -> str:
    """The list and its filters, in words."""
    return LISTS[state][1:].title() + filters_in_words(filters_of(visit))


def listed(state: State, visit: Visit) -> Response:
    if visit.query.get("count"):
        return _count(state, visit)
    filters, now, stats = filters_of(visit), visit.admin.now(), visit.admin.stats()
    page = visit.admin.jobs(state, **filters).page(PAGE, visit.query.get("cursor") or None)
    queue = filters["queue"] if state == "queued" else None
    return visit.page(
        "jobs.html",
        stats=stats,
        state=state,
        page=page,
        now=now,
        target=target_of(state, visit),
        total=visit.admin.jobs(state, queue=queue).count() if queue else stats.states[state],
        searching=sum(map(bool, filters.values())) > bool(queue),
        start=visit.number("from"),
        searched=visit.number("searched") + page.searched,
    )


def _count(state: State, visit: Visit) -> Response:
    """How many jobs a search finds in all. The script asks for it before an action on all of them."""
    jobs = visit.admin.jobs(state, **filters_of(visit))
    return visit.page(
        "count.html", stats=None, task=Task(lambda progress: jobs.snapshot(progress=progress))
    )


def errors(visit: Visit) -> Response:
    stats = visit.admin.stats()
    state = visit.choice(
        "state", _FAILED if stats.retry or not stats.dead else dict(reversed(_FAILED.items()))
    )
    sample = None if visit.query.get("all") else SAMPLE
    task = Task(lambda progress: visit.admin.jobs(state).errors(sample=sample, progress=progress))
    return visit.page("errors.html", stats=stats, task=task, state=state, sample=sample)


def one(visit: Visit) -> Response:
    id, cursor = visit.query.get("id", "").strip(), visit.query.get("cursor") or None
    task = Task(lambda _: visit.admin.dossier(id, cursor=cursor))
    return visit.page("job.html", 200 if task.is_slow or task.result.job else 404, task=task, id=id)
