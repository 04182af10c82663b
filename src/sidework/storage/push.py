"""Putting new jobs in."""

from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter

from .keys import Keys
from .plans import Plan, Script

CHUNK_JOBS = 1000
CHUNK_BYTES = 1 << 20

_PUSH = Script("push")

Parcel = tuple[bytes, list[bytes]]  # A Route as JSON, and payloads.


def push(keys: Keys, parcels: Iterable[Parcel]) -> Plan[dict[int, str]]:
    """Store up to CHUNK_JOBS payloads in one atomic call. Gives the refusals, by the payload's position."""
    args: list[bytes | int] = []
    for route, raws in parcels:
        args += (route, len(raws), *raws)
    reply = yield from _PUSH.once(keys, *args)
    return {position: why.decode(errors="replace") for position, why in reply} if reply else {}


def push_each(keys: Keys, jobs: list[tuple[bytes, bytes]]) -> Plan[list[str | None]]:
    """Store any number of payloads. Gives for each its refusal, if any."""
    if len(jobs) == 1:
        return [(yield from push(keys, [(jobs[0][0], [jobs[0][1]])])).get(0)]
    if sum(len(raw) for _, raw in jobs) > CHUNK_BYTES or len(jobs) > CHUNK_JOBS:
        half = len(jobs) // 2
        return (yield from push_each(keys, jobs[:half])) + (yield from push_each(keys, jobs[half:]))
    parcels = [(route, [raw for _, raw in group]) for route, group in groupby(jobs, itemgetter(0))]
    return list(map((yield from push(keys, parcels)).get, range(len(jobs))))
