"""What holds jobs back: limits and unique locks."""

from collections.abc import Collection

import msgspec

from ..core.masking import MASK, is_secret, mask_labelled
from ..core.options import whole_number
from ..storage.features import unique
from ..storage.features.limits import limit_sizes, limit_usage
from ..storage.pipeline import each_shard
from ..storage.plans import Plan
from .context import AdminContext
from .finding import checked_id


class Usage(msgspec.Struct, frozen=True):
    """One key of a limit, which is "" if the limit has none."""

    key: str
    used: int
    waiting: int


class Limit(msgspec.Struct, frozen=True):
    """At most `size` at once, or for a rate in `per` seconds. `keys` has those in use, the longest line first."""

    name: str
    size: int
    per: float | None
    keys: list[Usage]


class Locks(msgspec.Struct, frozen=True):
    """The ids of some of the `total` jobs that hold a unique key."""

    holders: list[str]
    total: int


def limits(site: AdminContext) -> Plan[list[Limit]]:
    """The limits that workers have. Of more than a thousand keys in use, some are left out."""
    keys = site.store.keys
    sizes = yield from limit_sizes(keys, (yield from site.now()))
    usage = yield from limit_usage(keys, {name: per for name, (_, per) in sizes.items()})
    found = {
        name: Limit(name, size, per or None, []) for name, (size, per) in sorted(sizes.items())
    }
    shown = yield from shown_keys(site, usage)
    for id, (used, waiting) in sorted(
        usage.items(), key=lambda item: (-item[1][1], -item[1][0], item[0])
    ):
        name, key = shown[id]
        if used or waiting:
            found[name].keys.append(Usage(key, used, waiting))
    return list(found.values())


def shown_keys(site: AdminContext, ids: Collection[str]) -> Plan[dict[str, tuple[str, str]]]:
    """The name and key in each "name|key". A key is masked if a secret, or a parameter with no known name, is in it."""
    parts = {id: id.partition("|")[::2] for id in ids}
    sources = yield from site.parameters({f"{name}|" for name, _ in parts.values()})
    harmless = {
        prefix[:-1] for prefix, parameters in sources.items() if not any(map(is_secret, parameters))
    }
    return {
        id: (name, mask_labelled(key) if name in harmless else key and MASK)
        for id, (name, key) in parts.items()
    }


def locks(site: AdminContext, limit: int = 100) -> Plan[Locks]:
    """The jobs that hold a unique key, in no order."""
    shards = yield from each_shard(site.store, unique.locks, whole_number("limit", limit, least=1))
    return Locks(
        sorted(id for held, _ in shards for id in held.values())[:limit],
        sum(total for _, total in shards),
    )


def unlock(site: AdminContext, id: str) -> Plan[bool]:
    """Free the unique key that a job holds, so that an equal one can be enqueued. The job stays. False if none."""
    return any((yield from each_shard(site.store, unique.unlock, checked_id(id))))
