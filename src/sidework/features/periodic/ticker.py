"""The worker's service that enqueues periodic calls when they are due."""

import heapq
import math
from time import monotonic

from ...core.key_functions import digest
from ...feature import Service, ServiceSession
from ...storage.features import periodic
from .call import Periodic
from .schedule import Cron, Interval

_RECORD_EVERY = 3600.0  # Seconds. Redis forgets a schedule that no worker records.
_LONGEST_STEP = 0.01  # Seconds that a step may spend computing ticks, while no job is fetched.


class Ticker(Service):
    """Fires the periodic calls of one shard, a bounded number in each step."""

    def __init__(self, session: ServiceSession, calls: list[Periodic]) -> None:
        self._session = session
        self._calls = calls
        self._set_id = digest(sorted(call.id for call in calls))
        self._heap: list[tuple[float, int]] = []  # When each call is due, and its index.
        self._cached_ticks: dict[str, tuple[float, float]] = {}  # By the schedule's text.
        self.restart()

    def restart(self) -> None:
        """Make every call due, so that all are recorded again. It also follows a failed step."""
        self._heap = [(0.0, index) for index in range(len(self._calls))]
        self._update_due()

    def before_heartbeat(self) -> str | None:
        """Return the id of this set of schedules, once Redis has recorded them all."""
        return self._set_id if 0 < self.due < math.inf else None

    def step(self, now: float) -> None:
        ticks: list[periodic.Tick] = []
        next_due: list[tuple[float, int]] = []
        size = 0
        deadline = monotonic() + _LONGEST_STEP
        while self.due <= now and len(ticks) < periodic.MOST_TICKS and size < periodic.MOST_BYTES:
            _, index = heapq.heappop(self._heap)
            self._update_due()
            call = self._calls[index]
            latest, following = self._ticks_around(call.schedule, now)
            tick = call.tick(latest, following)
            ticks.append(tick)
            next_due.append((min(following, now + _RECORD_EVERY), index))
            size += len(tick.description) + len(tick.raw)
            if monotonic() > deadline:
                break

        were_due = self._session.run(periodic.fire(self._session.keys, self._set_id, ticks))
        # If our estimate of Redis's clock was ahead, try the same ticks again in a moment.
        soon = now + 0.001
        for due, index in next_due:
            heapq.heappush(self._heap, (max(due, soon) if were_due else soon, index))
        self._update_due()

    def _update_due(self) -> None:
        self.due = self._heap[0][0] if self._heap else math.inf

    def _ticks_around(self, schedule: Cron | Interval, now: float) -> tuple[float, float]:
        """Return the last tick up to `now`, and the next one."""
        latest, following = self._cached_ticks.get(schedule.text, (0.0, 0.0))
        if not latest <= now < following:
            latest, following = schedule.latest(now), schedule.after(now)
            self._cached_ticks[schedule.text] = latest, following
        return latest, following
