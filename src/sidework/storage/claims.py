"""The types for claimed jobs."""

import msgspec

from .keys import Keys

# The claim's number, the payload, its queue and its shard. It is a plain tuple because `zip` can
# make those for a whole batch without running any Python.
Claim = tuple[int, bytes, str, Keys]


class ClaimedJobs(msgspec.Struct, gc=False):
    """The jobs that one exchange has claimed, in the order in which to start them."""

    claims: list[Claim]
    more: bool  # Whether the queues hold more jobs.
    diverted: int = 0  # How many were taken from a queue, but cancelled or deferred by a limit.
    wants_slot: bool = False  # Whether the next job can be claimed only for a free slot.
