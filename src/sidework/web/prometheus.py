"""`/metrics`. Every figure is read from Redis, so one dashboard speaks for all workers."""

from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString
from starlette.responses import PlainTextResponse, Response

from ..admin import BOUNDS, Admin
from ..core.errors import Unavailable
from .request import Visit

_EDGES = [*map(floatToGoString, BOUNDS), "+Inf"]  # type: ignore[no-untyped-call, unused-ignore]


def metrics(visit: Visit) -> Response:
    encode, kind = choose_encoder(visit.request.headers.get("accept", ""))
    try:
        return Response(encode(_Figures(visit.admin)), headers={"content-type": kind})
    except Unavailable as error:  # Zeros would have an autoscaler stop the workers.
        return PlainTextResponse(str(error), 503)


class _Figures(Collector):
    def __init__(self, admin: Admin) -> None:
        self._admin = admin

    def collect(self) -> Iterator[Metric]:
        stats, queues = self._admin.stats(), self._admin.queues()
        for name, field, about in (
            ("size", "size", "Jobs in the queue."),
            ("latency_seconds", "latency", "How long the queue's next job has waited."),
            ("paused", "paused", "1 if the queue is paused."),
            ("workers", "workers", "Processes that take jobs from the queue."),
        ):
            yield _gauge(
                f"queue_{name}",
                about,
                "queue",
                {each.name: getattr(each, field) for each in queues},
            )
        yield _gauge("jobs", "Jobs in each state.", "state", dict(stats.states))
        free = sum(
            max(each.concurrency - each.busy, 0)
            for each in self._admin.processes(jobs=False)
            if each.taking
        )
        yield _gauge(
            "slots",
            "Slots that run a job, and that could.",
            "state",
            {"busy": stats.busy, "free": free},
        )
        yield GaugeMetricFamily("sidework_processes", "Worker processes.", stats.processes)
        yield CounterMetricFamily(
            "sidework_processed", "Attempts that have ended.", stats.processed
        )
        yield CounterMetricFamily("sidework_failed", "Attempts that have failed.", stats.failed)
        yield CounterMetricFamily(
            "sidework_recovered", "Jobs taken back from workers that died.", stats.recovered
        )
        yield from self._by_job()

    def _by_job(self) -> Iterator[Metric]:
        # The label is not `job`, which Prometheus keeps for itself.
        processed = CounterMetricFamily(
            "sidework_job_processed", "A job's attempts.", labels=["name"]
        )
        failed = CounterMetricFamily(
            "sidework_job_failed", "A job's failed attempts.", labels=["name"]
        )
        times = HistogramMetricFamily(
            "sidework_job_duration_seconds", "The times of its successes.", labels=["name"]
        )
        for job in self._admin.metrics(None):
            processed.add_metric([job.name], job.processed)
            failed.add_metric([job.name], job.failed)
            times.add_metric(
                [job.name], list(zip(_EDGES, accumulate(job.histogram), strict=True)), job.seconds
            )
        yield from (processed, failed, times)


def _gauge(name: str, about: str, label: str, values: dict[str, float]) -> Metric:
    family = GaugeMetricFamily(f"sidework_{name}", about, labels=[label])
    for key, value in values.items():
        family.add_metric([key], float(value))
    return family
