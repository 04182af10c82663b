"""A Cluster's shards: where they are, and adding more."""

import msgspec

from ..core.options import whole_number
from ..storage.plans import Plan
from .context import AdminContext


class Primary(msgspec.Struct, frozen=True):
    """A node that takes writes, and how many shards it holds."""

    address: str
    shards: int


def shards(site: AdminContext) -> Plan[list[Primary]]:
    """Every primary. Outside a Cluster there is one, with one shard."""
    placement = yield from site.store.topology.placement()
    return [
        Primary(site.store.address.path or str(node), len(held)) for node, held in placement.items()
    ]


def grow(site: AdminContext, count: int) -> Plan[list[Primary]]:
    """Raise a Cluster's shards to `count`, under load if need be. It cannot be undone."""
    yield from site.store.topology.grow(whole_number("The number of shards", count, least=1))
    return (yield from shards(site))
