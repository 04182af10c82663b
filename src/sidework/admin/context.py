"""What every plan of the admin API starts from."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import UTC, datetime

import msgspec

from ..core.definition import Definition
from ..core.payload import UNREADABLE, Fields
from ..storage import stats
from ..storage.plans import Plan
from ..storage.store import Store

Progress = Callable[[int, int], object]
"""Called with how many jobs have been looked at, and about how many there are."""


class AdminContext(msgspec.Struct, frozen=True):
    """The server, and the app's jobs if there is an app."""

    store: Store
    definitions: Mapping[str, Definition] | None

    def now(self) -> Plan[float]:
        """The time by Redis's clock."""
        return stats.now(self.store.keys)

    def parameters(self, jobs: Collection[str]) -> Plan[dict[str, list[str]]]:
        """The names of those jobs' positional parameters, as far as the app or any worker knows them."""
        own = self.definitions or {}
        names = {job: own[job].parameters for job in jobs if job in own}
        for job, raw in (
            yield from stats.parameters(self.store.keys, set(jobs) - names.keys())
        ).items():
            with suppress(*UNREADABLE):
                names[job] = msgspec.json.decode(raw, type=list[str])
        return names

    def queue_of(self, job: str) -> Plan[str | None]:
        """The queue that a job's definition names, if a worker has published it."""
        return next(
            iter((yield from self.parameters([field := f"{job}|queue"])).get(field, ())), None
        )

    def sidekiq_queues(self) -> Plan[set[str]]:
        """Those that a process serves which is not sidework's."""
        return self.served_queues(with_ours=False)

    def served_queues(self, with_ours: bool = True) -> Plan[set[str]]:
        found: set[str] = set()
        for each in (yield from stats.registrations(self.store.keys, with_work=False)).values():
            with suppress(*UNREADABLE):
                info = Fields(each.fields.get("info", b""))
                if with_ours or not is_ours(info):
                    found.update(info.get("queues", list[str], []))
        return found


def is_ours(info: Fields) -> bool:
    """By what a process has written about itself."""
    return bool(info.get("version", str, "").startswith("sidework"))


def moment(seconds: float | None) -> datetime | None:
    """None also for a number that is no date."""
    try:
        return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
    except (OverflowError, ValueError, OSError):
        return None
