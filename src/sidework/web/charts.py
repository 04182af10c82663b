"""The geometry of the charts, which templates/parts.html draws, and the samples behind the live one."""

import math
import threading
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from ..admin import Stats


class Point(NamedTuple):
    """`failed` is part of `processed`."""

    label: str
    processed: float
    failed: float


class Chart:
    """One unit wide for each point, and 100 high. A point is None where nothing is known."""

    def __init__(self, points: Sequence[Point | None], least: float = 2) -> None:
        self.points = points
        highest = max([least, *(point.processed for point in points if point)])
        power = 10 ** math.floor(math.log10(highest))
        self.top: float = next(
            step * power for step in (1, 2, 3, 4, 6, 8, 10) if step * power >= highest
        )

    def height(self, value: float) -> float:
        """Whatever is more than nothing can be seen."""
        return round(max(100 * value / self.top, 0.8), 1) if value else 0

    def line(self, series: str, closed: bool = False) -> str:
        """An SVG path through the known points, which are the last ones."""
        known = [
            (x, 100 - self.height(getattr(point, series)))
            for x, point in enumerate(self.points)
            if point
        ]
        corners = (
            [(known[0][0], 100.0), *known, (known[-1][0], 100.0)] if known and closed else known
        )
        return "M" * bool(known) + " ".join(f"{x},{y:.1f}" for x, y in corners)


class Pulse:
    """The totals, as seen whenever someone had the overview open. Redis keeps nothing finer than a minute."""

    STEP, STEPS = 2, 60
    _WINDOW = 6.0  # Seconds that a rate is taken over, since Sidekiq's workers store their counts in bursts.

    def __init__(self) -> None:
        self._samples: deque[tuple[float, int, int]] = deque(maxlen=2 * self.STEP * self.STEPS)
        self._lock = threading.Lock()

    def chart(self, stats: Stats) -> Chart:
        """Attempts a second, up to these totals."""
        with self._lock:
            now, samples = time.monotonic(), self._samples
            if samples and (
                now - samples[-1][0] > self.STEP * self.STEPS or stats.processed < samples[-1][1]
            ):
                samples.clear()
            if not samples or now - samples[-1][0] >= 1:
                samples.append((now, stats.processed, stats.failed))
            return Chart(
                [
                    self._rate(samples[-1][0] - back * self.STEP)
                    for back in range(self.STEPS, -1, -1)
                ],
                1,
            )

    def _rate(self, end: float) -> Point | None:
        start = max(end - self._WINDOW, self._samples[0][0])
        if len(self._samples) < 2 or end <= start:
            return None
        return Point(
            "", *(max(self._at(end, i) - self._at(start, i), 0) / (end - start) for i in (1, 2))
        )

    def _at(self, moment: float, column: int) -> float:
        index = max(bisect_left(self._samples, (moment,)), 1)
        before, after = self._samples[index - 1], self._samples[index]
        return before[column] + (after[column] - before[column]) * (moment - before[0]) / (
            after[0] - before[0]
        )
