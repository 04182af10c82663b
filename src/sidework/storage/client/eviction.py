"""Checks that a server will not evict jobs when it is full."""

import re
from typing import Any

from ...core.errors import Unavailable
from .url import Address


def evicts_jobs(policy: str) -> bool:
    """Return whether a maxmemory-policy deletes keys that have no TTL."""
    return policy.startswith("allkeys-")


def unsafe_policy(address: Address, info: Any) -> str | None:
    """Return the policy in a reply to INFO if it may evict jobs, or else None.

    An error reply counts as safe. `maxmemory` is ignored, because providers may hide it, and it can
    be set while jobs are waiting.
    """
    if address.allows_eviction or not isinstance(info, bytes):
        return None
    found = re.search(rb"maxmemory_policy:(\S+)", info)
    return found[1].decode() if found and evicts_jobs(found[1].decode()) else None


def check_eviction(address: Address, info: Any) -> None:
    """Raise Unavailable if a reply to INFO shows that the server may evict jobs."""
    if policy := unsafe_policy(address, info):
        raise eviction_error(address, policy)


def eviction_error(address: Address, policy: str) -> Unavailable:
    """Return the error for a server whose policy may evict jobs."""
    return Unavailable(
        f"Redis at {address} has the maxmemory-policy {policy}, so it deletes jobs when it is "
        "full. Set maxmemory-policy to noeviction, or accept that risk with allow_eviction=true "
        "in the URL.",
        reason="misconfigured",
    )
