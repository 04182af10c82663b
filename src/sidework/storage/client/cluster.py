"""The topology of a Redis Cluster."""

import random
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple

from ...core.errors import ArgumentError, Unavailable
from ..keys import Keys
from ..plans import Command, Plan, send
from ..scripts import Script
from .errors import combined
from .shards import MAX_SHARDS, MIN_SHARDS, shard, slot_of
from .topology import Topology
from .url import Address, Node

_SET_SHARD_COUNT = Script("shards")
_MIN_REFRESH_INTERVAL = 0.05  # Seconds between two reads of the slot map after a failure.


class _SlotRange(NamedTuple):
    """Consecutive slots and the nodes that hold them: the primary, and then its replicas."""

    slots: range
    nodes: list[Node]

    @property
    def primary(self) -> Node:
        return self.nodes[0]


class Cluster(Topology):
    """Finds each shard's primary in the Cluster's slot map, which it reads again after failures."""

    is_cluster = True

    def __init__(self, address: Address, timeout: float, namespace: str) -> None:
        super().__init__(address, timeout, namespace)
        self._namespace = namespace
        self.known_shards = self._new_shards(0, MIN_SHARDS)  # There are never fewer.
        self._slot_map: list[_SlotRange] = []
        self._primaries: dict[Keys, Node] = {}
        self._refreshed_at = 0.0
        self._needs_refresh = False

    def is_direct(self, command: Command) -> bool:
        return False

    def shards(self) -> Plan[list[Keys]]:
        # Each of the first twelve shards stores the count, so any one that answers will do.
        deadline = monotonic() + 2 * self.timeout
        for keys in self.known_shards[:MIN_SHARDS]:
            if monotonic() < deadline and not self.is_unavailable(keys):
                with suppress(Unavailable):
                    count = yield from send(keys, "GET", keys("shards"), fail_fast=True)
                    self.set_shard_count(int(count or MIN_SHARDS))
                    break
        return self.known_shards

    def set_shard_count(self, count: int) -> None:
        known = self.known_shards
        if count > len(known):
            self.known_shards = known + self._new_shards(len(known), min(count, MAX_SHARDS))

    def grow(self, count: int) -> Plan[None]:
        """Raise the number of shards. It cannot be lowered, because jobs stay where they are."""
        current = len((yield from self.shards()))
        if count < current:
            raise ArgumentError(
                f"There are {current} shards, which may hold jobs, "
                "so their number cannot be lowered."
            )
        if count > MAX_SHARDS:
            raise ArgumentError(
                f"A Cluster has at most {MAX_SHARDS} shards. Twelve times a power of two is best."
            )
        new_shards = self._new_shards(current, count)
        yield from self._copy_paused_queues(new_shards)
        for keys in self.known_shards[:MIN_SHARDS]:
            self.set_shard_count((yield from _SET_SHARD_COUNT.call(keys, count, durable=True)))
        yield from self._copy_paused_queues(new_shards)  # A queue may have been paused meanwhile.

    def placement(self) -> Plan[dict[Node, list[Keys]]]:
        yield from self._refresh_slot_map()
        found: dict[Node, list[Keys]] = {each.primary: [] for each in self._slot_map}
        for keys in (yield from self.shards()):
            found.setdefault(self._range_of(keys).primary, []).append(keys)
        return found

    def locate(self, keys: Keys) -> Plan[Node]:
        if not self._slot_map or (
            self._needs_refresh and monotonic() - self._refreshed_at > _MIN_REFRESH_INTERVAL
        ):
            yield from self._refresh_slot_map()
        node = self._primaries.get(keys)
        if node is None:
            node = self._primaries[keys] = self._range_of(keys).primary
        return node

    def is_unavailable(self, keys: Keys) -> bool:
        if self.is_avoided(keys):
            return True
        if (node := self._primaries.get(keys)) is not None:
            return self.is_avoided(node)
        slot = slot_of(keys)
        owners = [each.primary for each in self._slot_map if slot in each.slots]
        return all(map(self.is_avoided, owners or self.address.seeds))

    def mark_failed(self, node: Node, keys: Keys, error: Unavailable) -> None:
        super().mark_failed(node, keys, error)
        self._needs_refresh = True

    def is_still_primary(self, node: Node, keys: Keys, replicas: int) -> Plan[bool]:
        """Ask other nodes for one of the shard's keys, and see which node they redirect to.

        A replica that has taken over knows it before any other node, so every replica is asked.
        """
        primaries, shard_nodes = list(self.expected_replicas), self._range_of(keys).nodes
        others = dict.fromkeys([*shard_nodes, *random.sample(primaries, len(primaries))])
        others.pop(node, None)
        query, confirmed = ("EXISTS", keys("script")), False
        for other in sorted(others, key=self._failure_rank):
            if confirmed and (other not in shard_nodes or self.is_avoided(other)):
                continue
            try:
                (answer,) = yield Command(keys, query, node=other, keeps_errors=True)
            except Unavailable as error:
                self._skip_node(other, keys, error)
                continue
            if isinstance(answer, Exception) and not str(answer).startswith("MOVED"):
                continue
            if not str(answer).endswith((f" {node.host}:{node.port}", f" :{node.port}")):
                return False
            confirmed = True
        return confirmed or not others

    def _new_shards(self, start: int, stop: int) -> list[Keys]:
        return [shard(index, self._namespace) for index in range(start, stop)]

    def _skip_node(self, node: Node, keys: Keys, error: Unavailable) -> None:
        """Record that a node failed a query that others can answer, unless the cause is local."""
        if error.reason == "local_shortage":
            raise error
        if error.is_unreachable:
            self.mark_failed(node, keys, error)

    def _failure_rank(self, node: Node) -> tuple[bool, bool]:
        """A sort key that puts healthy nodes first, and those that have timed out last."""
        return node in self._timed_out, self.is_avoided(node)

    def _copy_paused_queues(self, new_shards: list[Keys]) -> Plan[None]:
        first = self.known_shards[0]
        if paused := (yield from send(first, "SMEMBERS", first("paused"))):
            for keys in new_shards:
                yield from send(keys, "SADD", keys("paused"), *paused)

    def _range_of(self, keys: Keys) -> _SlotRange:
        slot = slot_of(keys)
        for each in self._slot_map:
            if slot in each.slots:
                return each
        self._needs_refresh = True
        raise self._not_served(f"the slot {slot}")

    def _refresh_slot_map(self) -> Plan[None]:
        """Read the slot map from the first node that has one."""
        self._refreshed_at, self._needs_refresh = monotonic(), False
        known = list({node for each in self._slot_map for node in each.nodes})
        candidates = dict.fromkeys([*random.sample(known, len(known)), *self.address.seeds])
        keys = self.known_shards[0]
        failures: list[Unavailable] = []
        deadline = monotonic() + 2 * self.timeout
        for node in sorted(candidates, key=self._failure_rank):
            if monotonic() > deadline:
                break
            try:
                reply = yield Command(keys, ("CLUSTER", "SLOTS"), node=node)
            except Unavailable as error:
                self._skip_node(node, keys, error)
                failures.append(error)
                continue
            self._timed_out.discard(node)
            if not reply:  # The node has left the Cluster, or has not joined it yet.
                continue
            self._slot_map = [_parse_range(entry, node) for entry in reply]
            self._primaries = {}
            self.expected_replicas = {each.primary: len(each.nodes) - 1 for each in self._slot_map}
            return
        self._needs_refresh = True
        raise combined(failures) if failures else self._not_served("any slot")

    def _not_served(self, what: str) -> Unavailable:
        return Unavailable(
            f"No node of the Cluster at {self.address} serves {what}. Check `CLUSTER INFO`.",
            reason="unreachable",
        )


def _parse_range(entry: list[Any], source: Node) -> _SlotRange:
    """Parse one entry of CLUSTER SLOTS. An empty host means the host of the node that answered."""
    first, last, *listed = entry
    nodes = [Node(host.decode() if host else source.host, port) for host, port, *_ in listed]
    return _SlotRange(range(first, last + 1), nodes)
