"""The data and geometry of the charts, which templates/macros.html draws."""

import math
import threading
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from ..admin import Stats


class Point(NamedTuple):
    """One point of a chart. `processed` includes `failed`."""

    label: str
    processed: float
    failed: float


class Chart:
    """A chart that is 100 units high and one unit wide per point. An unknown point is None."""

    def __init__(self, points: Sequence[Point | None], min_top: float = 2) -> None:
        self.points = points
        highest = max([min_top, *(point.processed for point in points if point)])
        power = 10 ** math.floor(math.log10(highest))
        self.top: float = next(
            step * power for step in (1, 2, 3, 4, 6, 8, 10) if step * power >= highest
        )

    def height(self, value: float) -> float:
        """Return a value's height. Any value above zero is high enough to be visible."""
        return round(max(100 * value / self.top, 0.8), 1) if value else 0

    def line(self, series: str, closed: bool = False) -> str:
        """Return an SVG path through the known points. A `closed` path starts and ends at zero."""
        known = [
            (x, 100 - self.height(getattr(point, series)))
            for x, point in enumerate(self.points)
            if point
        ]
        if not known:
            return ""
        if closed:
            known = [(known[0][0], 100.0), *known, (known[-1][0], 100.0)]
        return "M" + " ".join(f"{x},{y:.1f}" for x, y in known)


class _Sample(NamedTuple):
    at: float
    processed: float
    failed: float


class RateSampler:
    """Samples the totals on each request for the overview, and makes the live chart from them.

    Redis itself keeps no counts for periods shorter than a minute.
    """

    STEP = 2  # Seconds between two points.
    STEPS = 60
    _WINDOW = 6.0  # Rates are averaged over these seconds, as Sidekiq stores its counts in bursts.

    def __init__(self) -> None:
        self._samples: deque[_Sample] = deque(maxlen=2 * self.STEP * self.STEPS)
        self._lock = threading.Lock()

    def chart(self, stats: Stats) -> Chart:
        """Record the totals, and return a chart of the attempts per second up to now."""
        with self._lock:
            self._record(_Sample(time.monotonic(), stats.processed, stats.failed))
            latest = self._samples[-1].at
            times = [latest - back * self.STEP for back in range(self.STEPS, -1, -1)]
            return Chart([self._rate(end) for end in times], min_top=1)

    def _record(self, sample: _Sample) -> None:
        if self._samples:
            last = self._samples[-1]
            is_stale = sample.at - last.at > self.STEP * self.STEPS
            was_reset = sample.processed < last.processed
            if is_stale or was_reset:
                self._samples.clear()
            elif sample.at - last.at < 1:
                return
        self._samples.append(sample)

    def _rate(self, end: float) -> Point | None:
        start = max(end - self._WINDOW, self._samples[0].at)
        if len(self._samples) < 2 or end <= start:
            return None
        first, last = self._interpolate(start), self._interpolate(end)
        processed = max(last.processed - first.processed, 0)
        failed = max(last.failed - first.failed, 0)
        return Point("", processed / (end - start), failed / (end - start))

    def _interpolate(self, at: float) -> _Sample:
        index = max(bisect_left(self._samples, (at,)), 1)
        before, after = self._samples[index - 1], self._samples[index]
        share = (at - before.at) / (after.at - before.at)
        processed = before.processed + (after.processed - before.processed) * share
        failed = before.failed + (after.failed - before.failed) * share
        return _Sample(at, processed, failed)
