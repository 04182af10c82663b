"""The pages that list no jobs of a state."""

from starlette.responses import Response

from .charts import Chart, Point, Pulse
from .request import PAGE, Visit

_SPANS = {"1h": 3600, "24h": 86400, "7d": 7 * 86400}
_ROWS = 100  # Of a table whose rows are small.


def overview(pulse: Pulse, visit: Visit) -> Response:
    admin = visit.admin
    stats, days, lines = admin.stats(), admin.history(30), admin.queues()
    return visit.page(
        "overview.html",
        stats=stats,
        live=pulse.chart(stats),
        days=days,
        month=Chart(
            [Point(f"{day.date.day} {day.date:%b}", day.processed, day.failed) for day in days]
        ),
        queues=sorted(lines, key=lambda queue: (-queue.latency, -queue.size))[:8],
        unserved=[queue for queue in lines if queue.size and not queue.workers],
    )


def queues(visit: Visit) -> Response:
    text, now = visit.query.get("q", "").lower(), visit.admin.now()
    found = [queue for queue in visit.admin.queues() if text in queue.name.lower()]
    start = visit.number("from")
    return visit.page(
        "queues.html",
        now=now,
        queues=found[start : start + _ROWS],
        window=(start, _ROWS, len(found)),
    )


def busy(visit: Visit) -> Response:
    text, start = visit.query.get("q", "").lower(), visit.number("from")
    fleet = visit.admin.processes(jobs=False)
    found = [
        each for each in fleet if text in " ".join([each.identity, each.tag, *each.queues]).lower()
    ]
    processes = visit.admin.processes(only={each.identity for each in found[start : start + PAGE]})
    running = sorted(
        (job for each in processes for job in each.jobs), key=lambda job: (job.at is None, job.at)
    )
    window = start, PAGE, len(found)
    everyone = [each.identity for each in fleet if each.ours]
    return visit.page(
        "busy.html",
        everyone=everyone,
        processes=processes,
        jobs=running[:_ROWS],
        running=len(running),
        window=window,
    )


def batches(visit: Visit) -> Response:
    if id := visit.query.get("id"):
        return visit.page("batches.html", batches=[visit.admin.batch(id)], window=None)
    found = visit.admin.batches(PAGE, start := visit.number("from"))
    return visit.page("batches.html", batches=found.entries, window=(start, PAGE, found.total))


def periodic(visit: Visit) -> Response:
    calls, start = visit.admin.periodic(), visit.number("from")
    return visit.page(
        "periodic.html", calls=calls[start : start + _ROWS], window=(start, _ROWS, len(calls))
    )


def limits(visit: Visit) -> Response:
    return visit.page("limits.html", limits=visit.admin.limits(), locks=visit.admin.locks(PAGE))


def performance(visit: Visit) -> Response:
    last, start = visit.choice("last", _SPANS), visit.number("from")
    trend = visit.admin.trend(last, name=visit.query.get("name") or None)
    return visit.page(
        "performance.html",
        spans=_SPANS,
        last=last,
        trend=trend,
        chart=Chart([Point("", processed, failed) for _, processed, failed in trend.counts]),
        jobs=trend.jobs[start : start + _ROWS],
        window=(start, _ROWS, len(trend.jobs)),
    )
