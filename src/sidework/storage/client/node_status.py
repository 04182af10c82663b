"""What a primary has said about its replicas and its eviction policy, and how to ask it."""

import re
from time import monotonic
from typing import Any

from .errors import Refused, explain
from .eviction import refused_policy
from .url import Address

Words = tuple[Any, ...]

MEMORY, ROLE, REPLICATION = (b"INFO", b"memory"), (b"ROLE",), (b"INFO", b"replication")
WAIT = (b"WAIT", 0, 1)  # Answers at once.

_FRESH_FOR = 1.0
_REFUSAL_LASTS = 60.0


class NodeStatus:
    """The latest answers of one node. An ACL or a host may withhold any of the commands."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._refused_at: dict[Words, float] = {}
        self.known = False  # Whether it has answered since the last failure.
        self.fresh_until = 0.0
        self.is_primary = True
        self.replicas = 0  # Those that have finished their initial sync.
        self.refused_policy: str | None = None  # Its maxmemory-policy, if that may evict jobs.

    @property
    def can_wait(self) -> bool:
        """Whether it can both count its replicas and wait for them."""
        refused = self._refused_at
        return WAIT not in refused and not (ROLE in refused and REPLICATION in refused)

    @property
    def replica_question(self) -> Words:
        return REPLICATION if ROLE in self._refused_at else ROLE

    def questions(self) -> tuple[Words, ...]:
        """The commands that bring it up to date."""
        if not self.known:
            wanted = (MEMORY, REPLICATION, ROLE, WAIT)
            return wanted[:1] if self._address.waits is False else wanted
        lately = monotonic() - _REFUSAL_LASTS
        wanted_again = [MEMORY] if self._address.waits is False else [MEMORY, self.replica_question]
        refused = self._refused_at.copy()
        due = [words for words, at in refused.items() if at < lately]
        return (*[words for words in wanted_again if words not in refused], *due)

    def learn(self, questions: tuple[Words, ...], answers: list[Any]) -> None:
        """Take in the answers. Raises Unavailable for one that only says the node is unwell."""
        for words, answer in zip(questions, answers, strict=True):
            words = WAIT if words[0] == WAIT[0] else words
            if not isinstance(answer, Exception):
                self._refused_at.pop(words, None)
                self._read(words, answer)
            elif str(answer).startswith("ERR WAIT cannot be used with replica"):
                self._refused_at.pop(words, None)
            elif str(answer).startswith(("NOPERM", "ERR")):
                self._refused_at[words] = monotonic()
                self._read(words, None)
            else:
                raise explain(self._address, Refused(str(answer)))

    def mark_fresh(self) -> None:
        self.known, self.fresh_until = True, monotonic() + _FRESH_FOR

    def mark_unknown(self) -> None:
        self.known, self.fresh_until, self.is_primary = False, 0.0, True

    def _read(self, words: Words, answer: Any) -> None:
        if words == MEMORY:
            self.refused_policy = refused_policy(self._address, answer)
        elif words == ROLE and answer:
            self.is_primary = answer[0] == b"master"
            offset, replicas = answer[1:3] if self.is_primary else (0, [])
            self._count(offset, [int(replica[2]) for replica in replicas])
        elif words == REPLICATION and answer:
            self.is_primary = b"role:slave" not in answer
            own = re.search(rb"master_repl_offset:(\d+)", answer)
            offsets = re.findall(rb"state=online,offset=(\d+)", answer)
            self._count(int(own[1]) if own else 0, list(map(int, offsets)))

    def _count(self, own_offset: int, offsets: list[int]) -> None:
        # A replica is listed as online while it still loads its copy, but with the offset 0.
        self.replicas = sum(offset > 0 or own_offset == 0 for offset in offsets)
