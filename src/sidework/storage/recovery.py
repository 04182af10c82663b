"""What a supervisor does in Redis for its workers: renews their leases and recovers their jobs."""

from collections.abc import Mapping
from typing import Any

import msgspec

from .keys import Keys
from .plans import Plan
from .scripts import Script, decode_reply

_MAX_JOBS_NAMED = 100
_CLAIMS_PER_CALL = 1000

RELEASE = Script("release")
_RENEW_LEASE = Script("renew_lease")
_READ_CLAIMS = Script("read_claims")


class Recovery(msgspec.Struct):
    """The requeueing of the jobs of a worker that has ended, or one step of that."""

    identity: str
    # The name and id of each job for which the end counts as a crash.
    crashed: list[tuple[str, str]] = []
    count: int = msgspec.field(default=0, name="requeued")
    done: bool = False

    @property
    def blamed(self) -> list[str]:
        """The crashed jobs, as they are written in a log line."""
        return [f"job={name} jid={jid}" for name, jid in self.crashed]

    def extend(self, later: "Recovery") -> "Recovery":
        """Return the sum of this step and the next step of the same recovery."""
        crashed = (self.crashed + later.crashed)[:_MAX_JOBS_NAMED]
        return Recovery(self.identity, crashed, self.count + later.count, later.done)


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
    recovery = Recovery(identity)
    while not recovery.done:
        reply = yield from RELEASE.call(keys, identity, request)
        recovery = recovery.extend(decode_reply(reply, Recovery))
    return recovery


def renew_lease(keys: Keys, identity: str) -> Plan[None]:
    """Renew a worker's lease on its behalf."""
    yield from _RENEW_LEASE.call(keys, identity)


def claimed(keys: Keys, identity: str, claims: list[int]) -> Plan[dict[int, bytes]]:
    """Return the payloads of those of `claims` that the worker still holds."""
    raws: list[bytes | None] = []
    while len(raws) < len(claims):  # A call returns fewer than it was asked for if they are large.
        unread = claims[len(raws) : len(raws) + _CLAIMS_PER_CALL]
        raws += yield from _READ_CLAIMS.call(keys, identity, *unread)
    return {claim: raw for claim, raw in zip(claims, raws, strict=True) if raw is not None}
