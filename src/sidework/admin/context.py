"""The context that every plan of the admin API receives."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import UTC, datetime

import msgspec

from ..core.definition import Definition
from ..core.payload import UNREADABLE, Fields
from ..enqueue.producer import Producer
from ..storage import stats
from ..storage.plans import Plan
from ..storage.store import Store

Progress = Callable[[int, int], object]
"""A function that receives the number of jobs scanned, and the estimated total."""


class AdminContext(msgspec.Struct, frozen=True):
    """The Redis store, and the app's job definitions if there is an app."""

    store: Store
    definitions: Mapping[str, Definition] | None

    def now(self) -> Plan[float]:
        """Return the time on Redis's clock."""
        return stats.now(self.store.keys)

    def producer(self) -> Producer:
        """Return a producer for handles and batch commands. It cannot encode payloads."""
        return Producer(self.store, self.definitions or {}, max_payload=0)

    def parameters(self, jobs: Collection[str]) -> Plan[dict[str, list[str]]]:
        """Return the positional parameters of each job that the app or some worker knows."""
        own = self.definitions or {}
        names = {job: own[job].parameters for job in jobs if job in own}
        published = yield from stats.parameters(self.store.keys, set(jobs) - names.keys())
        for job, raw in published.items():
            with suppress(*UNREADABLE):
                names[job] = msgspec.json.decode(raw, type=list[str])
        return names

    def queue_of(self, job: str) -> Plan[str | None]:
        """Return the queue in a job's definition, if a worker has published it."""
        field = f"{job}|queue"  # Workers store it beside the parameters, as a list of one.
        values = (yield from self.parameters([field])).get(field)
        return values[0] if values else None

    def sidekiq_queues(self) -> Plan[set[str]]:
        """Return the queues that are served by processes other than sidework's."""
        return self.served_queues(with_ours=False)

    def served_queues(self, with_ours: bool = True) -> Plan[set[str]]:
        """Return the queues that some registered process serves."""
        queues: set[str] = set()
        registrations = yield from stats.registrations(self.store.keys, with_work=False)
        for registration in registrations.values():
            with suppress(*UNREADABLE):
                info = Fields(registration.fields.get("info", b""))
                if with_ours or not is_ours(info):
                    queues.update(info.get("queues", list[str], []))
        return queues


def is_ours(info: Fields) -> bool:
    """Return whether a process's `info` field is that of a sidework worker."""
    return bool(info.get("version", str, "").startswith("sidework"))


def moment(seconds: float | None) -> datetime | None:
    """Convert a timestamp to a datetime in UTC. Returns None if it is None or out of range."""
    try:
        return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
    except (OverflowError, ValueError, OSError):
        return None
