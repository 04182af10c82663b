"""Divides a Cluster into shards. All keys of a shard have one hash tag, and so share one slot."""

from binascii import crc_hqx
from functools import cache
from itertools import count

from ..keys import Keys

SLOTS = 16384
# The number of shards in a new Cluster, which 1, 2, 3, 4, 6 or 12 nodes share evenly.
MIN_SHARDS = 12
MAX_SHARDS = 384


def shard(index: int, namespace: str = "") -> Keys:
    """Return the keys of the shard with this index."""
    return Keys(namespace, _shard_tag(index))


def slot_of(keys: Keys) -> int:
    """Return the slot that holds a shard."""
    return _slot(keys.shard_tag.strip("{}"))


def _slot(text: str) -> int:
    return crc_hqx(text.encode(), 0) % SLOTS


@cache
def _shard_tag(index: int) -> str:
    """Search for a hash tag whose slot is close to where this shard belongs.

    The first twelve shards are spread evenly over the slots, and each further dozen halves the
    widest gaps: their offsets are 1/2, 1/4, 3/4, 1/8 and so on of the first gaps.
    """
    dozen, position = divmod(index, MIN_SHARDS)
    offset = sum(2.0 ** -(bit + 1) for bit in range(dozen.bit_length()) if dozen >> bit & 1)
    first_slot = int((position + offset) * SLOTS / MIN_SHARDS) + 4
    candidates = (f"sw{index}.{salt}" for salt in count())
    name = next(name for name in candidates if 0 <= _slot(name) - first_slot < 32)
    return "{" + name + "}"
