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
    """What `app.periodic(...)` registers."""

    def __init__(self, call: Call[Any], when: str | Duration, tz: str | ZoneInfo | None) -> None:
        self._call, self.schedule = call, schedule_of(when, tz)
        options = call.template.options
        _check(options)
        self.id = (
            f"{digest((options.name, options.queue, call.args, call.kwargs))} {self.schedule.text}"
        )
        self._payload()  # One that is too big fails here, and not in a worker.

    @property
    def shard(self) -> Keys:
        store = self._call.template.producer.store
        return pinned(store.topology, self._call.envelope.route_json) or store.keys

    def check_replaces(self, other: "Periodic | None") -> None:
        """Refuse to take the place of one that has the same id and other options."""
        mine = self._call.template.options
        if other is not None and other._call.template.options != mine:
            raise ArgumentError(
                f"{mine.name} already has this schedule with the same queue and arguments, but other "
                "options. Register it once, or give the two calls different arguments."
            )

    def tick(self, latest: float, following: float) -> periodic.Tick:
        """What Redis is told when the schedule's last and next ticks are these."""
        call = self._call
        route, raw = call.envelope.later_route(), self._payload()
        description = {
            "name": call.template.options.name,
            "schedule": self.schedule.text,
            "next": following,
            "route": route,
            "payload": raw.decode(),
        }
        return periodic.Tick(
            self.id, msgspec.json.encode(description), b"%.6f" % latest, route.encode(), raw
        )

    def fire(self, now: float) -> Plan[bool]:
        """Enqueue the call for the latest tick, unless some worker has."""
        tick = self.tick(self.schedule.latest(now), self.schedule.after(now))
        return periodic.fire(self.shard, "", [tick])

    def _payload(self) -> bytes:
        call = self._call
        return call.template.producer.seal(call, call.envelope, call.envelope.new_id())[1]


def _check(options: Options) -> None:
    """Refuse the options that cannot hold for every tick."""
    if options.at is not None:
        cure = "at= is one fixed time. Put the time in the schedule, or use delay="
    elif isinstance(options.expires, datetime):
        cure = "expires= must count from each tick. Give it seconds or a timedelta"
    elif options.session is not None:
        cure = "workers enqueue it, outside any transaction. Leave out session="
    else:
        return
    raise ArgumentError(f"{options.name} is a periodic call, so {cure}.")
