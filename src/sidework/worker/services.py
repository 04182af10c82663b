"""The background services that a worker runs on one shard, driven by its heartbeat."""

from typing import Any

from .. import features
from ..feature import Registry, Service, ServiceSession
from ..storage import stats


class Services:
    """The services of every feature, and the core's own, on one shard."""

    def __init__(self, app: Registry, session: ServiceSession, identity: str) -> None:
        self._session = session
        # Each has the kind of its feature, under which its heartbeat data is sent.
        self._services: list[tuple[str, Service]] = [("", ParameterPublisher(app, session))]
        for feature in features.ALL:
            for service in feature.services(app, session, identity):
                self._services.append((feature.kind, service))

    @property
    def due(self) -> float:
        """When the next step is due, by the shard's clock."""
        return min(service.due for _, service in self._services)

    def step(self) -> None:
        """Take one step of each service that is due."""
        for _, service in self._services:
            now = self._session.now()
            if service.due <= now:
                service.step(now)

    def restart(self) -> None:
        """Restart every service, as Redis may have lost what it was told."""
        for _, service in self._services:
            service.restart()

    def before_heartbeat(self) -> dict[str, Any] | None:
        """Return the data that this heartbeat sends to the Lua features, by kind."""
        by_kind = {}
        for kind, service in self._services:
            data = service.before_heartbeat()
            if data is not None:
                by_kind[kind] = data
        return by_kind or None

    def after_heartbeat(self, any_ties: bool) -> None:
        """Tell every service whether any job on the shard has ties."""
        for _, service in self._services:
            service.after_heartbeat(any_ties)


class ParameterPublisher(Service):
    """Stores each job's parameter names and queue on the first shard.

    The admin tools use the names to mask secret arguments when they have no app to import.
    """

    def __init__(self, app: Registry, session: ServiceSession) -> None:
        self._app = app
        self._session = session
        self._published_jobs: int | None = None  # How many jobs there were at the last write.

    def restart(self) -> None:
        self._published_jobs = None

    def before_heartbeat(self) -> None:
        session = self._session
        is_first_shard = session.keys is session.store.keys
        if not is_first_shard or self._published_jobs == len(self._app.definitions):
            return
        jobs = self._app.definitions.copy()  # A job's thread may be adding to them.
        self._published_jobs = len(jobs)
        published = {}
        for name, job in jobs.items():
            published[name] = job.parameters
            published[f"{name}|queue"] = [job.options.queue]
        session.write(stats.publish_parameters(session.keys, published))
