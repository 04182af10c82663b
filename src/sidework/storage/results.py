"""Reading what features/result.lua keeps."""

from time import monotonic

from .keys import Keys
from .plans import Expect, Plan, Script, Unreachable, pairs, send
from .store import Store

_RESULT = Script("result")
_ASK_AGAIN = 5.0  # In case the word of the job's end was lost with a connection.

GONE = (b"succeeded", b"cancelled", b"expired", b"discarded", b"deleted")
ENDS = (*GONE, b"dead")  # A dead job can be brought back.


def shard_with_record(store: Store, jid: str) -> Plan[Keys]:
    """The shard that has the job's record, or else the first."""
    first, *others = yield from store.shards()
    missed = None
    for keys in sorted(others, key=store.topology.is_away):
        try:
            if (yield from send(keys, "EXISTS", keys("result", jid), movable=True)):
                return keys
        except Unreachable as error:
            missed = error
    if missed and not (yield from send(first, "EXISTS", first("result", jid))):
        raise missed
    return first


def read(keys: Keys, jid: str, field: str) -> Plan[bytes | None]:
    """One field of a job's record."""
    value: bytes | None = yield from send(keys, "HGET", keys("result", jid), field)
    return value


def read_all(keys: Keys, jid: str) -> Plan[dict[str, bytes]]:
    return pairs((yield from send(keys, "HGETALL", keys("result", jid))))


def wait(keys: Keys, jid: str, timeout: float | None) -> Plan[dict[str, bytes] | None]:
    """A job's record once it has ended, which is empty if none is kept. None if the time runs out."""
    deadline = None if timeout is None else monotonic() + timeout

    def sign_up(inbox: str) -> Plan[dict[str, bytes] | None]:
        record = pairs((yield from _RESULT.call(keys, jid, inbox)))
        return record if not record or record.get("state") in ENDS else None

    while (left := _ASK_AGAIN if deadline is None else min(deadline - monotonic(), _ASK_AGAIN)) > 0:
        record: dict[str, bytes] | None = yield Expect(keys, jid.encode(), sign_up, left)
        if record is not None:
            return record
    return (yield from sign_up(""))
