"""Firing a periodic call."""

from .keys import Keys
from .plans import Plan, Script

_PERIODIC = Script("periodic")


def fire(keys: Keys, schedule: str, description: bytes, tick: float, route: bytes, raw: bytes) -> Plan[bool]:
    """Enqueue the payload unless that tick has had its job. False if the tick is not yet due."""
    return bool((yield from _PERIODIC.call(keys, schedule, description, b"%.6f" % tick, route, raw)) >= 0)
