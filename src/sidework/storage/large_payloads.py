"""Claims large payloads without Lua reading them.

The script copies each payload to a key of its own, and claims a short reference to that key in its
place. The worker then reads the payloads with plain commands.
"""

from ..core.payload import LARGE
from .claims import Claim
from .client.connection import Connection
from .client.errors import checked

# The limits on one exchange that claims by reference.
_MAX_BYTES = 1 << 22
_MAX_JOBS = 64


def next_batch_size(claims: list[Claim]) -> int:
    """Return how many of the next jobs to claim by reference, if they are like these, or 0."""
    if not claims:
        return 0
    _, raw, _, _ = claims[-1]
    if len(raw) < LARGE or has_ties(raw):
        return 0
    return min(_MAX_BYTES // len(raw) + 1, _MAX_JOBS)


def has_ties(raw: bytes) -> bool:
    """Return whether a large payload has ties.

    They are written before the arguments, or appended after them, so only the two ends are
    searched. To search the arguments would cost as much as to read them in Lua.
    """
    return b'"ties":' in raw[:256] or b'"ties":' in raw[-4096:]


def fetch(connection: Connection, references: list[Claim]) -> list[Claim]:
    """Return the same claims with their payloads.

    A claim is left out if a script has just replaced its reference, or taken the claim away.
    """
    connection.send(
        ("LINDEX", keys("large_payload", _id_in(reference)), 0)
        for _, reference, _, keys in references
    )
    raws = [checked(connection.receive()) for _ in references]
    return [
        (number, raw, queue, keys)
        for (number, _, queue, keys), raw in zip(references, raws, strict=True)
        if raw
    ]


def _id_in(reference: bytes) -> str:
    """A reference looks like {"class":"sidework.aside","args":["ID"]}."""
    return reference.rsplit(b'"', 2)[1].decode()
