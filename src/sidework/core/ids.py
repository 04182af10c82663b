"""Job ids, which are 24 hex digits as in Sidekiq.

Finding a job by its id takes a search, and the `schedule` set can be very long. So the first
seven digits of a delayed job's id are the second at which it is due, modulo about eight years.
The other 68 bits are random.
"""

import os
import re
from binascii import hexlify

_ID_BYTES = 12
_DUE_CYCLE = 16**7  # The number of seconds that seven digits can tell apart.


def new_id() -> str:
    """Return a random id."""
    return os.urandom(_ID_BYTES).hex()


def new_ids(count: int) -> list[bytes]:
    """Return `count` random ids, much more quickly than one by one."""
    return hexlify(os.urandom(_ID_BYTES * count), " ", _ID_BYTES).split()


def due_prefix(due: float) -> str:
    """Return the first digits for the id of a job that is due at this epoch time."""
    return f"{int(due) % _DUE_CYCLE:07x}"


def due_in(jid: str, now: float) -> int | None:
    """Return the due time that is written in an id, or None if the id has another format.

    It is between one year before `now` and seven years after. It means nothing unless the job
    was enqueued by sidework with a delay.
    """
    if not re.fullmatch("[0-9a-f]{24}", jid):
        return None
    earliest = int(now) - _DUE_CYCLE // 8
    return earliest + (int(jid[:7], 16) - earliest) % _DUE_CYCLE
