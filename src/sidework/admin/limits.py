"""Reports on limits and unique keys, and frees a unique key."""

from collections.abc import Collection

import msgspec

from ..core.masking import MASK, is_secret, mask_labelled
from ..core.options import whole_number
from ..storage.features import unique
from ..storage.features.limits import limit_sizes, limit_usage
from ..storage.pipeline import each_shard
from ..storage.plans import Plan
from .context import AdminContext
from .jobs import checked_id


class Usage(msgspec.Struct, frozen=True):
    """How much of a limit one `key` has `used`, and how many jobs are `waiting` for it.

    `key` is "" for a limit that has no keys.
    """

    key: str
    used: int
    waiting: int


class Limit(msgspec.Struct, frozen=True):
    """A concurrency or rate limit, and its current usage."""

    name: str
    size: int
    """How many jobs may run at once, or for a rate limit, may start in each period."""
    per: float | None
    """The period of a rate limit in seconds, or `None` for a concurrency limit."""
    keys: list[Usage]
    """The keys that are in use, starting with the one that has the most waiting jobs."""


class Locks(msgspec.Struct, frozen=True):
    """The ids of some jobs that hold a unique key, and the `total` number of such jobs."""

    holders: list[str]
    total: int


def limits(context: AdminContext) -> Plan[list[Limit]]:
    """Return the limits that running workers have defined, by name, with their usage.

    Two bounds can leave keys out of `Limit.keys`. It reads at most 1,000 keys over all limits,
    where each limit also counts as one, and it prefers keys that have waiting jobs. It finds the
    other keys by scanning about 20,000 Redis keys, so on a larger database it may miss some.
    """
    keys = context.store.keys
    now = yield from context.now()
    sizes = yield from limit_sizes(keys, now)
    usage = yield from limit_usage(keys, {name: per for name, (_, per) in sizes.items()})
    masked = yield from masked_keys(context, usage)
    found = {}
    for name, (size, per) in sorted(sizes.items()):
        found[name] = Limit(name, size, per or None, [])
    for id, (used, waiting) in sorted(usage.items()):
        name, key = masked[id]
        if used or waiting:
            found[name].keys.append(Usage(key, used, waiting))
    for limit in found.values():
        limit.keys.sort(key=lambda each: (-each.waiting, -each.used))
    return list(found.values())


def masked_keys(context: AdminContext, ids: Collection[str]) -> Plan[dict[str, tuple[str, str]]]:
    """Split each "name|key" id into the limit's name and its key as users may see it.

    A key is masked if it is computed from a secret parameter, or from unknown parameters.
    """
    # Workers publish the parameters that a limit's key is computed from under "name|".
    sources = yield from context.parameters({id.partition("|")[0] + "|" for id in ids})
    masked = {}
    for id in ids:
        name, _, key = id.partition("|")
        parameters = sources.get(f"{name}|")
        if parameters is None or any(map(is_secret, parameters)):
            masked[id] = name, MASK if key else ""
        else:
            masked[id] = name, mask_labelled(key)
    return masked


def locks(context: AdminContext, limit: int = 100) -> Plan[Locks]:
    """Return the ids of up to `limit` jobs that hold a unique key, and how many such jobs exist."""
    limit = whole_number("limit", limit, least=1)
    shards = yield from each_shard(context.store, unique.locks, limit)
    holders = sorted(id for held, _ in shards for id in held.values())
    return Locks(holders[:limit], sum(total for _, total in shards))


def unlock(context: AdminContext, id: str) -> Plan[bool]:
    """Free the unique key that a job holds, so that a duplicate of the job can be enqueued.

    The job stays where it is. Returns `False` if it held no key.
    """
    return any((yield from each_shard(context.store, unique.unlock, checked_id(id))))
