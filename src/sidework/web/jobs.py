"""The pages about jobs: the list for each state, the error groups, and a single job."""

from starlette.responses import Response

from ..admin import Filters, State
from ..core.humanize import filters_in_words
from .background import Task
from .request import LISTS, PAGE_SIZE, PageRequest

SAMPLE = 2000  # How many jobs the errors page groups, unless the user asks for all.


def filters_of(request: PageRequest) -> Filters:
    """Return the filters in the query string.

    Only an empty search is ignored. Any other empty filter is passed on to be refused, because
    ignoring it would silently widen the list and any action on it.
    """
    get = request.query.get
    return Filters(
        text=get("q") or None,
        queue=get("queue"),
        name=get("name"),
        group=get("group"),
        batch=get("batch"),
    )


def target_of(state: State, request: PageRequest) -> str:
    """Describe the list and its filters in words, for confirmations and notices."""
    return LISTS[state][1:].title() + filters_in_words(filters_of(request))


def job_list(state: State, request: PageRequest) -> Response:
    """Show one page of the jobs in a state."""
    if request.query.get("count"):
        return _count(state, request)
    admin, filters = request.admin, filters_of(request)
    now = admin.now()
    stats = admin.stats()
    page = admin.jobs(state, **filters).page(PAGE_SIZE, request.query.get("cursor") or None)
    # The size of one queue is known without a search.
    queue = filters["queue"] if state == "queued" else None
    search_filters = {name for name, value in filters.items() if value}
    if queue:
        search_filters.remove("queue")
    return request.render(
        "jobs.html",
        stats=stats,
        state=state,
        page=page,
        now=now,
        target=target_of(state, request),
        total=admin.jobs(state, queue=queue).count() if queue else stats.states[state],
        searching=bool(search_filters),
        start=request.number("from"),
        searched=request.number("searched") + page.searched,
    )


def _count(state: State, request: PageRequest) -> Response:
    """Count all the matches of a search. dashboard.js asks for this before it acts on them."""
    jobs = request.admin.jobs(state, **filters_of(request))
    task = Task(lambda progress: jobs.snapshot(progress=progress))
    return request.render("count.html", stats=None, task=task)


def errors(request: PageRequest) -> Response:
    """Show the failed jobs, grouped by error."""
    stats = request.admin.stats()
    # The first of these is the default.
    states = ("dead", "retry") if stats.dead and not stats.retry else ("retry", "dead")
    state = request.choice("state", {state: state for state in states})
    sample = None if request.query.get("all") else SAMPLE
    jobs = request.admin.jobs(state)
    task = Task(lambda progress: jobs.errors(sample=sample, progress=progress))
    return request.render("errors.html", stats=stats, task=task, state=state, sample=sample)


def job_details(request: PageRequest) -> Response:
    """Show one job."""
    id = request.query.get("id", "").strip()
    cursor = request.query.get("cursor") or None
    task = Task(lambda _: request.admin.dossier(id, cursor=cursor))
    status = 200 if task.is_slow or task.result.job else 404
    return request.render("job.html", status, task=task, id=id)
