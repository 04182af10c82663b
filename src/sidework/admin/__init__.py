"""Inspect and change the jobs, queues and workers in Redis.

Use `app.admin`, or `Admin(url)` if you have no app.
"""

from collections.abc import Mapping
from typing import Unpack

from ..core.definition import Definition
from ..core.states import LISTED_STATES, ListedState
from ..storage.metrics import BOUNDS
from ..storage.store import Store
from . import (
    actions,
    batches,
    check,
    doctor,
    explain,
    jobs,
    limits,
    metrics,
    periodic,
    processes,
    shards,
    snapshots,
    stats,
)
from .actions import Outcome
from .batches import Batches
from .check import Misfit
from .context import AdminContext
from .doctor import Finding
from .entries import Entry
from .explain import Dossier
from .jobs import ErrorGroup, Page
from .limits import Limit, Locks, Usage
from .metrics import JobMetrics, Period, Trend
from .periodic import PeriodicCall
from .processes import Process
from .query import Filters, Query
from .shards import Primary
from .snapshots import Snapshot
from .stats import Day, Queue, Stats
from .sync_and_async import PlanMethods, method_pair

State = ListedState
STATES = LISTED_STATES

__all__ = [
    "BOUNDS",
    "STATES",
    "Admin",
    "Batches",
    "Day",
    "Dossier",
    "Entry",
    "ErrorGroup",
    "Filters",
    "Finding",
    "JobMetrics",
    "Limit",
    "Locks",
    "Misfit",
    "Outcome",
    "Page",
    "Period",
    "PeriodicCall",
    "Primary",
    "Process",
    "Queue",
    "Selection",
    "Snapshot",
    "State",
    "Stats",
    "Trend",
    "Usage",
]


class Selection(PlanMethods):
    """The jobs in one state that match some filters, as returned by `admin.jobs`.

    Each call searches Redis again. `retry`, `reschedule`, `kill` and `delete` return an `Outcome`,
    and raise `ArgumentError` for running jobs. Their `only` argument restricts them to a
    `Snapshot`. `progress` is a function that is called after each page with the number of jobs
    scanned and the estimated total.
    """

    page, apage = method_pair(jobs.page)
    count, acount = method_pair(jobs.count)
    snapshot, asnapshot = method_pair(snapshots.snapshot)
    errors, aerrors = method_pair(jobs.errors)

    retry, aretry = method_pair(actions.retry)
    reschedule, areschedule = method_pair(actions.reschedule)
    kill, akill = method_pair(actions.kill)
    delete, adelete = method_pair(actions.delete)


class Admin(PlanMethods):
    """The admin API, which inspects and changes the jobs, queues and workers in Redis.

    `url` is the Redis URL, and defaults to `$REDIS_URL`. The connection opens on first use.
    `definitions` are an app's jobs, which `app.admin` passes for you. Each method that uses Redis
    has an async version whose name starts with `a`, such as `astats`.
    """

    def __init__(
        self, url: str | Store | None = None, definitions: Mapping[str, Definition] | None = None
    ) -> None:
        store = url if isinstance(url, Store) else Store(url)
        self._context = AdminContext(store, definitions)
        super().__init__(store, self._context)

    # A method that is named like a module hides it from the lines below, so it ends its group.

    job, ajob = method_pair(jobs.job)
    cancel, acancel = method_pair(jobs.cancel)
    why, awhy = method_pair(explain.why)
    dossier, adossier = method_pair(explain.dossier)

    def jobs(self, state: State, **filters: Unpack[Filters]) -> Selection:
        """Return the selection of jobs in `state` that match every filter.

        This call does not use Redis. Raises `ArgumentError` for an unknown state or filter, and
        for an empty filter.
        """
        return Selection(self._store, Query(self._context, state, filters))

    queues, aqueues = method_pair(stats.queues)
    pause, apause = method_pair(stats.pause)
    resume, aresume = method_pair(stats.resume)
    clear, aclear = method_pair(stats.clear)
    now, anow = method_pair(stats.now)
    history, ahistory = method_pair(stats.history)
    stats, astats = method_pair(stats.stats)

    timeline, atimeline = method_pair(metrics.timeline)
    trend, atrend = method_pair(metrics.trend)
    metrics, ametrics = method_pair(metrics.metrics)

    quiet, aquiet = method_pair(processes.quiet)
    stop, astop = method_pair(processes.stop)
    dump, adump = method_pair(processes.dump)
    processes, aprocesses = method_pair(processes.processes)

    batch, abatch = method_pair(batches.batch)
    cancel_batch, acancel_batch = method_pair(batches.cancel_batch)
    batches, abatches = method_pair(batches.batches)

    run_periodic, arun_periodic = method_pair(periodic.run_periodic)
    periodic, aperiodic = method_pair(periodic.periodic)

    locks, alocks = method_pair(limits.locks)
    unlock, aunlock = method_pair(limits.unlock)
    limits, alimits = method_pair(limits.limits)

    grow, agrow = method_pair(shards.grow)
    shards, ashards = method_pair(shards.shards)

    check, acheck = method_pair(check.check)
    doctor, adoctor = method_pair(doctor.doctor)

    def __repr__(self) -> str:
        return f"<Admin {self._store.address}>"
