"""One pass of the sweep for ties that have lost their job. See sweep.lua."""

from collections.abc import Generator
from typing import Any

from ..keys import Keys
from ..locations import Where, places
from ..plans import Plan
from ..scripts import Script

PAUSE = 60.0

_SWEEP = Script("sweep")
# The way in which jobs flow when no move is announced: Ruby promotes them, and workers claim them.
_ORDER: tuple[Where, ...] = ("dead", "retry", "scheduled", "waiting", "queued", "running")


def sweep(keys: Keys, sweeper: str) -> Generator[Plan[Any], Any, None]:
    """Yields a short plan at a time, and is sent its result."""
    if (yield _SWEEP.call(keys, sweeper, PAUSE, "begin")) is None:
        return
    steps: list[tuple[str, ...]] = []
    for where in _ORDER:
        steps += [("mark", place.kind, place.key) for place in (yield places(keys, where))]
    for step in [*steps, ("free",)]:
        cursor = 0
        while (cursor := (yield _SWEEP.call(keys, sweeper, PAUSE, *step, cursor))) not in (0, b"0"):
            if cursor is None:
                return
