"""What a supervisor does in Redis for its workers."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from .keys import Keys
from .plans import Plan
from .scripts import Script

_MOST_NAMED = 100

RELEASE = Script("release")
_VOUCH, _CLAIMED = Script("vouch"), Script("claimed")


class Recovery(msgspec.Struct):
    """A worker that has ended, and whose jobs have been put back."""

    identity: str
    blamed: list[str]  # The name and id of the jobs that its end counts against.
    count: int

    @classmethod
    def of(cls, identity: str, named: Iterable[tuple[bytes, bytes]], count: int) -> "Recovery":
        return cls(
            identity,
            [(b"job=%b jid=%b" % tuple(pair)).decode(errors="replace") for pair in named],
            count,
        )

    def extend(self, later: "Recovery") -> "Recovery":
        """This and the next step of the same recovery, as one."""
        blamed = (self.blamed + later.blamed)[:_MOST_NAMED]
        return Recovery(self.identity, blamed, self.count + later.count)


def release(
    keys: Keys,
    identity: str,
    blamed: Mapping[int, bool | Mapping[str, Any]],
    blame_rest: bool = False,
) -> Plan[Recovery]:
    """Put back the jobs of a worker that has ended, in as many short calls as that takes.

    `blamed` has for some claims True, if the death counts against the job, or a verdict for the next worker.
    With `blame_rest`, the death counts against every other claim too.
    """
    blames: dict[str, bool | str] = {"rest": blame_rest}
    for claim, blame in blamed.items():
        blames[str(claim)] = blame if blame is True else msgspec.json.encode(blame).decode()
    text = msgspec.json.encode(blames)
    recovery, done = Recovery(identity, [], 0), False
    while not done:
        named, count, done = yield from RELEASE.call(keys, identity, text)
        recovery = recovery.extend(Recovery.of(identity, named, count))
    return recovery


def renew_lease(keys: Keys, identity: str) -> Plan[None]:
    """Renew a worker's lease."""
    yield from _VOUCH.call(keys, identity)


def claimed(keys: Keys, identity: str, claims: list[int]) -> Plan[dict[int, bytes]]:
    """The payloads of those claims that the worker still holds."""
    raws: list[bytes | None] = []
    while len(raws) < len(claims):
        raws += yield from _CLAIMED.call(keys, identity, *claims[len(raws) : len(raws) + 1000])
    return {claim: raw for claim, raw in zip(claims, raws, strict=True) if raw is not None}
