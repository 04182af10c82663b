"""Firing periodic calls."""

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from ..keys import Keys
from ..plans import Plan
from ..scripts import Script

MOST_TICKS, MOST_BYTES = 200, 1 << 19  # For one call, which may pass the bytes by one tick.

_PERIODIC = Script("periodic")


class Tick(NamedTuple):
    """The latest tick of a schedule, as periodic.lua takes it."""

    schedule: str
    description: bytes
    at: bytes
    route: bytes
    raw: bytes


def fire(keys: Keys, schedule_set: str, ticks: Iterable[Tick]) -> Plan[bool]:
    """Enqueue the payload of each tick that has not had its job. False if one is not yet due."""
    return bool((yield from _PERIODIC.call(keys, schedule_set, *chain.from_iterable(ticks))) >= 0)
