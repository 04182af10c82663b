"""Reads and releases the locks of unique jobs. lua/features/unique.lua takes them."""

from ..keys import Keys
from ..pipeline import reads
from ..plans import Plan, pairs
from ..scripts import Script

_UNLOCK = Script("unlock")
_PAGE = 1000


def lock_holder(keys: Keys, key: str) -> Plan[str | None]:
    """Return the id of the job that holds a unique key, if any."""
    (jid,) = yield from reads(keys, [("HGET", keys("locks"), key)])
    return None if jid is None else jid.decode(errors="replace")


def locks(keys: Keys, limit: int) -> Plan[tuple[dict[str, str], int]]:
    """Return about `limit` holders by unique key, and the total number of locks."""
    found: dict[str, str] = {}
    cursor, key = b"0", keys("locks")
    while True:
        commands = [("HSCAN", key, cursor, "COUNT", min(limit, _PAGE)), ("HLEN", key)]
        reply, total = yield from reads(keys, commands)
        cursor, page = reply or (b"0", [])
        found |= {name: jid.decode(errors="replace") for name, jid in pairs(page).items()}
        if cursor == b"0" or len(found) >= limit:
            return found, total or 0


def unlock(keys: Keys, jid: str) -> Plan[bool]:
    """Release the unique key that a job holds. Returns whether it held one."""
    return bool((yield from _UNLOCK.once(keys, jid)))
