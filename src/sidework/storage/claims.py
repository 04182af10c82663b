"""The jobs in a reply of exchange.lua."""

from itertools import repeat
from typing import Any

import msgspec

from .keys import Keys

Claim = tuple[int, bytes, str, Keys]  # Its number, the payload, its queue and its shard.


class ClaimedJobs(msgspec.Struct, gc=False):
    """Jobs in the order in which to start them, and whether the queues hold more."""

    claims: list[Claim]
    more: bool
    diverted: int = 0  # Taken from a queue, but cancelled or left to wait for a limit.
    wants_slot: bool = False  # The next job is claimed only into a free slot.


def claims_in(chunks: list[Any], queues: list[str], keys: Keys, mixed: bool) -> list[Claim]:
    """One list. If `mixed`, every stretch of it has the queues in proportion, since its tail may be given back."""
    step = len(queues)
    by_queue: dict[str, list[Claim]] = {}
    for first, raws in chunks:
        queue = queues[first % step]
        numbers = range(first, first + step * len(raws), step)
        by_queue.setdefault(queue, []).extend(
            zip(numbers, reversed(raws), repeat(queue), repeat(keys))
        )
    if len(parts := list(by_queue.values())) == 1:
        return parts[0]
    claims = [claim for part in parts for claim in part]
    if not mixed:
        return claims
    places = [(index + 0.5) / len(part) for part in parts for index in range(len(part))]
    return [claims[index] for index in sorted(range(len(claims)), key=places.__getitem__)]
