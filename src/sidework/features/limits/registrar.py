"""The worker's service that tells Redis about the app's limits."""

from collections import deque
from collections.abc import Iterable
from itertools import islice

from ...core.definition import Definition
from ...feature import Registry, Service, ServiceSession
from ...storage import stats
from .definition import limits_of, sizes_of

# A limit's lease is two minutes. Each heartbeat renews at least this many limits, and more if
# that is needed to renew them all within this many heartbeats.
_LIMITS_PER_HEARTBEAT = 20
_HEARTBEATS_PER_ROUND = 30


class LimitRegistrar(Service):
    """Publishes the size of each limit, including those of jobs that are defined late."""

    def __init__(self, app: Registry, session: ServiceSession) -> None:
        self._app = app
        self._session = session
        self._published_jobs: int | None = None  # How many jobs there were at the last full round.
        self._sizes: deque[tuple[str, str]] = deque()

    def restart(self) -> None:
        self._published_jobs = None

    def before_heartbeat(self) -> dict[str, str] | None:
        """Return the sizes to renew: all of them if there are new jobs, or else the next few."""
        if self._published_jobs == len(self._app.definitions):
            count = max(_LIMITS_PER_HEARTBEAT, len(self._sizes) // _HEARTBEATS_PER_ROUND)
            self._sizes.rotate(count)
            return dict(islice(self._sizes, count)) or None

        jobs = self._app.definitions.copy()  # A job's thread may be adding to them.
        self._published_jobs = len(jobs)
        self._sizes = deque(sizes_of(jobs.values()).items())
        session = self._session
        if session.keys is session.store.keys:
            session.write(stats.publish_parameters(session.keys, _key_parameters(jobs.values())))
        return dict(self._sizes) or None


def _key_parameters(definitions: Iterable[Definition]) -> dict[str, list[str]]:
    """Return the parameters that each limit's keys are made from, so that secrets can be masked.

    They are stored beside the parameters of jobs, under "name|", which no job can be called.
    """
    by_limit: dict[str, set[str]] = {}
    for limits in filter(None, map(limits_of, definitions)):
        for name, parameters in limits.key_parameters.items():
            by_limit.setdefault(name, set()).update(parameters)
    return {f"{name}|": sorted(parameters) for name, parameters in by_limit.items()}
