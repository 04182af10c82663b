"""The topology of a primary and its replicas that Sentinels monitor."""

from collections.abc import Iterable
from time import monotonic
from typing import Any, NamedTuple

from ...core.errors import Unavailable
from ..keys import Keys
from ..plans import Command, Plan, pairs
from .errors import Refused, combined, explain
from .topology import Topology
from .url import Address, Node

# Seconds after which to ask for the primary again. After a manual failover, the old primary accepts
# writes for about ten more seconds, so a client cannot wait for an error.
_PRIMARY_TTL = 1.0


class _Peer(NamedTuple):
    """A Sentinel, as another Sentinel sees it."""

    node: Node
    id: bytes
    disconnected: bool
    down: bool


class _View(NamedTuple):
    """What one Sentinel knows about the service."""

    id: bytes | Node  # Its address, if an ACL hides its id.
    primary: Node
    epoch: int  # Each failover raises it.
    stable: bool  # No failover is under way, or it has already promoted `primary`.
    replicas: int
    promotable: int  # Replicas that are up, and were in sync or a primary when last seen.
    sentinels: int  # Including itself and those that are down.
    quorum: int
    peers: list[_Peer] | None  # None if an ACL hides them.


class Sentinel(Topology):
    """Asks the Sentinels for the primary. Those in the URL name the other Sentinels."""

    trusts_primary_without_wait = False

    def __init__(self, address: Address, timeout: float, namespace: str) -> None:
        super().__init__(address, timeout, namespace)
        self._sentinels = list(dict.fromkeys(address.seeds))
        self._primary: Node | None = None
        self._primary_valid_until = 0.0

    def is_direct(self, command: Command) -> bool:
        return False

    def locate(self, keys: Keys) -> Plan[Node]:
        if self._primary is not None and monotonic() < self._primary_valid_until:
            return self._primary
        self._primary_valid_until = monotonic() + _PRIMARY_TTL
        failures = []
        for sentinel in sorted(self._sentinels, key=self.is_avoided):
            try:
                view = yield from self._query(sentinel)
            except Unavailable as error:
                failures.append(error)
            else:
                self._adopt(sentinel, view)
                return view.primary
        if self._primary is None:
            raise combined(failures)
        # While no Sentinel is up, there can be no failover either.
        self._primary_valid_until = monotonic() + 5 * _PRIMARY_TTL
        return self._primary

    def mark_failed(self, node: Node, keys: Keys, error: Unavailable) -> None:
        super().mark_failed(node, keys, error)
        if node == self._primary:
            self._primary_valid_until = 0.0
            # The Sentinel that named it may be out of date, so another one is asked first.
            first, *others = self._sentinels
            self._sentinels = [*others, first]

    def is_still_primary(self, node: Node, keys: Keys, replicas: int) -> Plan[bool]:
        """Ask all Sentinels, because only the one that leads a manual failover knows about it."""
        views: dict[Node, _View] = {}
        asked: set[Node] = set()
        while remaining := self._not_yet_asked(asked, views.values()):
            sentinel, probably_down = min(remaining.items(), key=lambda item: item[1])
            if probably_down and self._confirms_primary(list(views.values()), node, replicas):
                return True
            asked.add(sentinel)
            try:
                views[sentinel] = yield from self._query(sentinel)
            except Unavailable as error:
                if error.reason == "local_shortage":
                    raise
        if views:
            newest = max(views, key=lambda sentinel: views[sentinel].epoch)
            self._adopt(newest, views[newest])
        return self._confirms_primary(list(views.values()), node, replicas)

    def _not_yet_asked(self, asked: set[Node], views: Iterable[_View]) -> dict[Node, bool]:
        """Return the Sentinels that are left to ask, each with whether it is probably down."""
        answered = {view.id for view in views}
        peers = [peer for view in views for peer in view.peers or ()]
        done = asked | {peer.node for peer in peers if peer.id in answered}
        down = {peer.node for peer in peers if peer.down}
        known = [*self._sentinels, *(peer.node for peer in peers)]
        return {each: each in down or self.is_avoided(each) for each in known if each not in done}

    def _confirms_primary(self, views: list[_View], node: Node, replicas: int) -> bool:
        """Return whether the views prove that `node`, with `replicas` connected, is the primary."""
        epoch = max((view.epoch for view in views), default=0)
        current = [view for view in views if view.epoch == epoch]
        if not current or any(view.primary != node or not view.stable for view in current):
            return False
        widest = max(current, key=lambda view: view.sentinels)
        answered = {view.id for view in views}
        total = max(widest.sentinels, widest.quorum)
        unanswered = total - len(answered)
        if unanswered <= 0 or not any(view.replicas for view in current):
            return True
        if widest.peers is not None:
            lost = [peer for peer in widest.peers if peer.down or peer.disconnected]
            down = sum(peer.id not in answered for peer in lost)
        else:
            down = unanswered if len(self.address.seeds) >= total else 0
        if down >= max(total // 2 + 1, widest.quorum):
            return False  # They may be across a partition, and are enough to elect a leader there.
        # A Sentinel that is up but unreachable from here could have promoted a missing replica.
        return down >= unanswered or max(view.promotable for view in current) <= replicas

    def _adopt(self, sentinel: Node, view: _View) -> None:
        """Use this view's primary, and ask its Sentinel first from now on."""
        self.expected_replicas[view.primary] = view.replicas
        self._primary = view.primary
        named = [*self.address.seeds, *(peer.node for peer in view.peers or ())]
        kept = [each for each in self._sentinels if each in named or not view.peers]
        self._sentinels = list(dict.fromkeys([sentinel, *kept, *named]))

    def _query(self, sentinel: Node) -> Plan[_View]:
        service, keys = self.address.service, self.known_shards[0]
        words = ("SENTINEL", "GET-MASTER-ADDR-BY-NAME", service)
        details = [("SENTINEL", topic, service) for topic in ("MASTER", "SENTINELS", "REPLICAS")]
        try:
            primary, *answers = yield Command(
                keys, words, node=sentinel, then=(*details, ("SENTINEL", "MYID"))
            )
        except Unavailable as error:
            if error.is_unreachable:
                self.mark_failed(sentinel, keys, error)
            elif error.reason == "misconfigured" and "password" in str(error):
                raise Unavailable(
                    f"{error} For the Sentinels themselves, that is ?sentinel_password=...",
                    reason="misconfigured",
                ) from None
            raise
        if primary is None:
            raise Unavailable(
                f"The Sentinel at {sentinel} watches no service named {service!r}. "
                "Put the name from its `sentinel monitor` line in the URL.",
                reason="misconfigured",
            )
        if isinstance(answers[0], Exception):
            raise explain(self.address, Refused(str(answers[0])))
        self._avoided_until.pop(sentinel, None)
        return _parse_view(sentinel, primary, *answers)


def _parse_view(
    sentinel: Node, primary: list[bytes], service: Any, peers: Any, replicas: Any, id: Any
) -> _View:
    """Parse a Sentinel's replies. The last three are errors if an ACL forbids their commands."""
    fields = pairs(service)
    has_promoted = primary != [fields["ip"], fields["port"]]
    count = int(fields["num-slaves"])
    return _View(
        id=id if isinstance(id, bytes) else sentinel,
        primary=Node(primary[0].decode(), int(primary[1])),
        epoch=int(fields["config-epoch"]),
        stable=has_promoted or b"failover_in_progress" not in fields["flags"],
        replicas=count,
        promotable=sum(map(_is_promotable, replicas)) if isinstance(replicas, list) else count,
        sentinels=1 + int(fields["num-other-sentinels"]),
        quorum=int(fields["quorum"]),
        peers=list(map(_parse_peer, peers)) if isinstance(peers, list) else None,
    )


def _parse_peer(reply: list[bytes]) -> _Peer:
    fields = pairs(reply)
    node = Node(fields["ip"].decode(), int(fields["port"]), sentinel=True)
    return _Peer(node, fields["runid"], b"disconnected" in fields["flags"], _is_down(fields))


def _is_promotable(reply: list[bytes]) -> bool:
    fields = pairs(reply)
    if _is_down(fields):
        return False
    syncing = fields["role-reported"] == b"slave" and fields["master-link-status"] != b"ok"
    # A replica that is out of sync is polled each second, so an older report may be out of date.
    return not syncing or int(fields["info-refresh"]) >= 1500


def _is_down(fields: dict[str, bytes]) -> bool:
    if b"s_down" in fields["flags"]:
        return True
    # A short disconnection does not count, since a promotion closes all of a replica's connections.
    return b"disconnected" in fields["flags"] and int(fields["last-ok-ping-reply"]) > 3000
