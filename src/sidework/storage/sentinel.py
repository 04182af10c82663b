"""A primary and its replicas, watched by Sentinels."""

from time import monotonic
from typing import NamedTuple

from ..core.errors import Misconfigured
from .address import Address, Node
from .faults import explain
from .keys import Keys
from .plans import Command, Plan, Refused, Unreachable, pairs
from .topology import Topology

# After a manual failover the old primary goes on taking writes for some ten seconds, so clients keep asking.
_TRUSTED_FOR = 1.0


class _View(NamedTuple):
    primary: Node
    replicas: int
    settled: bool  # No failover is under way, or it has got as far as promoting that node.


class Sentinel(Topology):
    def __init__(self, address: Address, timeout: float) -> None:
        super().__init__(address, timeout)
        self._sentinels = list(address.seeds)
        self._primary: Node | None = None
        self._trusted_until = 0.0

    def is_direct(self, command: Command) -> bool:
        return False

    def locate(self, keys: Keys) -> Plan[Node]:
        if self._primary is not None and monotonic() < self._trusted_until:
            return self._primary
        self._trusted_until = monotonic() + _TRUSTED_FOR
        for sentinel in sorted(self._sentinels, key=self.is_avoided):
            try:
                view = yield from self._ask(sentinel)
            except Unreachable as error:
                failure = error
            else:
                self._primary, self.expected_replicas[view.primary] = view.primary, view.replicas
                return view.primary
        if self._primary is None:
            raise failure
        self._trusted_until = monotonic() + 5 * _TRUSTED_FOR  # With no Sentinel there is no failover either.
        return self._primary

    def doubt(self, node: Node, keys: Keys, error: Unreachable) -> None:
        super().doubt(node, keys, error)
        if not node.sentinel:
            self._trusted_until = 0.0
            self._sentinels = self._sentinels[1:] + self._sentinels[:1]  # The first may be out of date.

    def still_reigns(self, node: Node, keys: Keys, replicas: int) -> Plan[bool]:
        """Only the Sentinel that leads a manual failover knows of it, so all are asked."""
        answers, everyone = 0, self._sentinels
        for sentinel in sorted(everyone, key=self.is_avoided):
            if self.is_avoided(sentinel) and 2 * answers > len(everyone):
                break
            try:
                view = yield from self._ask(sentinel)
            except Unreachable:
                continue
            if view.primary != node or not view.settled:
                return False
            answers += 1
        return 2 * answers >= len(everyone)

    def _ask(self, sentinel: Node) -> Plan[_View]:
        service = self.address.service
        words, then = ("SENTINEL", "GET-MASTER-ADDR-BY-NAME", service), (("SENTINEL", "MASTER", service),)
        try:
            named, about = yield Command(self.known_shards[0], words, node=sentinel, then=then)
        except Unreachable as error:
            self.doubt(sentinel, self.known_shards[0], error)
            raise
        except Misconfigured as error:
            if "password" not in str(error):
                raise
            raise Misconfigured(f"{error} For the Sentinels themselves, that is ?sentinel_password=...") from None
        if named is None:
            raise Misconfigured(
                f"The Sentinel at {sentinel} watches no service named {service!r}. "
                "Put the name from its `sentinel monitor` line in the URL."
            )
        if isinstance(about, Exception):
            raise explain(self.address, Refused(str(about)))
        self._avoided.pop(sentinel, None)
        facts = pairs(about)
        promoted = named != [facts["ip"], facts["port"]]
        settled = promoted or b"failover_in_progress" not in facts["flags"]
        return _View(Node(named[0].decode(), int(named[1])), int(facts["num-slaves"]), settled)
