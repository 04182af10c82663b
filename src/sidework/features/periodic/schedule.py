"""When a periodic call is due.

A tick is a time at which it is due. Every worker computes the ticks, and Redis lets only one of
them enqueue the job for each.
"""

import math
from collections.abc import Iterator
from datetime import datetime
from difflib import get_close_matches
from itertools import takewhile
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from cronsim import CronSim, CronSimError

from ...core.errors import ArgumentError, suggest
from ...core.options import Duration, positive_seconds

_ALIASES = {
    "@minutely": "* * * * *",
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_LOOK_BACK = (2, 120, 7200, 2 * 86400, 62 * 86400, 367 * 86400, 9 * 366 * 86400)
_SHORTEST = 0.05  # Seconds.


class Interval:
    """A schedule that ticks at multiples of a period since the epoch, so all workers agree."""

    def __init__(self, every: Duration) -> None:
        self._seconds = positive_seconds("The interval", every)
        if self._seconds < _SHORTEST:
            raise ArgumentError(
                f"The interval must be {_SHORTEST} s or more. "
                "For anything quicker, loop in one job."
            )
        self.text = f"every {self._seconds:.12g} s"

    def latest(self, now: float) -> float:
        """Return the last tick up to `now`, in epoch seconds."""
        return math.floor(now / self._seconds) * self._seconds

    def after(self, now: float) -> float:
        """Return the first tick after `now`."""
        return self.latest(now) + self._seconds


class Cron:
    """A schedule that follows a cron expression, by the wall clock of a time zone."""

    def __init__(self, expression: str, tz: str | ZoneInfo) -> None:
        self._zone = _time_zone(tz)
        written = " ".join(expression.split())
        if written.startswith("@") and written.lower() not in _ALIASES:
            raise ArgumentError(f"There is no cron alias {written!r}. {suggest(written, _ALIASES)}")
        self._expression = _ALIASES.get(written.lower(), written)
        self.text = f"{written} ({self._zone})"
        try:
            self.after(datetime.now().timestamp())
        except CronSimError as error:
            raise ArgumentError(
                f"{expression!r} is not a cron expression: {error}. "
                "Its fields are minute, hour, day, month and weekday, as in '30 9 * * MON-FRI'. "
                "For an interval, pass seconds or a timedelta."
            ) from None
        except StopIteration:
            raise ArgumentError(
                f"The cron expression {expression!r} never comes true. Check its days."
            ) from None

    def latest(self, now: float) -> float:
        """Return the last tick up to `now`, in epoch seconds."""
        # Search forwards from ever earlier starts. Stepping backwards is wrong in a repeated hour.
        for span in _LOOK_BACK:
            if ticks := list(takewhile(lambda tick: tick <= now, self._ticks(now - span))):
                return ticks[-1]
        return 0.0

    def after(self, now: float) -> float:
        """Return the first tick after `now`."""
        return next(self._ticks(now))

    def _ticks(self, start: float) -> Iterator[float]:
        moments = CronSim(self._expression, datetime.fromtimestamp(start, self._zone))
        return (tick for tick in map(datetime.timestamp, moments) if tick > start)


def _time_zone(tz: str | ZoneInfo) -> ZoneInfo:
    if isinstance(tz, ZoneInfo):
        return tz
    try:
        return ZoneInfo(str(tz))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        nearest = get_close_matches(str(tz).title(), available_timezones(), n=1)
        example = nearest[0] if nearest else "Europe/Berlin"
        raise ArgumentError(
            f"There is no time zone {tz!r}. Use a name such as {example!r}."
        ) from None


def schedule_of(when: str | Duration, tz: str | ZoneInfo | None) -> Cron | Interval:
    """Return the schedule for a cron expression or an interval. Raises `ArgumentError`."""
    if isinstance(when, str):
        return Cron(when, tz or "UTC")
    if tz is not None:
        raise ArgumentError(
            "An interval has no time zone. Leave tz out, or give a cron expression."
        )
    return Interval(when)
