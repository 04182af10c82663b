"""Sweeps for the ties of jobs that another client has deleted, and releases them.

sweep.lua marks the ties of every job that it finds, and then frees the unmarked ones.
"""

from collections.abc import Generator
from typing import Any

from ...core.states import ListedState
from ..keys import Keys
from ..locations import locations
from ..plans import Plan
from ..scripts import Script

PAUSE = 60.0  # The least number of seconds between two passes.

_SWEEP = Script("sweep")
# Jobs that move without updating their ties move only to a later state in this list, so the sweep
# cannot miss them: Sidekiq promotes them, and workers claim them.
_ORDER: tuple[ListedState, ...] = ("dead", "retry", "scheduled", "waiting", "queued", "running")


def sweep(keys: Keys, sweeper: str) -> Generator[Plan[Any], Any, None]:
    """Make one pass, if one is due. Yields short plans, and is sent their results."""
    if (yield _SWEEP.call(keys, sweeper, PAUSE, "begin")) is None:
        return
    steps: list[tuple[str, ...]] = []
    for state in _ORDER:
        for location in (yield locations(keys, state)):
            steps.append(("mark", location.kind, location.key))
    for step in [*steps, ("free",)]:
        cursor = 0
        while True:
            cursor = yield _SWEEP.call(keys, sweeper, PAUSE, *step, cursor)
            if cursor is None:  # Another sweeper has taken over.
                return
            if cursor in (0, b"0"):
                break
