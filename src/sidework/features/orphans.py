"""Releasing the ties of jobs that another client has deleted, such as their unique keys."""

import math
import random
from collections.abc import Generator, Iterable
from typing import Any

from ..feature import Feature, Registry, Service, ServiceSession
from ..storage.features import orphans
from ..storage.plans import Plan

_STEP_INTERVAL = 0.05  # Seconds between the calls of a sweep, each of which reads 1,000 jobs.


class Orphans(Feature):
    """Runs an `OrphanSweeper` on every shard."""

    def services(self, app: Registry, session: ServiceSession, identity: str) -> Iterable[Service]:
        return [OrphanSweeper(session, identity)]


class OrphanSweeper(Service):
    """Looks for ties whose job is gone. Workers take turns, and only while some job has ties."""

    def __init__(self, session: ServiceSession, identity: str) -> None:
        self._session = session
        self._identity = identity
        self._sweep: Generator[Plan[Any], Any, None] | None = None
        self._last_result: Any = None

    def restart(self) -> None:
        self._sweep = None
        self._last_result = None
        self.due = math.inf

    def after_heartbeat(self, any_ties: bool) -> None:
        if any_ties:
            self.due = min(self.due, self._session.now() + orphans.PAUSE * random.uniform(0.5, 1))

    def step(self, now: float) -> None:
        if self._sweep is None:
            self._sweep = orphans.sweep(self._session.keys, self._identity)
        try:
            plan = self._sweep.send(self._last_result)
        except StopIteration:
            self.restart()
            return
        self._last_result = self._session.run(plan)
        # Wait less after the last page of a location: it is short or empty, and every queue has
        # three locations.
        was_last_page = self._last_result in (0, b"0")
        self.due = now + (_STEP_INTERVAL / 5 if was_last_page else _STEP_INTERVAL)
