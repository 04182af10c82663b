"""Django's tasks API, on our backend and on the one for RQ. Both keep results and send the signals."""

from dataclasses import dataclass
from functools import partial

from benchmarks.bench import Bench
from benchmarks.measures.throughput import RATE, drain
from benchmarks.systems import DRIVERS, System

DJANGO = "django==6.1.4"
_ADMIN = "env DJANGO_SETTINGS_MODULE=benchmarks.adapters.django_settings BENCH_BACKEND={} python -m django"
_SIDEWORK, _RQ = _ADMIN.format("sidework"), _ADMIN.format("rq")


@dataclass(frozen=True)
class Backend(System):
    admin: str = ""

    def producer(self, action: str, job: str, amount: float) -> str:
        fill = f"__import__('benchmarks.adapters.django_jobs').adapters.django_jobs.fill({amount})"
        return f"{self.admin} shell -c {fill}"


OURS = Backend(
    "sidework-django",
    ("--editable", ".", DJANGO),
    worker=f"{_SIDEWORK} sidework run --log-level warning",
    pace={"plain": 5_000},
    admin=_SIDEWORK,
)
RQ = Backend(
    "django-tasks-rq",
    ("django-tasks-rq==0.12.0", "django-rq==4.2.0", "rq==3.1.0", DJANGO, *DRIVERS),
    # Its default worker forks for every job, which is slower still.
    worker=f"{_RQ} rqworker -v 0 --job-class django_tasks_rq.Job --worker-class rq.worker.SimpleWorker",
    pace={"plain": 300},
    admin=_RQ,
)


def drain_rate(bench: Bench) -> None:
    """No-op tasks of Django's tasks API"""
    backends = [OURS, RQ] if bench.peers else [OURS]
    table = bench.compare({backend.name: partial(drain, bench, backend, "noop") for backend in backends})
    table.ratio(OURS.name, RATE, ">=", 5, [RQ])
