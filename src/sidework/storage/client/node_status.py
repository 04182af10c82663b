"""What a primary has reported about its replicas and eviction policy, and how to query it."""

import re
from time import monotonic
from typing import Any

from .errors import Refused, explain
from .eviction import unsafe_policy
from .url import Address

Words = tuple[Any, ...]

_MEMORY = (b"INFO", b"memory")
_REPLICATION = (b"INFO", b"replication")
_ROLE = (b"ROLE",)
_WAIT = (b"WAIT", 0, 1)  # This returns at once, and shows whether WAIT is allowed.

_FRESH_FOR = 1.0
_RETRY_REFUSED_AFTER = 60.0


class NodeStatus:
    """One node's latest answers. An ACL or a hosting provider may forbid any of the queries."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._refused_at: dict[Words, float] = {}
        self.known = False  # Whether it has answered since the last failure.
        self.fresh_until = 0.0
        self.is_primary = True
        self.replicas = 0  # Only those that have finished their initial sync.
        self.unsafe_policy: str | None = None  # Its maxmemory-policy, if that may evict jobs.

    @property
    def can_wait(self) -> bool:
        """Whether the node can both count its replicas and wait for them."""
        refused = self._refused_at
        return _WAIT not in refused and not (_ROLE in refused and _REPLICATION in refused)

    @property
    def replica_query(self) -> Words:
        """The command with which to count the replicas."""
        return _REPLICATION if _ROLE in self._refused_at else _ROLE

    def queries(self) -> tuple[Words, ...]:
        """Return the commands that bring this status up to date."""
        uses_replicas = self._address.wait_for_replicas is not False
        if not self.known:
            return (_MEMORY, _REPLICATION, _ROLE, _WAIT) if uses_replicas else (_MEMORY,)
        regular = [_MEMORY, self.replica_query] if uses_replicas else [_MEMORY]
        refused = self._refused_at.copy()  # Another thread may change it.
        allowed = [words for words in regular if words not in refused]
        cutoff = monotonic() - _RETRY_REFUSED_AFTER
        to_retry = [words for words, at in refused.items() if at < cutoff]
        return (*allowed, *to_retry)

    def update(self, queries: tuple[Words, ...], answers: list[Any]) -> None:
        """Record the answers. Raises `Unavailable` if one is an error other than a refusal."""
        for words, answer in zip(queries, answers, strict=True):
            query = _WAIT if words[0] == b"WAIT" else words
            if not isinstance(answer, Exception):
                self._refused_at.pop(query, None)
                self._parse(query, answer)
            elif str(answer).startswith("ERR WAIT cannot be used with replica"):
                self._refused_at.pop(query, None)
            elif str(answer).startswith(("NOPERM", "ERR")):
                self._refused_at[query] = monotonic()
                self._parse(query, None)
            else:
                raise explain(self._address, Refused(str(answer)))

    def mark_fresh(self) -> None:
        """Trust the answers for the next second."""
        self.known, self.fresh_until = True, monotonic() + _FRESH_FOR

    def mark_unknown(self) -> None:
        """Make the next durable write query the node first."""
        self.known, self.fresh_until, self.is_primary = False, 0.0, True

    def _parse(self, query: Words, answer: Any) -> None:
        if query == _MEMORY:
            self.unsafe_policy = unsafe_policy(self._address, answer)
        elif query == _ROLE and answer:
            self.is_primary = answer[0] == b"master"
            offset, replicas = answer[1:3] if self.is_primary else (0, [])
            self._count_replicas(offset, [int(replica[2]) for replica in replicas])
        elif query == _REPLICATION and answer:
            self.is_primary = b"role:slave" not in answer
            own = re.search(rb"master_repl_offset:(\d+)", answer)
            offsets = re.findall(rb"state=online,offset=(\d+)", answer)
            self._count_replicas(int(own[1]) if own else 0, list(map(int, offsets)))

    def _count_replicas(self, own_offset: int, offsets: list[int]) -> None:
        # A replica is listed as online while it still loads its copy, but with the offset 0.
        self.replicas = sum(offset > 0 or own_offset == 0 for offset in offsets)
