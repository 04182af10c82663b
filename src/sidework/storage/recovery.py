"""What a supervisor does in Redis for its workers: renews their leases and recovers their jobs."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from .keys import Keys
from .plans import Plan
from .scripts import Script

_MAX_JOBS_NAMED = 100
_CLAIMS_PER_CALL = 1000

RELEASE = Script("release")
_RENEW_LEASE = Script("vouch")
_READ_CLAIMS = Script("claimed")


class Recovery(msgspec.Struct):
    """The requeueing of the jobs of a worker that has ended."""

    identity: str
    blamed: list[str]  # The name and id of each job for which the end counts as a crash.
    count: int  # How many jobs were requeued.

    @classmethod
    def of(cls, identity: str, blamed: Iterable[tuple[bytes, bytes]], count: int) -> "Recovery":
        """Returns the recovery in a script's reply, which has the name and id of blamed jobs."""
        labels = [b"job=%b jid=%b" % (name, jid) for name, jid in blamed]
        return cls(identity, [label.decode(errors="replace") for label in labels], count)

    def extend(self, later: "Recovery") -> "Recovery":
        """Returns the sum of this step and the next step of the same recovery."""
        blamed = (self.blamed + later.blamed)[:_MAX_JOBS_NAMED]
        return Recovery(self.identity, blamed, self.count + later.count)


def release(
    keys: Keys,
    identity: str,
    blamed: Mapping[int, bool | Mapping[str, Any]],
    blame_rest: bool = False,
) -> Plan[Recovery]:
    """Requeue the jobs of a worker that has ended, in as many short calls as that takes.

    `blamed` maps a claim to True if the death counts as a crash of its job, or to a failure for
    the next worker to record. With `blame_rest`, it counts as a crash of every other job too.
    """
    blames: dict[str, bool | str] = {"rest": blame_rest}
    for claim, blame in blamed.items():
        blames[str(claim)] = blame if blame is True else msgspec.json.encode(blame).decode()
    request = msgspec.json.encode(blames)
    recovery, done = Recovery(identity, [], 0), False
    while not done:
        blamed_jobs, count, done = yield from RELEASE.call(keys, identity, request)
        recovery = recovery.extend(Recovery.of(identity, blamed_jobs, count))
    return recovery


def renew_lease(keys: Keys, identity: str) -> Plan[None]:
    """Renew a worker's lease on its behalf."""
    yield from _RENEW_LEASE.call(keys, identity)


def claimed(keys: Keys, identity: str, claims: list[int]) -> Plan[dict[int, bytes]]:
    """Returns the payloads of those of `claims` that the worker still holds."""
    raws: list[bytes | None] = []
    while len(raws) < len(claims):  # A call returns fewer than it was asked for if they are large.
        unread = claims[len(raws) : len(raws) + _CLAIMS_PER_CALL]
        raws += yield from _READ_CLAIMS.call(keys, identity, *unread)
    return {claim: raw for claim, raw in zip(claims, raws, strict=True) if raw is not None}
