"""Calls that workers enqueue on a schedule."""

from collections.abc import Iterable

from ...feature import Feature, Registry, Service, ServiceSession


class PeriodicCalls(Feature):
    """Runs a `Ticker` on every shard that has periodic calls."""

    kind = "periodic"

    def services(self, app: Registry, session: ServiceSession, identity: str) -> Iterable[Service]:
        calls = [call for call in app.schedules.values() if call.shard is session.keys]
        if not calls:
            return []
        from .ticker import Ticker  # It loads the cron and time zone libraries.

        return [Ticker(session, calls)]
