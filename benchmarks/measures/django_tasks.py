"""Django's tasks API on sidework's backend and on RQ's. Both keep results and send signals."""

from dataclasses import dataclass
from functools import partial

from benchmarks.bench import Bench
from benchmarks.measures.throughput import drain
from benchmarks.systems import DRIVERS, System
from benchmarks.units import RATE

DJANGO = "django==6.1.4"
_ADMIN = (
    "env DJANGO_SETTINGS_MODULE=benchmarks.adapters.django_settings"
    " BENCH_BACKEND={} python -m django"
)
_SIDEWORK, _RQ = _ADMIN.format("sidework"), _ADMIN.format("rq")


@dataclass(frozen=True)
class Backend(System):
    """A backend of Django's tasks API, whose producer runs in `django-admin shell`."""

    admin: str = ""  # The django-admin command for this backend.

    def producer_command(self, action: str, job: str, amount: float) -> str:
        # Commands are split at spaces, so this Python statement has none.
        fill = f"__import__('benchmarks.adapters.django_jobs').adapters.django_jobs.fill({amount})"
        return f"{self.admin} shell -c {fill}"


OURS = Backend(
    "sidework-django",
    ("--editable", ".", DJANGO),
    worker=f"{_SIDEWORK} sidework run --log-level warning",
    expected_rate={"plain": 5_000},
    admin=_SIDEWORK,
)
RQ = Backend(
    "django-tasks-rq",
    ("django-tasks-rq==0.12.0", "django-rq==4.2.0", "rq==3.1.0", DJANGO, *DRIVERS),
    # Its default worker forks for every job, which is slower still.
    worker=f"{_RQ} rqworker -v 0 --job-class django_tasks_rq.Job"
    " --worker-class rq.worker.SimpleWorker",
    expected_rate={"plain": 300},
    admin=_RQ,
)


def drain_rate(bench: Bench) -> None:
    """No-op tasks of Django's tasks API"""
    backends = [OURS, RQ] if bench.peers else [OURS]
    table = bench.compare(
        {backend.name: partial(drain, bench, backend, "noop") for backend in backends}
    )
    table.check_ratio(OURS.name, RATE, ">=", 5, [RQ.name])
