"""How a Cluster is divided into shards: each has a hash tag before all its keys, and so lives in one slot."""

from binascii import crc_hqx
from functools import cache
from itertools import count

from ..keys import Keys

SLOTS = 16384
BASE = 12  # A new Cluster's shards, which 1, 2, 3, 4, 6 or 12 nodes share evenly.
MOST = 384


def slot_of(keys: Keys) -> int:
    return crc_hqx(keys.shard_tag[1:-1].encode(), 0) % SLOTS


def shard(index: int, namespace: str = "") -> Keys:
    return Keys(namespace, _tag(index))


@cache
def _tag(index: int) -> str:
    """The first twelve lie evenly over the slots, and each further dozen halves the widest gaps."""
    dozen, place = divmod(index, BASE)
    offset = sum(2.0 ** -(bit + 1) for bit in range(dozen.bit_length()) if dozen >> bit & 1)
    first = int((place + offset) * SLOTS / BASE) + 4
    tags = (b"sw%d.%d" % (index, salt) for salt in count())
    tag = next(tag for tag in tags if 0 <= crc_hqx(tag, 0) % SLOTS - first < 32)
    return f"{{{tag.decode()}}}"
