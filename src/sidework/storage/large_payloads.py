"""Claiming large payloads without Lua reading them. See lua/lib/aside.lua."""

from ..core.payload import LARGE
from .claims import Claim
from .client.connection import Connection
from .client.errors import checked

_BYTES_AT_ONCE = 1 << 22
_MOST = 64


def room_after(claims: list[Claim]) -> int:
    """How many of the next jobs to claim that way, if they are like these."""
    raw = claims[-1][1]
    return 0 if len(raw) < LARGE or has_ties(raw) else min(_BYTES_AT_ONCE // len(raw) + 1, _MOST)


def has_ties(raw: bytes) -> bool:
    """They are written before the arguments, or added after them. A search of those would cost as much as Lua."""
    return b'"ties":' in raw[:256] or b'"ties":' in raw[-4096:]


def fetch(connection: Connection, stubs: list[Claim]) -> list[Claim]:
    """The same claims with their payloads, less any that have just been opened or taken away."""
    connection.send(
        ("LINDEX", keys("aside", stub.rsplit(b'"', 2)[1].decode()), 0) for _, stub, _, keys in stubs
    )
    raws = [checked(connection.receive()) for _ in stubs]
    return [
        (number, raw, queue, keys)
        for (number, _, queue, keys), raw in zip(stubs, raws, strict=True)
        if raw
    ]
