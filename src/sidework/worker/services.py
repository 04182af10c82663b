"""A worker's duties towards the whole fleet. Each says when it is due, and is run on the exchange's connection."""

import heapq
import math
import random
from collections import deque
from collections.abc import Generator, Iterable
from itertools import islice
from time import monotonic
from typing import TYPE_CHECKING, Any

from ..app import App
from ..core.key_functions import digest
from ..features.limits import sizes_of
from ..storage import stats
from ..storage.features import orphans, periodic
from ..storage.plans import Plan
from ..storage.session import WorkerSession
from . import features

if TYPE_CHECKING:
    from ..features.periodic.call import Periodic

_RECORD_EVERY = 3600.0  # Redis forgets a schedule that no worker records.
_LONGEST_STEP = 0.01  # Seconds for which a step works out ticks, while no job is fetched.
_LIMITS_AT_ONCE, _HEARTBEATS_PER_ROUND = 20, 30  # A limit's lease is two minutes.
_SWEEP_STEP = 0.05  # Between the calls of a pass, each of which reads 1,000 jobs.


class Ticker:
    """Fires periodic calls, a bounded number in each step. Times are Redis's."""

    def __init__(self, session: WorkerSession, schedules: "Iterable[Periodic]") -> None:
        self._session, self._schedules = session, list(schedules)
        self._digest = digest(sorted(each.id for each in self._schedules))
        self._heap: list[tuple[float, int]] = []  # When each schedule is due, and its index.
        self._times: dict[str, tuple[float, float]] = {}  # The last and the next tick, by schedule.
        self.restart()

    @property
    def due(self) -> float:
        return self._heap[0][0] if self._heap else math.inf

    @property
    def recorded(self) -> str | None:
        """The name of this set of schedules, once Redis has been told of them all."""
        return self._digest if 0 < self.due < math.inf else None

    def restart(self) -> None:
        """Redis may have forgotten the schedules. It follows every step that fails, too."""
        self._heap = [(0.0, index) for index in range(len(self._schedules))]

    def step(self, now: float) -> None:
        ticks: list[periodic.Tick] = []
        later, size, deadline = [], 0, monotonic() + _LONGEST_STEP
        while self.due <= now and len(ticks) < periodic.MOST_TICKS and size < periodic.MOST_BYTES:
            _, index = heapq.heappop(self._heap)
            schedule = self._schedules[index].schedule
            latest, following = self._times.get(schedule.text, (0.0, 0.0))
            if not latest <= now < following:
                latest, following = schedule.latest(now), schedule.after(now)
                self._times[schedule.text] = latest, following
            ticks.append(tick := self._schedules[index].tick(latest, following))
            later.append((min(following, now + _RECORD_EVERY), index))
            size += len(tick.description) + len(tick.raw)
            if monotonic() > deadline:
                break
        were_due = self._session.run(periodic.fire(self._session.keys, self._digest, ticks))
        for due, index in later:
            heapq.heappush(self._heap, (max(due if were_due else now, now + 0.001), index))


class Registrar:
    """Tells Redis of the app's limits and parameter names, those of jobs that are defined late too."""

    def __init__(self, app: App, session: WorkerSession, with_names: bool) -> None:
        self._app, self._session, self._with_names = app, session, with_names
        self._known = -1  # How many jobs there were when Redis was last told.
        self._limits: deque[tuple[str, str]] = deque()

    def restart(self) -> None:
        self._known = -1

    def limits(self) -> dict[str, str]:
        """The sizes for this heartbeat to renew: all if there is news, or else some in turn."""
        if self._known != len(self._app.definitions):
            jobs = self._app.definitions.copy()  # A job's thread may be adding to them.
            self._known, self._limits = len(jobs), deque(sizes_of(jobs.values()).items())
            if self._with_names:
                names = features.parameter_names(jobs)
                self._session.write(stats.publish_parameters(self._session.keys, names))
            return dict(self._limits)
        count = max(_LIMITS_AT_ONCE, len(self._limits) // _HEARTBEATS_PER_ROUND)
        self._limits.rotate(count)
        return dict(islice(self._limits, count))


class OrphanSweeper:
    """Takes its turn at looking for ties that have lost their job."""

    def __init__(self, session: WorkerSession) -> None:
        self._session = session
        self._pass: Generator[Plan[Any], Any, None] | None = None
        self._result: Any = None
        self.due = math.inf

    def restart(self) -> None:
        self._pass, self._result, self.due = None, None, math.inf

    def consider(self, now: float) -> None:
        """Some job has ties."""
        self.due = min(self.due, now + orphans.PAUSE * random.uniform(0.5, 1))

    def step(self, now: float) -> None:
        self._pass = self._pass or orphans.sweep(self._session.keys, self._session.host.identity)
        try:
            plan = self._pass.send(self._result)
        except StopIteration:
            return self.restart()
        self._result = self._session.run(plan)
        # The last page of a place is short or empty, and there are three places for each queue.
        self.due = now + _SWEEP_STEP / (5 if self._result in (0, b"0") else 1)
