"""A worker's duties towards the whole fleet. Each says when it is due, and is run on the exchange's connection."""

import math
import random
from collections.abc import Generator, Iterable
from typing import TYPE_CHECKING, Any

from ..storage import sweep
from ..storage.desk import Desk
from ..storage.plans import Plan

if TYPE_CHECKING:
    from ..periodic import Periodic

_SWEEP_STEP = 0.05  # Between the calls of a pass, each of which reads 1,000 jobs.


class Ticker:
    """Fires periodic calls. Times are Redis's."""

    def __init__(self, desk: Desk, schedules: "Iterable[Periodic]") -> None:
        self._desk = desk
        self._due = dict.fromkeys(schedules, 0.0)

    @property
    def due(self) -> float:
        return min(self._due.values(), default=math.inf)

    def restart(self) -> None:
        """Redis may have forgotten the schedules."""
        self._due = dict.fromkeys(self._due, 0.0)

    def step(self, now: float) -> None:
        for periodic, due in self._due.items():
            if due <= now:
                self._due[periodic] = max(self._desk.run(periodic.fire(now)), now + 0.001)


class Sweeper:
    """Takes its turn at looking for ties that have lost their job."""

    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._pass: Generator[Plan[Any], Any, None] | None = None
        self._result: Any = None
        self.due = math.inf

    def restart(self) -> None:
        self._pass, self._result, self.due = None, None, math.inf

    def consider(self, now: float) -> None:
        """Some job has ties."""
        self.due = min(self.due, now + sweep.PAUSE * random.uniform(0.5, 1))

    def step(self, now: float) -> None:
        self._pass = self._pass or sweep.sweep(self._desk.keys, self._desk.host.identity)
        try:
            plan = self._pass.send(self._result)
        except StopIteration:
            return self.restart()
        self._result, self.due = self._desk.run(plan), now + _SWEEP_STEP
