"""Which node holds a shard, and how a command gets there through a failover. This is the single server.

Replication is asynchronous, so a failover can drop what the old primary had acknowledged. A durable write
therefore counts only once every connected replica has it. A deposed primary has lost a replica, though, and may
have none: so when one is missing, those who decide on failovers are asked, after the write, if it still reigns.
"""

from time import monotonic
from typing import Any

from msgspec.structs import replace

from ..core.errors import ArgumentError
from .address import Address, Node
from .faults import explain
from .keys import Keys
from .plans import Command, Pause, Plan, Refused, Unreachable

_WAIT = 1.0  # For replicas, in each try.


class Topology:
    """It does no I/O, and is shared by all threads and event loops."""

    def __init__(self, address: Address, timeout: float) -> None:
        self.address, self.timeout = address, timeout
        self.known_shards = [Keys()]
        self.expected_replicas: dict[Node, int] = {}
        self._connected_replicas: dict[Node, int] = {}
        self._avoided: dict[Node | Keys, float] = {}
        self._silent: set[Node] = set()

    def is_direct(self, command: Command) -> bool:
        """Whether a driver can simply send it to the URL's host."""
        return not (command.durable and self.address.waits)

    def shards(self) -> Plan[list[Keys]]:
        """All of them, as of now."""
        yield from ()
        return self.known_shards

    def learn(self, count: int) -> None:
        """Hear how many shards there are."""

    def grow(self, count: int) -> Plan[None]:
        """Raise the number of shards."""
        raise ArgumentError(f"Redis at {self.address} is one shard. More need a Cluster: redis+cluster://host:port.")

    def locate(self, keys: Keys) -> Plan[Node]:
        """The shard's primary. Raises Unavailable."""
        yield from ()
        return self.address.seeds[0]

    def placement(self) -> Plan[dict[Node, list[Keys]]]:
        """The shards of every primary, as of now."""
        return {(yield from self.locate(self.known_shards[0])): self.known_shards}

    def is_away(self, keys: Keys) -> bool:
        """Whether the other shards had better be served without this one for now."""
        return False

    def doubt(self, node: Node, keys: Keys, error: Unreachable) -> None:
        """A call to that node has failed."""
        self._avoided[keys if error.redirected else node] = monotonic() + (10.0 if error.timed_out else 1.0)
        if error.timed_out:
            self._silent.add(node)

    def is_avoided(self, place: Node | Keys) -> bool:
        return place in self._avoided and self._avoided[place] > monotonic()

    def still_reigns(self, node: Node, keys: Keys, replicas: int) -> Plan[bool]:
        """Whether a node with a replica missing is the primary. Here there is nobody to ask."""
        yield from ()
        return replicas > 0

    def deliver(self, command: Command) -> Plan[Any]:
        """The command's reply, from wherever the primary turns out to be."""
        deadline, landed, pause = monotonic() + 2 * self.timeout + command.blocks, False, 0.0
        while True:
            node, sent = None, False
            try:
                node = yield from self.locate(command.keys)
                if node in self._silent:  # A write that meets silence may have landed, and so can go nowhere else.
                    yield Command(command.keys, ("PING",), node=node)
                    self._silent.discard(node)
                sent = True
                if command.durable and self.address.waits:
                    return (yield from self._write_durably(replace(command, node=node)))
                return (yield replace(command, node=node))
            except Unreachable as error:
                if node is not None:
                    self.doubt(node, command.keys, error)
                landed = error.landed = landed or (error.landed and sent)
                moves_on = command.movable and (pause or error.timed_out) and not (landed and command.durable)
                if moves_on or monotonic() + pause >= deadline:
                    raise
            yield Pause(pause)
            pause = min(pause * 2 + 0.01, 0.2)

    def _write_durably(self, command: Command) -> Plan[Any]:
        node = command.node
        assert node is not None
        command.blocks = _WAIT
        for resent in (False, True):  # The first write learns how many replicas there are.
            wanted = self._connected_replicas.get(node, 0)
            command.then = (("WAIT", wanted, int(_WAIT * 1000)), ("ROLE",))
            try:
                reply, confirmed, role = yield command
            except Unreachable as failure:
                failure.landed |= resent
                raise
            for answer in (confirmed, role):
                if isinstance(answer, Exception):
                    raise explain(self.address, Refused(str(answer)))
            connected = self._connected_replicas[node] = len(role[2]) if role[0] == b"master" else 0
            if confirmed >= connected or wanted >= connected:
                break
        if confirmed < connected:
            why = f"only {confirmed} of its {connected} replicas confirmed it in time"
        elif connected >= max(self.expected_replicas.get(node, 0), 1) or (
            yield from self.still_reigns(node, command.keys, connected)
        ):
            return reply
        else:
            why = "a replica is missing, and a failover may be under way"
        error = Unreachable(
            f"Redis at {self.address} took the write, but {why}, so it may be lost. "
            "Try again, or accept that risk with wait_for_replicas=false in the URL."
        )
        error.landed = True
        raise error
