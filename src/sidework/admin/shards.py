"""Shows which nodes hold the shards of a Redis Cluster, and adds shards."""

import msgspec

from ..core.options import whole_number
from ..storage.plans import Plan
from .context import AdminContext


class Primary(msgspec.Struct, frozen=True):
    """A primary Redis node, and the number of shards that it holds."""

    address: str
    shards: int


def shards(context: AdminContext) -> Plan[list[Primary]]:
    """Return each primary with its number of shards. Outside a Cluster, there is one of each."""
    placement = yield from context.store.topology.placement()
    socket_path = context.store.address.path
    return [Primary(socket_path or str(node), len(held)) for node, held in placement.items()]


def grow(context: AdminContext, count: int) -> Plan[list[Primary]]:
    """Raise the number of a Cluster's shards to `count`, and return the result of `shards`.

    Workers and producers can keep running. The number can never be lowered again.
    """
    yield from context.store.topology.grow(whole_number("The number of shards", count, least=1))
    return (yield from shards(context))
