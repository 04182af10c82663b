"""The pages for the overview, queues, workers, batches, periodic calls, limits and performance."""

from typing import NamedTuple

from starlette.responses import Response

from .charts import Chart, Point, RateSampler
from .request import PAGE_SIZE, PageRequest

_SPANS = {"1h": 3600, "24h": 86400, "7d": 7 * 86400}
_ROWS = 100  # The page size of a table with short rows.


class Window(NamedTuple):
    """The part of a list that one page shows."""

    start: int
    size: int
    total: int


def overview(sampler: RateSampler, request: PageRequest) -> Response:
    """Show the totals, the throughput charts and the slowest queues."""
    admin = request.admin
    stats, days, all_queues = admin.stats(), admin.history(30), admin.queues()
    month = [Point(f"{day.date.day} {day.date:%b}", day.processed, day.failed) for day in days]
    return request.render(
        "overview.html",
        stats=stats,
        live=sampler.chart(stats),
        days=days,
        month=Chart(month),
        queues=sorted(all_queues, key=lambda queue: (-queue.latency, -queue.size))[:8],
        unserved=[queue for queue in all_queues if queue.size and not queue.workers],
    )


def queues(request: PageRequest) -> Response:
    """Show the queues."""
    search = request.query.get("q", "").lower()
    now = request.admin.now()
    found = [queue for queue in request.admin.queues() if search in queue.name.lower()]
    start = request.number("from")
    window = Window(start, _ROWS, len(found))
    shown = found[start : start + _ROWS]
    return request.render("queues.html", now=now, queues=shown, window=window)


def busy(request: PageRequest) -> Response:
    """Show the worker processes and their running jobs."""
    search = request.query.get("q", "").lower()
    start = request.number("from")
    registered = request.admin.processes(jobs=False)
    found = [
        process.identity
        for process in registered
        if search in " ".join([process.identity, process.tag, *process.queues]).lower()
    ]
    processes = request.admin.processes(only=set(found[start : start + PAGE_SIZE]))
    running = [job for process in processes for job in process.jobs]
    running.sort(key=lambda job: (job.at is None, job.at))
    return request.render(
        "busy.html",
        everyone=[process.identity for process in registered if process.ours],
        processes=processes,
        jobs=running[:_ROWS],
        running=len(running),
        window=Window(start, PAGE_SIZE, len(found)),
    )


def batches(request: PageRequest) -> Response:
    """Show the batches that have not ended, or the one that the query names."""
    if id := request.query.get("id"):
        return request.render("batches.html", batches=[request.admin.batch(id)], window=None)
    start = request.number("from")
    found = request.admin.batches(PAGE_SIZE, start)
    window = Window(start, PAGE_SIZE, found.total)
    return request.render("batches.html", batches=found.entries, window=window)


def periodic(request: PageRequest) -> Response:
    """Show the periodic calls."""
    calls = request.admin.periodic()
    start = request.number("from")
    window = Window(start, _ROWS, len(calls))
    return request.render("periodic.html", calls=calls[start : start + _ROWS], window=window)


def limits(request: PageRequest) -> Response:
    """Show the limits, and the jobs that hold a unique key."""
    admin = request.admin
    return request.render("limits.html", limits=admin.limits(), locks=admin.locks(PAGE_SIZE))


def performance(request: PageRequest) -> Response:
    """Show the throughput and run times of each job."""
    last, start = request.choice("last", _SPANS), request.number("from")
    trend = request.admin.trend(last, name=request.query.get("name") or None)
    return request.render(
        "performance.html",
        spans=_SPANS,
        last=last,
        trend=trend,
        chart=Chart([Point("", processed, failed) for _, processed, failed in trend.counts]),
        jobs=trend.jobs[start : start + _ROWS],
        window=Window(start, _ROWS, len(trend.jobs)),
    )
