"""A call that is enqueued on a schedule."""

from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import msgspec

from ...core.errors import ArgumentError
from ...core.key_functions import digest
from ...core.options import Duration, Options
from ...enqueue.call import Call
from ...storage.enqueue import pinned
from ...storage.features import periodic
from ...storage.keys import Keys
from ...storage.plans import Plan
from .schedule import schedule_of


class Periodic:
    """A call and its schedule, as registered by `app.periodic(...)`."""

    def __init__(self, call: Call[Any], when: str | Duration, tz: str | ZoneInfo | None) -> None:
        self._call = call
        self.schedule = schedule_of(when, tz)
        options = call.template.options
        _check_options(options)
        call_digest = digest((options.name, options.queue, call.args, call.kwargs))
        self.id = f"{call_digest} {self.schedule.text}"
        self._payload()  # So that one which is too large fails here, and not in a worker.

    @property
    def shard(self) -> Keys:
        """The shard on which its ticks are recorded and its jobs are enqueued."""
        store = self._call.template.producer.store
        return pinned(store.topology, self._call.envelope.route_json) or store.keys

    def check_replaces(self, other: "Periodic | None") -> None:
        """Raise `ArgumentError` if `other`, which has the same id, has different options."""
        mine = self._call.template.options
        if other is not None and other._call.template.options != mine:
            raise ArgumentError(
                f"{mine.name} already has this schedule with the same queue and arguments, "
                "but other options. Register it once, or give the two calls different arguments."
            )

    def tick(self, latest: float, following: float) -> periodic.Tick:
        """Return what to send to Redis when these are the schedule's last and next ticks."""
        call = self._call
        route = call.envelope.later_route()
        raw = self._payload()
        description = {
            "name": call.template.options.name,
            "schedule": self.schedule.text,
            "next": following,
            "route": route,
            "payload": raw.decode(),
        }
        return periodic.Tick(
            schedule=self.id,
            description=msgspec.json.encode(description),
            at=b"%.6f" % latest,
            route=route.encode(),
            raw=raw,
        )

    def fire(self, now: float) -> Plan[bool]:
        """Enqueue the call for the latest tick, unless a worker already has."""
        tick = self.tick(self.schedule.latest(now), self.schedule.after(now))
        return periodic.fire(self.shard, "", [tick])

    def _payload(self) -> bytes:
        call = self._call
        _, raw = call.template.encode(call.envelope, call.envelope.new_id(), call.body)
        return raw


def _check_options(options: Options) -> None:
    """Raise `ArgumentError` for options that cannot apply to every tick."""
    if options.at is not None:
        problem = "at= is one fixed time. Put the time in the schedule, or use delay="
    elif isinstance(options.expires, datetime):
        problem = "expires= must count from each tick. Give it seconds or a timedelta"
    elif options.session is not None:
        problem = "workers enqueue it, outside any transaction. Leave out session="
    else:
        return
    raise ArgumentError(f"{options.name} is a periodic call, so {problem}.")
