"""The Prometheus endpoint. Its values come from Redis, so one dashboard covers all workers."""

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
from .request import PageRequest

_EDGES = [*map(floatToGoString, BOUNDS), "+Inf"]  # type: ignore[no-untyped-call, unused-ignore]


def metrics(request: PageRequest) -> Response:
    """Return the metrics, or status 503 if Redis is unavailable."""
    encode, content_type = choose_encoder(request.http.headers.get("accept", ""))
    try:
        return Response(encode(_Collector(request.admin)), headers={"content-type": content_type})
    except Unavailable as error:  # Reporting zeros could make an autoscaler stop the workers.
        return PlainTextResponse(str(error), 503)


class _Collector(Collector):
    def __init__(self, admin: Admin) -> None:
        self._admin = admin

    def collect(self) -> Iterator[Metric]:
        stats, queues = self._admin.stats(), self._admin.queues()
        for name, field, about in (
            ("size", "size", "Jobs in the queue."),
            ("latency_seconds", "latency", "How long the queue's next job has waited."),
            ("paused", "paused", "1 if the queue is paused."),
            ("workers", "workers", "Processes that fetch jobs from the queue."),
        ):
            values = {queue.name: getattr(queue, field) for queue in queues}
            yield _gauge(f"queue_{name}", about, "queue", values)
        yield _gauge("jobs", "Jobs in each state.", "state", dict(stats.states))

        active = [process for process in self._admin.processes(jobs=False) if process.taking]
        free = sum(max(process.concurrency - process.busy, 0) for process in active)
        yield _gauge("slots", "Busy and free slots.", "state", {"busy": stats.busy, "free": free})
        yield GaugeMetricFamily("sidework_processes", "Worker processes.", stats.processes)

        for name, about, count in (
            ("processed", "Attempts that have ended.", stats.processed),
            ("failed", "Attempts that have failed.", stats.failed),
            ("recovered", "Jobs recovered from workers that died.", stats.recovered),
        ):
            yield CounterMetricFamily(f"sidework_{name}", about, count)
        yield from self._by_job()

    def _by_job(self) -> Iterator[Metric]:
        # The label is not `job`, which Prometheus reserves.
        processed = CounterMetricFamily(
            "sidework_job_processed", "A job's attempts.", labels=["name"]
        )
        failed = CounterMetricFamily(
            "sidework_job_failed", "A job's failed attempts.", labels=["name"]
        )
        times = HistogramMetricFamily(
            "sidework_job_duration_seconds", "Run times of successful attempts.", labels=["name"]
        )
        for job in self._admin.metrics(None):
            processed.add_metric([job.name], job.processed)
            failed.add_metric([job.name], job.failed)
            buckets = list(zip(_EDGES, accumulate(job.histogram), strict=True))
            times.add_metric([job.name], buckets, job.seconds)
        yield from (processed, failed, times)


def _gauge(name: str, about: str, label: str, values: dict[str, float]) -> Metric:
    family = GaugeMetricFamily(f"sidework_{name}", about, labels=[label])
    for key, value in values.items():
        family.add_metric([key], float(value))
    return family
