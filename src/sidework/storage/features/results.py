"""Reading what features/result.lua keeps."""

import math
from time import monotonic

from ...core.errors import Unavailable
from ..keys import Keys
from ..plans import Expect, Plan, pairs, send
from ..scripts import Script
from ..store import Store

_RESULT = Script("result")
_ASK_AGAIN = 5.0  # In case the word of the job's end was lost with a connection.
_SHORTEN: dict[str, bytes] = {}  # Ends a wait that may outlast the job's expiry, for a shorter one.

GONE = (b"succeeded", b"cancelled", b"expired", b"discarded", b"deleted")
ENDS = (*GONE, b"dead")  # A dead job can be brought back.


def shard_with_record(store: Store, jid: str) -> Plan[Keys]:
    """The shard that has the job's record, or else the first."""
    first, *others = yield from store.shards()
    missed: dict[Keys, Unavailable] = {}
    for keys in sorted(others, key=store.topology.is_unavailable):
        try:
            if (yield from _has_record(keys, jid, movable=True)):
                return keys
        except Unavailable as error:
            if not error.is_unreachable:
                raise
            missed[keys] = error
    if not missed or (yield from _has_record(first, jid)):
        return first
    # A slot that is moving will be back in a moment, so it is worth waiting for.
    for keys in [keys for keys, error in missed.items() if error.reason == "redirected"]:
        if (yield from _has_record(keys, jid)):
            return keys
        del missed[keys]
    if missed:
        raise missed.popitem()[1]
    return first


def _has_record(keys: Keys, jid: str, movable: bool = False) -> Plan[int]:
    return send(keys, "EXISTS", keys("result", jid), movable=movable)


def read(keys: Keys, jid: str, field: str) -> Plan[bytes | None]:
    """One field of a job's record."""
    value: bytes | None = yield from send(keys, "HGET", keys("result", jid), field)
    return value


def read_all(keys: Keys, jid: str) -> Plan[dict[str, bytes]]:
    return pairs((yield from send(keys, "HGETALL", keys("result", jid))))


def wait(keys: Keys, jid: str, timeout: float | None) -> Plan[dict[str, bytes] | None]:
    """A job's record once it has ended, which is empty if none is kept. None if the time runs out."""
    deadline = None if timeout is None else monotonic() + timeout

    expiry = math.inf

    def sign_up(inbox: str) -> Plan[dict[str, bytes] | None]:
        nonlocal expiry
        record = pairs((yield from _RESULT.call(keys, jid, inbox)))
        if not record or record.get("state") in ENDS:
            return record
        known, expiry = expiry, monotonic() + float(record.get("expires_in", "inf"))
        return _SHORTEN if known == math.inf and expiry < known else None

    while (left := _ASK_AGAIN if deadline is None else min(deadline - monotonic(), _ASK_AGAIN)) > 0:
        left = min(left, max(expiry - monotonic(), 0.01))
        record: dict[str, bytes] | None = yield Expect(keys, jid.encode(), sign_up, left)
        if record is not None and record is not _SHORTEN:
            return record
    record = yield from sign_up("")
    return None if record is _SHORTEN else record
