"""A Redis Cluster."""

import random
from contextlib import suppress
from time import monotonic

from ...core.errors import ArgumentError, Unavailable
from ..keys import Keys
from ..plans import Command, Plan, send
from ..scripts import Script
from .errors import combined
from .shards import BASE, MOST, shard, slot_of
from .topology import Topology
from .url import Address, Node

_SHARDS = Script("shards")
_FRESH_FOR = 0.05


class Cluster(Topology):
    is_cluster = True

    def __init__(self, address: Address, timeout: float, namespace: str) -> None:
        super().__init__(address, timeout, namespace)
        self._namespace = namespace
        self.known_shards = self._new_shards(0, BASE)  # There are never fewer.
        self._ranges: list[
            tuple[range, list[Node]]
        ] = []  # Slots, with their primary and then its replicas.
        self._primaries: dict[Keys, Node] = {}
        self._mapped_at, self._doubted = 0.0, False

    def is_direct(self, command: Command) -> bool:
        return False

    def shards(self) -> Plan[list[Keys]]:
        """Each of the first dozen has the count once it has been raised, so no one node is needed for it."""
        deadline = monotonic() + 2 * self.timeout
        for keys in self.known_shards[:BASE]:
            if monotonic() < deadline and not self.is_unavailable(keys):
                with suppress(Unavailable):
                    self.set_shard_count(
                        int((yield from send(keys, "GET", keys("shards"), movable=True)) or BASE)
                    )
                    break
        return self.known_shards

    def set_shard_count(self, count: int) -> None:
        if count > len(self.known_shards):
            known = self.known_shards
            self.known_shards = known + self._new_shards(len(known), min(count, MOST))

    def _new_shards(self, start: int, stop: int) -> list[Keys]:
        return [shard(index, self._namespace) for index in range(start, stop)]

    def grow(self, count: int) -> Plan[None]:
        """Raise the number of shards. Jobs stay where they are, so it cannot be lowered."""
        if count < (present := len((yield from self.shards()))):
            raise ArgumentError(
                f"There are {present} shards, which may hold jobs, so their number cannot be lowered."
            )
        if count > MOST:
            raise ArgumentError(
                f"A Cluster has at most {MOST} shards. Twelve times a power of two is best."
            )
        yield from self._spread_pauses(count, present)
        for keys in self.known_shards[:BASE]:
            self.set_shard_count((yield from _SHARDS.call(keys, count, durable=True)))
        yield from self._spread_pauses(count, present)  # For a queue that was paused meanwhile.

    def placement(self) -> Plan[dict[Node, list[Keys]]]:
        yield from self._map()
        found: dict[Node, list[Keys]] = {nodes[0]: [] for _, nodes in self._ranges}
        for keys in (yield from self.shards()):
            found.setdefault(self._nodes_of(keys)[0], []).append(keys)
        return found

    def locate(self, keys: Keys) -> Plan[Node]:
        if not self._ranges or (self._doubted and monotonic() - self._mapped_at > _FRESH_FOR):
            yield from self._map()
        if (node := self._primaries.get(keys)) is None:
            node = self._primaries[keys] = self._nodes_of(keys)[0]
        return node

    def is_unavailable(self, keys: Keys) -> bool:
        if (node := self._primaries.get(keys)) is not None:
            return self.is_avoided(node) or self.is_avoided(keys)
        slot = slot_of(keys)
        owners = [nodes[0] for slots, nodes in self._ranges if slot in slots]
        return self.is_avoided(keys) or all(map(self.is_avoided, owners or self.address.seeds))

    def mark_failed(self, node: Node, keys: Keys, error: Unavailable) -> None:
        super().mark_failed(node, keys, error)
        self._doubted = True

    def is_still_primary(self, node: Node, keys: Keys, replicas: int) -> Plan[bool]:
        """Any other node names the slot's owner when asked for one of its keys.

        A replica that has taken over knows it before any other node, so every replica is asked.
        """
        primaries, shard_nodes = list(self.expected_replicas), self._nodes_of(keys)
        others = dict.fromkeys([*shard_nodes, *random.sample(primaries, len(primaries))])
        others.pop(node, None)
        question, confirmed = ("EXISTS", keys("script")), False
        for other in sorted(others, key=self._suspicion):
            if confirmed and (other not in shard_nodes or self.is_avoided(other)):
                continue
            try:
                (answer,) = yield Command(keys, question, node=other, keeps_errors=True)
            except Unavailable as error:
                self._skip(other, keys, error)
                continue
            if str(answer).startswith("MOVED") or not isinstance(answer, Exception):
                if not str(answer).endswith((f" {node.host}:{node.port}", f" :{node.port}")):
                    return False
                confirmed = True
        return confirmed or not others

    def _skip(self, node: Node, keys: Keys, error: Unavailable) -> None:
        """Note that a node has not answered a question that others can answer."""
        if error.is_unreachable:
            if error.reason == "local_shortage":
                raise error
            self.mark_failed(node, keys, error)

    def _suspicion(self, node: Node) -> tuple[bool, bool]:
        return node in self._silent, self.is_avoided(node)

    def _spread_pauses(self, count: int, present: int) -> Plan[None]:
        first = self.known_shards[0]
        if paused := (yield from send(first, "SMEMBERS", first("paused"))):
            for keys in self._new_shards(present, count):
                yield from send(keys, "SADD", keys("paused"), *paused)

    def _nodes_of(self, keys: Keys) -> list[Node]:
        slot = slot_of(keys)
        for slots, nodes in self._ranges:
            if slot in slots:
                return nodes
        self._doubted = True
        raise Unavailable(
            f"No node of the Cluster at {self.address} serves the slot {slot}. Check `CLUSTER INFO`.",
            reason="unreachable",
        )

    def _map(self) -> Plan[None]:
        self._mapped_at, self._doubted = monotonic(), False
        known = list({node for _, nodes in self._ranges for node in nodes})
        candidates = dict.fromkeys([*random.sample(known, len(known)), *self.address.seeds])
        failures: list[Unavailable] = []
        deadline = monotonic() + 2 * self.timeout
        for asked in sorted(candidates, key=self._suspicion):
            if monotonic() > deadline:
                break
            try:
                reply = yield Command(self.known_shards[0], ("CLUSTER", "SLOTS"), node=asked)
            except Unavailable as error:
                self._skip(asked, self.known_shards[0], error)
                failures.append(error)
                continue
            self._silent.discard(asked)
            if not reply:  # It has left the Cluster, or has yet to join.
                continue
            self._ranges = [
                (
                    range(low, high + 1),
                    [Node((host or b"").decode() or asked.host, port) for host, port, *_ in nodes],
                )
                for low, high, *nodes in reply
            ]
            self._primaries = {}
            self.expected_replicas = {nodes[0]: len(nodes) - 1 for _, nodes in self._ranges}
            return
        self._doubted = True
        if failures:
            raise combined(failures)
        raise Unavailable(
            f"No node of the Cluster at {self.address} serves any slot. Check `CLUSTER INFO`.",
            reason="unreachable",
        )
