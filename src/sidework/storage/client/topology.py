"""Which node holds a shard, and how a command gets there through a failover. This is the single server.

Replication is asynchronous, so a failover can drop what the old primary had acknowledged. A durable write
therefore counts only once every connected replica has it. A deposed primary has lost a replica, though, and may
have none: so when one is missing, those who decide on failovers are asked, after the write, if it still reigns.

A node is asked about its replicas and its eviction policy before the first durable write. After
that the questions go with a write, once a second, and cost no round trip.
"""

from time import monotonic
from typing import Any

from msgspec.structs import replace

from ...core.errors import ArgumentError, Unavailable
from ..keys import Keys
from ..plans import Command, Pause, Plan
from .eviction import eviction_error
from .node_status import NodeStatus
from .url import Address, Node

_WAIT = 1.0  # For replicas, in each try.


class Topology:
    """It does no I/O, and is shared by all threads and event loops."""

    is_cluster = False
    trusts_primary_without_wait = True  # Whether a write counts as it is where WAIT is withheld.

    def __init__(self, address: Address, timeout: float, namespace: str) -> None:
        self.address, self.timeout = address, timeout
        self.known_shards = [Keys(namespace)]
        self.expected_replicas: dict[Node, int] = {}
        self._statuses: dict[Node, NodeStatus] = {}
        self._direct_until = 0.0  # Until then, durable writes need no wait and no question.
        self._avoided: dict[Node | Keys, float] = {}
        self._silent: set[Node] = set()

    def is_direct(self, command: Command) -> bool:
        """Whether a driver can simply send it to the URL's host."""
        return not command.durable or monotonic() < self._direct_until

    def shards(self) -> Plan[list[Keys]]:
        """All of them, as of now."""
        yield from ()
        return self.known_shards

    def set_shard_count(self, count: int) -> None:
        """Hear how many shards there are."""

    def grow(self, count: int) -> Plan[None]:
        """Raise the number of shards."""
        raise ArgumentError(
            f"Redis at {self.address} is one shard. More need a Cluster: redis+cluster://host:port."
        )

    def locate(self, keys: Keys) -> Plan[Node]:
        """The shard's primary. Raises Unavailable."""
        yield from ()
        return self.address.seeds[0]

    def placement(self) -> Plan[dict[Node, list[Keys]]]:
        """The shards of every primary, as of now."""
        return {(yield from self.locate(self.known_shards[0])): self.known_shards}

    def is_unavailable(self, keys: Keys) -> bool:
        """Whether the other shards had better be served without this one for now."""
        return False

    def mark_failed(self, node: Node, keys: Keys, error: Unavailable) -> None:
        """A call to that node has failed."""
        if error.reason == "local_shortage":
            return
        if error.reason != "redirected" and (status := self._statuses.get(node)):
            status.mark_unknown()
            self._direct_until = 0.0
        self._avoided[keys if error.reason == "redirected" else node] = monotonic() + (
            10.0 if error.reason == "timed_out" else 1.0
        )
        if error.reason == "timed_out":
            self._silent.add(node)

    def is_avoided(self, place: Node | Keys) -> bool:
        return place in self._avoided and self._avoided[place] > monotonic()

    def is_still_primary(self, node: Node, keys: Keys, replicas: int) -> Plan[bool]:
        """Whether a node with a replica missing is the primary. Here there is nobody to ask."""
        yield from ()
        return replicas > 0 or not self.address.waits

    def deliver(self, command: Command) -> Plan[Any]:
        """The command's reply, from wherever the primary turns out to be."""
        deadline, landed, pause = monotonic() + 2 * self.timeout + command.blocks, False, 0.0
        while True:
            node, sent = None, False
            try:
                node = yield from self.locate(command.keys)
                if (
                    node in self._silent
                ):  # A write that meets silence may have landed, and so can go nowhere else.
                    yield Command(command.keys, ("PING",), node=node, keeps_errors=True)
                    self._silent.discard(node)
                if command.durable:
                    yield from self._check_before_write(node, command)
                sent = True
                if command.durable:
                    return (yield from self._write_durably(replace(command, node=node)))
                return (yield replace(command, node=node))
            except Unavailable as error:
                if not error.is_unreachable:
                    raise
                if node is not None:
                    self.mark_failed(node, command.keys, error)
                landed = error.may_have_run = landed or (error.may_have_run and sent)
                moves_on = (
                    command.movable
                    and (pause or error.reason == "timed_out")
                    and not (landed and command.durable)
                )
                tried_twice = pause and not self._may_fail_over()
                if moves_on or tried_twice or monotonic() + pause >= deadline:
                    raise
            yield Pause(pause)
            pause = min(pause * 2 + 0.01, 0.2)

    def _may_fail_over(self) -> bool:
        """Whether another node could take over, so that a failed call is worth many tries."""
        if self.address.layout != "single" or self.address.waits:
            return True
        return any(status.replicas for status in list(self._statuses.values()))

    def _check_before_write(self, node: Node, command: Command) -> Plan[None]:
        """Raise Unavailable if the node must not be given the write."""
        status = self._statuses.get(node) or self._statuses.setdefault(
            node, NodeStatus(self.address)
        )
        if not status.known:
            first, *rest = questions = status.questions()
            asked = Command(command.keys, first, node=node, then=tuple(rest), keeps_errors=True)
            status.learn(questions, (yield asked))
            status.mark_fresh()
        try:
            if command.adds_jobs and status.refused_policy:
                raise eviction_error(self.address, status.refused_policy)
            if self.address.waits and not status.can_wait:
                raise Unavailable(
                    f"Redis at {self.address} does not allow WAIT, or allows neither ROLE nor INFO, "
                    "so it cannot wait for replicas. Allow those commands, or remove "
                    "wait_for_replicas=true from the URL.",
                    reason="misconfigured",
                )
        except Unavailable:
            status.mark_unknown()  # The next write sees at once if that has been cured.
            raise

    def _write_durably(self, command: Command) -> Plan[Any]:
        node = command.node
        assert node is not None
        status = self._statuses[node]
        reply, wanted, confirmed = yield from self._write_and_wait(command, status)
        try:
            if self._waits_for(status) > max(wanted, confirmed):  # A replica has just attached.
                reply, _, confirmed = yield from self._write_and_wait(command, status)
            why = yield from self._why_at_risk(node, command.keys, status, confirmed)
        except Unavailable as failure:
            failure.may_have_run = True
            raise
        if why is None:
            if not (self._waits_for(status) or self.address.waits or status.refused_policy):
                self._direct_until = status.fresh_until
            return reply
        error = Unavailable(
            f"Redis at {self.address} took the write, but {why}, so it may be lost. "
            "Try again, or accept that risk with wait_for_replicas=false in the URL.",
            reason="unreachable",
        )
        error.may_have_run = True
        raise error

    def _waits_for(self, status: NodeStatus) -> int:
        return status.replicas if self.address.waits is not False and status.can_wait else 0

    def _write_and_wait(self, command: Command, status: NodeStatus) -> Plan[tuple[Any, int, int]]:
        """The reply, how many replicas were waited for, and how many confirmed the write."""
        wanted, stale = self._waits_for(status), monotonic() >= status.fresh_until
        questions = status.questions() if stale else ()
        if wanted:
            others = [words for words in questions if words != status.replica_question]
            questions = ((b"WAIT", wanted, int(_WAIT * 1000)), status.replica_question, *others)
        replies = yield replace(command, blocks=_WAIT * bool(wanted), then=questions)
        reply, *answers = replies if questions else [replies]
        status.learn(questions, answers)
        if stale:
            status.mark_fresh()
        return reply, wanted, answers[0] if wanted and isinstance(answers[0], int) else 0

    def _why_at_risk(
        self, node: Node, keys: Keys, status: NodeStatus, confirmed: int
    ) -> Plan[str | None]:
        """Why a failover could drop a write that so many replicas have confirmed, if it could."""
        if self.address.waits is False:
            return None
        if not status.can_wait and self.trusts_primary_without_wait and not self.address.waits:
            return None
        if not status.is_primary:
            return "it is no longer the primary"
        if confirmed < (connected := self._waits_for(status)):
            return f"only {confirmed} of its {connected} replicas confirmed it in time"
        if connected >= max(self.expected_replicas.get(node, 0), 1):
            return None
        if (yield from self.is_still_primary(node, keys, connected)):
            return None
        return "a replica is missing, and a failover may be under way"
