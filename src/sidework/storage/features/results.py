"""Reads and waits for the job records that lua/features/result.lua stores."""

import math
from time import monotonic

from ...core.errors import Unavailable
from ...core.states import ENDED
from ..keys import Keys
from ..plans import Expect, Plan, pairs, send
from ..scripts import Script
from ..store import Store

_RESULT = Script("result")
# Seconds after which to read the record again, in case a notification was lost with a connection.
_POLL_INTERVAL = 5.0
# Returned in place of a record, to end a wait that might outlast the job's expiry.
_EXPIRY_FOUND: dict[str, bytes] = {}


def shard_with_record(store: Store, jid: str) -> Plan[Keys]:
    """Return the shard that has the job's record, or else the first shard."""
    first, *others = yield from store.shards()
    failures: dict[Keys, Unavailable] = {}
    for keys in sorted(others, key=store.topology.is_unavailable):
        try:
            if (yield from _has_record(keys, jid, fail_fast=True)):
                return keys
        except Unavailable as error:
            if not error.is_unreachable:
                raise
            failures[keys] = error
    if not failures or (yield from _has_record(first, jid)):
        return first
    # A slot that is moving will be back in a moment, so it is worth waiting for.
    for keys in [keys for keys, error in failures.items() if error.reason == "redirected"]:
        if (yield from _has_record(keys, jid)):
            return keys
        del failures[keys]
    if failures:
        raise failures.popitem()[1]
    return first


def _has_record(keys: Keys, jid: str, fail_fast: bool = False) -> Plan[int]:
    return send(keys, "EXISTS", keys("result", jid), fail_fast=fail_fast)


def read(keys: Keys, jid: str, field: str) -> Plan[bytes | None]:
    """Return one field of a job's record."""
    value: bytes | None = yield from send(keys, "HGET", keys("result", jid), field)
    return value


def read_all(keys: Keys, jid: str) -> Plan[dict[str, bytes]]:
    """Return a job's record, which is empty if none is kept."""
    return pairs((yield from send(keys, "HGETALL", keys("result", jid))))


def has_ended(record: dict[str, bytes]) -> bool:
    """Return whether a record shows that its job has ended."""
    return record.get("state", b"").decode(errors="replace") in ENDED


def wait(keys: Keys, jid: str, timeout: float | None) -> Plan[dict[str, bytes] | None]:
    """Wait until a job has ended, and return its record, which is empty if none is kept.

    Returns None if `timeout` passes first.
    """
    deadline = math.inf if timeout is None else monotonic() + timeout
    expires_at = math.inf

    def register(inbox: str) -> Plan[dict[str, bytes] | None]:
        nonlocal expires_at
        record = pairs((yield from _RESULT.call(keys, jid, inbox)))
        if not record or has_ended(record):
            return record
        was_unknown = expires_at == math.inf
        expires_at = monotonic() + float(record.get("expires_in", "inf"))
        return _EXPIRY_FOUND if was_unknown and expires_at < math.inf else None

    while (time_left := deadline - monotonic()) > 0:
        seconds = min(time_left, _POLL_INTERVAL, max(expires_at - monotonic(), 0.01))
        record: dict[str, bytes] | None = yield Expect(keys, jid.encode(), register, seconds)
        if record is not None and record is not _EXPIRY_FOUND:
            return record
    record = yield from register("")
    return None if record is _EXPIRY_FOUND else record
