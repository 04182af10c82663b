"""A primary and its replicas, watched by Sentinels. The URL's Sentinels name the others."""

from collections.abc import Iterable
from time import monotonic
from typing import Any, NamedTuple

from ...core.errors import Unavailable
from ..keys import Keys
from ..plans import Command, Plan, pairs
from .errors import Refused, combined, explain
from .topology import Topology
from .url import Address, Node

# After a manual failover the old primary goes on taking writes for some ten seconds, so clients keep asking.
_TRUSTED_FOR = 1.0


class _Peer(NamedTuple):
    """A Sentinel, as another one sees it."""

    node: Node
    id: bytes
    disconnected: bool
    down: bool


class _View(NamedTuple):
    """What one Sentinel knows of the service."""

    id: bytes | Node  # Its address, if an ACL withholds its id.
    primary: Node
    epoch: int  # Each failover raises it.
    settled: bool  # No failover is under way, or it has got as far as promoting that node.
    replicas: int
    promotable: int  # Replicas that are up, and were in sync or a primary when last seen.
    sentinels: int  # With itself, and with those that are down.
    quorum: int
    peers: list[_Peer] | None  # None if an ACL withholds them.


class Sentinel(Topology):
    trusts_primary_without_wait = False

    def __init__(self, address: Address, timeout: float, namespace: str) -> None:
        super().__init__(address, timeout, namespace)
        self._sentinels = list(dict.fromkeys(address.seeds))
        self._primary: Node | None = None
        self._trusted_until = 0.0

    def is_direct(self, command: Command) -> bool:
        return False

    def locate(self, keys: Keys) -> Plan[Node]:
        if self._primary is not None and monotonic() < self._trusted_until:
            return self._primary
        self._trusted_until = monotonic() + _TRUSTED_FOR
        failures = []
        for sentinel in sorted(self._sentinels, key=self.is_avoided):
            try:
                view = yield from self._ask(sentinel)
            except Unavailable as error:
                failures.append(error)
            else:
                self._follow(sentinel, view)
                return view.primary
        if self._primary is None:
            raise combined(failures)
        self._trusted_until = (
            monotonic() + 5 * _TRUSTED_FOR
        )  # With no Sentinel there is no failover either.
        return self._primary

    def mark_failed(self, node: Node, keys: Keys, error: Unavailable) -> None:
        super().mark_failed(node, keys, error)
        if node == self._primary:
            self._trusted_until = 0.0
            self._sentinels = (
                self._sentinels[1:] + self._sentinels[:1]
            )  # The first may be out of date.

    def is_still_primary(self, node: Node, keys: Keys, replicas: int) -> Plan[bool]:
        """Only the Sentinel that leads a manual failover knows of it, so all are asked."""
        views: dict[Node, _View] = {}
        asked: set[Node] = set()
        while unasked := self._unasked(asked, views.values()):
            sentinel, unlikely = min(unasked.items(), key=lambda item: item[1])
            if unlikely and self._confirm(list(views.values()), node, replicas):
                return True
            asked.add(sentinel)
            try:
                views[sentinel] = yield from self._ask(sentinel)
            except Unavailable as error:
                if error.reason == "local_shortage":
                    raise
        if views:
            self._follow(*max(views.items(), key=lambda item: item[1].epoch))
        return self._confirm(list(views.values()), node, replicas)

    def _unasked(self, asked: set[Node], views: Iterable[_View]) -> dict[Node, bool]:
        """The Sentinels that have yet to be asked, each with whether it is unlikely to answer."""
        answered = {view.id for view in views}
        peers = [peer for view in views for peer in view.peers or ()]
        done = asked | {peer.node for peer in peers if peer.id in answered}
        down = {peer.node for peer in peers if peer.down}
        known = [*self._sentinels, *(peer.node for peer in peers)]
        return {each: each in down or self.is_avoided(each) for each in known if each not in done}

    def _confirm(self, views: list[_View], node: Node, replicas: int) -> bool:
        """Whether these answers show that a node with so many connected replicas is the primary."""
        epoch = max((view.epoch for view in views), default=0)
        current = [view for view in views if view.epoch == epoch]
        if not current or any(view.primary != node or not view.settled for view in current):
            return False
        fullest, answered = max(current, key=lambda view: view.sentinels), {v.id for v in views}
        total = max(fullest.sentinels, fullest.quorum)
        silent = total - len(answered)
        if silent <= 0 or not any(view.replicas for view in current):
            return True
        if fullest.peers is not None:
            away = [peer for peer in fullest.peers if peer.down or peer.disconnected]
            down = sum(peer.id not in answered for peer in away)
        else:
            down = silent if len(self.address.seeds) >= total else 0
        if down >= max(total // 2 + 1, fullest.quorum):
            return False  # They may be across a partition, and are enough to elect a leader there.
        # One that is up but out of our reach could have promoted a replica that is missing.
        return down >= silent or max(view.promotable for view in current) <= replicas

    def _follow(self, sentinel: Node, view: _View) -> None:
        """Go by this view, and ask its Sentinel first from now on."""
        self.expected_replicas[view.primary] = view.replicas
        self._primary = view.primary
        named = [*self.address.seeds, *(peer.node for peer in view.peers or ())]
        kept = [each for each in self._sentinels if each in named or not view.peers]
        self._sentinels = list(dict.fromkeys([sentinel, *kept, *named]))

    def _ask(self, sentinel: Node) -> Plan[_View]:
        service, keys = self.address.service, self.known_shards[0]
        words = ("SENTINEL", "GET-MASTER-ADDR-BY-NAME", service)
        lists = [("SENTINEL", topic, service) for topic in ("MASTER", "SENTINELS", "REPLICAS")]
        try:
            named, *answers = yield Command(
                keys, words, node=sentinel, then=(*lists, ("SENTINEL", "MYID"))
            )
        except Unavailable as error:
            if error.is_unreachable:
                self.mark_failed(sentinel, keys, error)
            if error.reason != "misconfigured" or "password" not in str(error):
                raise
            raise Unavailable(
                f"{error} For the Sentinels themselves, that is ?sentinel_password=...",
                reason="misconfigured",
            ) from None
        if named is None:
            raise Unavailable(
                f"The Sentinel at {sentinel} watches no service named {service!r}. "
                "Put the name from its `sentinel monitor` line in the URL.",
                reason="misconfigured",
            )
        if isinstance(answers[0], Exception):
            raise explain(self.address, Refused(str(answers[0])))
        self._avoided.pop(sentinel, None)
        return _view(sentinel, named, *answers)


def _view(
    sentinel: Node, named: list[bytes], about: Any, peers: Any, replicas: Any, id: Any
) -> _View:
    """Reads a Sentinel's replies. The last three are errors where an ACL withholds them."""
    facts = pairs(about)
    promoted, count = named != [facts["ip"], facts["port"]], int(facts["num-slaves"])
    return _View(
        id=id if isinstance(id, bytes) else sentinel,
        primary=Node(named[0].decode(), int(named[1])),
        epoch=int(facts["config-epoch"]),
        settled=promoted or b"failover_in_progress" not in facts["flags"],
        replicas=count,
        promotable=sum(map(_is_promotable, replicas)) if isinstance(replicas, list) else count,
        sentinels=1 + int(facts["num-other-sentinels"]),
        quorum=int(facts["quorum"]),
        peers=list(map(_peer, peers)) if isinstance(peers, list) else None,
    )


def _peer(reply: list[bytes]) -> _Peer:
    facts = pairs(reply)
    node = Node(facts["ip"].decode(), int(facts["port"]), sentinel=True)
    return _Peer(node, facts["runid"], b"disconnected" in facts["flags"], _is_down(facts))


def _is_promotable(reply: list[bytes]) -> bool:
    facts = pairs(reply)
    syncing = facts["role-reported"] == b"slave" and facts["master-link-status"] != b"ok"
    # A replica that is out of sync is polled each second, so an older report may be out of date.
    return not (_is_down(facts) or (syncing and int(facts["info-refresh"]) < 1500))


def _is_down(facts: dict[str, bytes]) -> bool:
    """A short disconnection does not count: a promotion closes all of a replica's connections."""
    silent = b"disconnected" in facts["flags"] and int(facts["last-ok-ping-reply"]) > 3000
    return silent or b"s_down" in facts["flags"]
