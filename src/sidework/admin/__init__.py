"""Seeing and changing what is in Redis: `app.admin`, or `Admin(url)` where there is no app."""

from collections.abc import Mapping
from typing import Unpack

from ..core.definition import Definition
from ..core.states import ListedState as State
from ..storage.metrics import BOUNDS
from ..storage.store import Store
from . import actions, explain, finding, listing, workflows
from . import check as checks
from . import doctor as health
from . import limits as gates
from . import metrics as figures
from . import processes as fleet
from . import shards as sharding
from . import stats as overview
from .actions import Outcome
from .check import Misfit
from .context import AdminContext
from .doctor import Finding
from .dossier import Dossier, dossier
from .entries import Entry
from .limits import Limit, Locks, Usage
from .listing import ErrorGroup, Page
from .metrics import JobMetrics, Period, Trend
from .processes import Process
from .query import STATES, Filters, Query
from .shards import Primary
from .snapshots import Snapshot, snapshot
from .stats import Day, Queue, Stats
from .sync_and_async import Twinned, twins
from .workflows import Batches, PeriodicCall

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


class Selection(Twinned):
    """The jobs in one state that pass some filters. Each call looks for them anew."""

    page, apage = twins(listing.page)
    count, acount = twins(listing.count)
    snapshot, asnapshot = twins(snapshot)
    errors, aerrors = twins(listing.errors)

    retry, aretry = twins(actions.retry)
    reschedule, areschedule = twins(actions.reschedule)
    kill, akill = twins(actions.kill)
    delete, adelete = twins(actions.delete)


class Admin(Twinned):
    """Connects on first use. `url` defaults to `$REDIS_URL`. Every call has a twin for async code: `astats`."""

    def __init__(
        self, url: str | Store | None = None, definitions: Mapping[str, Definition] | None = None
    ) -> None:
        self._site = AdminContext(url if isinstance(url, Store) else Store(url), definitions)
        super().__init__(self._site.store, self._site)

    def jobs(self, state: State, **filters: Unpack[Filters]) -> Selection:
        """A selection to list, count or act on. Making it reads nothing."""
        return Selection(self._store, Query(self._site, state, filters))

    job, ajob = twins(finding.job)
    cancel, acancel = twins(finding.cancel)
    why, awhy = twins(explain.why)
    dossier, adossier = twins(dossier)

    now, anow = twins(overview.now)
    stats, astats = twins(overview.stats)
    history, ahistory = twins(overview.history)
    metrics, ametrics = twins(figures.metrics)
    timeline, atimeline = twins(figures.timeline)
    trend, atrend = twins(figures.trend)

    queues, aqueues = twins(overview.queues)
    pause, apause = twins(overview.pause)
    resume, aresume = twins(overview.resume)
    clear, aclear = twins(overview.clear)

    processes, aprocesses = twins(fleet.processes)
    quiet, aquiet = twins(fleet.quiet)
    stop, astop = twins(fleet.stop)
    dump, adump = twins(fleet.dump)

    batches, abatches = twins(workflows.batches)
    batch, abatch = twins(workflows.batch)
    cancel_batch, acancel_batch = twins(workflows.cancel_batch)
    periodic, aperiodic = twins(workflows.periodic)
    run_periodic, arun_periodic = twins(workflows.run_periodic)
    limits, alimits = twins(gates.limits)
    locks, alocks = twins(gates.locks)
    unlock, aunlock = twins(gates.unlock)

    shards, ashards = twins(sharding.shards)
    grow, agrow = twins(sharding.grow)

    check, acheck = twins(checks.check)
    doctor, adoctor = twins(health.doctor)

    def __repr__(self) -> str:
        return f"<Admin {self._store.address}>"
