"""Routes commands to a shard's primary, retries them through a failover, and makes writes durable.

`Topology` is the single server, and the base class of `Sentinel` and `Cluster`.

Replication is asynchronous, so a failover can lose a write that the old primary acknowledged. A
durable write therefore succeeds only once every connected replica has confirmed it. That is not
enough for a primary that has been replaced, since it has lost a replica and may have none left. So
when a replica is missing, the Sentinels or the other Cluster nodes are asked after the write
whether the node is still the primary.

Before its first durable write, a node is asked about its replicas and its eviction policy. After
that, the queries are sent along with a write once a second, and cost no round trip.
"""

from time import monotonic
from typing import Any, NamedTuple

from msgspec.structs import replace

from ...core.errors import ArgumentError, Unavailable
from ..keys import Keys
from ..plans import Command, Pause, Plan
from .eviction import eviction_error
from .node_status import NodeStatus
from .url import Address, Node

_REPLICA_TIMEOUT = 1.0  # Seconds to wait for replicas, in each try.
# Seconds for which other nodes are preferred to one that has failed.
_AVOID_AFTER_ERROR = 1.0
_AVOID_AFTER_TIMEOUT = 10.0


class _Write(NamedTuple):
    """A write's reply, how many replicas it waited for, and how many confirmed it."""

    reply: Any
    awaited: int
    confirmed: int


class Topology:
    """A single server. It makes plans and does no I/O, so all threads and event loops share it."""

    is_cluster = False
    # Whether a write succeeds without its replicas' confirmation if the server forbids WAIT.
    trusts_primary_without_wait = True

    def __init__(self, address: Address, timeout: float, namespace: str) -> None:
        self.address, self.timeout = address, timeout
        self.known_shards = [Keys(namespace)]
        self.expected_replicas: dict[Node, int] = {}
        self._statuses: dict[Node, NodeStatus] = {}
        self._direct_until = 0.0  # Until then, a durable write needs no WAIT and no query.
        self._avoided_until: dict[Node | Keys, float] = {}
        self._timed_out: set[Node] = set()

    def is_direct(self, command: Command) -> bool:
        """Return whether a driver can send the command straight to the URL's host."""
        return not command.durable or monotonic() < self._direct_until

    def shards(self) -> Plan[list[Keys]]:
        """Return all shards, after reading their current number."""
        yield from ()
        return self.known_shards

    def set_shard_count(self, count: int) -> None:
        """Record the number of shards that Redis has reported."""

    def grow(self, count: int) -> Plan[None]:
        """Raise the number of shards to `count`."""
        raise ArgumentError(
            f"Redis at {self.address} is one shard. More need a Cluster: redis+cluster://host:port."
        )

    def locate(self, keys: Keys) -> Plan[Node]:
        """Return a shard's primary, or raise `Unavailable`."""
        yield from ()
        return self.address.seeds[0]

    def placement(self) -> Plan[dict[Node, list[Keys]]]:
        """Return the shards that each primary holds now."""
        primary = yield from self.locate(self.known_shards[0])
        return {primary: self.known_shards}

    def is_unavailable(self, keys: Keys) -> bool:
        """Return whether a shard has failed recently, so that the others should be served first."""
        return False

    def mark_failed(self, node: Node, keys: Keys, error: Unavailable) -> None:
        """Record that a call for a shard did not reach `node`."""
        if error.reason == "local_shortage":
            return
        if error.reason == "redirected":  # The node is healthy, so only the shard is avoided.
            self._avoided_until[keys] = monotonic() + _AVOID_AFTER_ERROR
            return
        if status := self._statuses.get(node):
            status.mark_unknown()
            self._direct_until = 0.0
        if error.reason == "timed_out":
            self._avoided_until[node] = monotonic() + _AVOID_AFTER_TIMEOUT
            self._timed_out.add(node)
        else:
            self._avoided_until[node] = monotonic() + _AVOID_AFTER_ERROR

    def is_avoided(self, target: Node | Keys) -> bool:
        """Return whether a call to this node or shard has failed recently."""
        return target in self._avoided_until and self._avoided_until[target] > monotonic()

    def is_still_primary(self, node: Node, keys: Keys, replicas: int) -> Plan[bool]:
        """Return whether a node that lacks a replica, and has `replicas` left, is the primary.

        A single server has no other node to ask.
        """
        yield from ()
        return replicas > 0 or not self.address.wait_for_replicas

    def send_to_primary(self, command: Command) -> Plan[Any]:
        """Send a command to its shard's primary, and retry while that is unreachable."""
        deadline = monotonic() + 2 * self.timeout + command.blocks
        may_have_run, is_retry, pause = False, False, 0.0
        while True:
            node, sent = None, False
            try:
                node = yield from self.locate(command.keys)
                if node in self._timed_out:
                    # A write that times out may have run, and then cannot go to another shard.
                    yield Command(command.keys, ("PING",), node=node, keeps_errors=True)
                    self._timed_out.discard(node)
                if command.durable:
                    yield from self._check_before_write(node, command)
                sent = True
                if command.durable:
                    return (yield from self._write_durably(node, replace(command, node=node)))
                return (yield replace(command, node=node))
            except Unavailable as error:
                if not error.is_unreachable:
                    raise
                if node is not None:
                    self.mark_failed(node, command.keys, error)
                if sent and error.may_have_run:
                    may_have_run = True
                error.may_have_run = may_have_run
                if self._gives_up(command, error, is_retry) or monotonic() + pause >= deadline:
                    raise
            yield Pause(pause)
            is_retry, pause = True, min(pause * 2 + 0.01, 0.2)

    def _gives_up(self, command: Command, error: Unavailable, is_retry: bool) -> bool:
        """Return whether to raise the error although there is time for another try."""
        can_go_elsewhere = command.fail_fast and not (command.durable and error.may_have_run)
        if can_go_elsewhere and (is_retry or error.reason == "timed_out"):
            return True
        return is_retry and not self._may_fail_over()

    def _may_fail_over(self) -> bool:
        """Return whether another node could take over, so that a call is worth many tries."""
        if self.address.mode != "single" or self.address.wait_for_replicas:
            return True
        return any(status.replicas for status in list(self._statuses.values()))

    def _check_before_write(self, node: Node, command: Command) -> Plan[None]:
        """Raise `Unavailable` if the node's configuration makes it unsafe for the write."""
        status = self._statuses.get(node)
        if status is None:
            status = self._statuses.setdefault(node, NodeStatus(self.address))
        if not status.known:
            queries = status.queries()
            request = Command(
                command.keys, queries[0], node=node, then=queries[1:], keeps_errors=True
            )
            status.update(queries, (yield request))
            status.mark_fresh()
        if command.adds_jobs and status.unsafe_policy:
            error = eviction_error(self.address, status.unsafe_policy)
        elif self.address.wait_for_replicas and not status.can_wait:
            error = Unavailable(
                f"Redis at {self.address} does not allow WAIT, or allows neither ROLE nor INFO, "
                "so it cannot wait for replicas. Allow those commands, or remove "
                "wait_for_replicas=true from the URL.",
                reason="misconfigured",
            )
        else:
            return
        status.mark_unknown()  # The next write then sees at once if this has been fixed.
        raise error

    def _write_durably(self, node: Node, command: Command) -> Plan[Any]:
        status = self._statuses[node]
        write = yield from self._write_and_wait(command, status)
        try:
            if self._replicas_to_await(status) > max(write.awaited, write.confirmed):
                # A replica has just connected, and must confirm the write too.
                write = yield from self._write_and_wait(command, status)
            risk = yield from self._risk_of_loss(node, command.keys, status, write.confirmed)
        except Unavailable as error:
            error.may_have_run = True
            raise
        if risk is not None:
            raise Unavailable(
                f"Redis at {self.address} took the write, but {risk}, so it may be lost. "
                "Try again, or accept that risk with wait_for_replicas=false in the URL.",
                reason="unreachable",
                may_have_run=True,
            )
        must_wait = self.address.wait_for_replicas or self._replicas_to_await(status) > 0
        if not must_wait and not status.unsafe_policy:
            self._direct_until = status.fresh_until
        return write.reply

    def _replicas_to_await(self, status: NodeStatus) -> int:
        if self.address.wait_for_replicas is False or not status.can_wait:
            return 0
        return status.replicas

    def _write_and_wait(self, command: Command, status: NodeStatus) -> Plan[_Write]:
        """Send the write, followed by WAIT if there are replicas, and by any due queries."""
        awaited = self._replicas_to_await(status)
        is_stale = monotonic() >= status.fresh_until
        queries = status.queries() if is_stale else ()
        if awaited:
            others = [words for words in queries if words != status.replica_query]
            wait = (b"WAIT", awaited, int(_REPLICA_TIMEOUT * 1000))
            queries = (wait, status.replica_query, *others)
        replies = yield replace(command, blocks=_REPLICA_TIMEOUT if awaited else 0.0, then=queries)
        reply, *answers = replies if queries else [replies]
        status.update(queries, answers)
        if is_stale:
            status.mark_fresh()
        confirmed = answers[0] if awaited and isinstance(answers[0], int) else 0
        return _Write(reply, awaited, confirmed)

    def _risk_of_loss(
        self, node: Node, keys: Keys, status: NodeStatus, confirmed: int
    ) -> Plan[str | None]:
        """Return why a failover could lose a write that `confirmed` replicas have, or None."""
        required = self.address.wait_for_replicas
        if required is False:
            return None
        if not required and not status.can_wait and self.trusts_primary_without_wait:
            return None
        if not status.is_primary:
            return "it is no longer the primary"
        connected = self._replicas_to_await(status)
        if confirmed < connected:
            return f"only {confirmed} of its {connected} replicas confirmed it in time"
        if connected >= max(self.expected_replicas.get(node, 0), 1):
            return None
        if (yield from self.is_still_primary(node, keys, connected)):
            return None
        return "a replica is missing, and a failover may be under way"
