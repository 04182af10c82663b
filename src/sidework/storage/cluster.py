"""A Redis Cluster."""

import random
from contextlib import suppress
from time import monotonic

from ..core.errors import ArgumentError, Unavailable
from .address import Address, Node
from .keys import Keys
from .plans import Command, Plan, Script, Unreachable, send
from .shards import BASE, MOST, shard, slot_of
from .topology import Topology

_SHARDS = Script("shards")
_FRESH_FOR = 0.05


class Cluster(Topology):
    def __init__(self, address: Address, timeout: float) -> None:
        super().__init__(address, timeout)
        self.known_shards = list(map(shard, range(BASE)))  # There are never fewer.
        self._ranges: list[tuple[range, list[Node]]] = []  # Slots, with their primary and then its replicas.
        self._primaries: dict[Keys, Node] = {}
        self._mapped_at, self._doubted = 0.0, False

    def is_direct(self, command: Command) -> bool:
        return False

    def shards(self) -> Plan[list[Keys]]:
        home = self.known_shards[0]
        with suppress(Unavailable):  # The others can be used without the first.
            stored = yield from send(home, "GET", home("shards"), movable=True)
            self.learn(int(stored or (yield from _SHARDS.call(home, BASE, movable=True))))
        return self.known_shards

    def learn(self, count: int) -> None:
        if count > len(self.known_shards):
            self.known_shards = list(map(shard, range(min(count, MOST))))

    def grow(self, count: int) -> Plan[None]:
        """Raise the number of shards. Jobs stay where they are, so it cannot be lowered."""
        if not BASE <= count <= MOST:
            raise ArgumentError(f"A Cluster has from {BASE} to {MOST} shards. Twelve times a power of two is best.")
        self.learn(stored := (yield from _SHARDS.call(self.known_shards[0], count, durable=True)))
        if stored > count:
            raise ArgumentError(f"There are {stored} shards, which may hold jobs, so their number cannot be lowered.")

    def locate(self, keys: Keys) -> Plan[Node]:
        if not self._ranges or (self._doubted and monotonic() - self._mapped_at > _FRESH_FOR):
            yield from self._map()
        if (node := self._primaries.get(keys)) is None:
            node = self._primaries[keys] = self._nodes_of(keys)[0]
        return node

    def is_away(self, keys: Keys) -> bool:
        return self.is_avoided(self._primaries.get(keys))

    def doubt(self, node: Node, error: Unreachable) -> None:
        super().doubt(node, error)
        self._doubted = True

    def still_reigns(self, node: Node, keys: Keys, replicas: int) -> Plan[bool]:
        """Any other node names the slot's owner when asked for one of its keys. Replicas know first."""
        others = dict.fromkeys([*self._nodes_of(keys), *(nodes[0] for _, nodes in self._ranges)])
        others.pop(node, None)
        for other in sorted(others, key=self.is_avoided):
            try:
                _, answer = yield Command(keys, ("PING",), node=other, then=(("EXISTS", keys("script")),))
            except Unreachable as error:
                self.doubt(other, error)
                continue
            if str(answer).startswith("MOVED") or not isinstance(answer, Exception):
                return str(answer).endswith((f" {node.host}:{node.port}", f" :{node.port}"))
        return not others

    def _nodes_of(self, keys: Keys) -> list[Node]:
        slot = slot_of(keys)
        for slots, nodes in self._ranges:
            if slot in slots:
                return nodes
        self._doubted = True
        raise Unreachable(f"No node of the Cluster at {self.address} serves the slot {slot}. Check `CLUSTER INFO`.")

    def _map(self) -> Plan[None]:
        self._mapped_at, self._doubted = monotonic(), False
        known = list({node for _, nodes in self._ranges for node in nodes})
        candidates = dict.fromkeys([*random.sample(known, len(known)), *self.address.seeds])
        failure: Unavailable | None = None
        for asked in sorted(candidates, key=self.is_avoided):
            try:
                reply = yield Command(self.known_shards[0], ("CLUSTER", "SLOTS"), node=asked)
            except Unreachable as error:
                self.doubt(asked, failure := error)
                continue
            self._ranges = [
                (range(low, high + 1), [Node((host or b"").decode() or asked.host, port) for host, port, *_ in nodes])
                for low, high, *nodes in reply
            ]
            self._primaries = {}
            self.expected_replicas = {nodes[0]: len(nodes) - 1 for _, nodes in self._ranges}
            return
        assert failure is not None
        raise failure
