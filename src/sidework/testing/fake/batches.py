"""Batches and chains while a test has no Redis. It follows the Lua, less what only a crash needs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from ...core.states import GONE
from ..record import Record

_NOT_OPEN = "The batch is not open. Add to it inside its `with` block, or from one of its members."
_CLOSED = {
    "cancelled": "The batch has been cancelled.",
    "abandoned": "The batch was given up on, as its block failed or its process was silent for an hour. "
    "No callback will run.",
}
_DEEPEST = 100
_TOO_DEEP = (
    f"Batches and chains nest {_DEEPEST} deep at most. If each starts the next, pass detached=True."
)

Hashes = defaultdict[tuple[str, str], dict[str, Any]]
Enter = Callable[[str, bytes, bool], object]


class Batches:
    """`enter` starts a job that a batch has kept."""

    def __init__(self, hashes: Hashes, enter: Enter, now: Callable[[], float]) -> None:
        self._hashes, self._enter, self._now = hashes, enter, now
        self._batches: dict[str | None, _Batch] = {}

    def obey(self, order: Mapping[str, Any], raw: bytes) -> str | None:
        word, id = order["order"], order["id"]
        if word in ("hold", "release", "renew"):
            return self.why_closed(id) if word == "hold" and id in self._batches else None
        if word == "open":
            parent, shown = self._unfinished(order.get("parent")), self._hashes["batch", id]
            if order.get("member") and parent is None:
                return self.why_closed(order["parent"])
            if parent is not None and parent.depth >= _DEEPEST:
                return _TOO_DEEP
            shown.update(
                created=self._now(), description=order["description"], parent=parent and parent.id
            )
            self._batches[id] = _Batch(id, parent, order.get("stages", 0), shown, self._enter)
        if (batch := self._unfinished(id)) is None:
            return None
        if word == "keep":
            batch.kept[order.get("stage") or order["callback"]].append((order["route"], raw))
        elif word != "open":
            if batch.state == "running":
                batch.state = {"close": "running", "abandon": "abandoned", "cancel": "cancelled"}[
                    word
                ]
            batch.open = False
            if batch.died:
                batch.mourn()
        batch.review()
        return None

    def why_closed(self, id: str | None) -> str | None:
        if id is None or self._unfinished(id):
            return None
        return _CLOSED.get(self._batches[id].state, _NOT_OPEN) if id in self._batches else _NOT_OPEN

    def drops(self, record: Record) -> bool:
        return record.batch in self._batches and self._batches[record.batch].cancelled

    def moved(self, record: Record) -> None:
        if (batch := self._unfinished(record.batch)) is None:
            return
        state = record.state
        batch.count(
            record.id,
            state if state in ("dead", "succeeded") else "dropped" if state in GONE else "pending",
        )
        if state in ("dead", "discarded"):
            batch.mourn()
        batch.review()

    def _unfinished(self, id: str | None) -> "_Batch | None":
        return batch if (batch := self._batches.get(id)) and not batch.ended else None


class _Batch:
    def __init__(
        self, id: str, parent: "_Batch | None", stages: int, shown: dict[str, Any], enter: Enter
    ) -> None:
        self.id, self.parent, self._shown, self._enter = id, parent, shown, enter
        self.state, self.open, self.ended, self.died = "running", True, False, False
        self.depth: int = parent.depth + 1 if parent else 1
        self.kept: defaultdict[str | int, list[tuple[str, bytes]]] = defaultdict(
            list
        )  # By callback or stage.
        self._stage, self._stages = 0, stages
        self._members: dict[str, str] = {}
        self._counts = Counter[str]()

    @property
    def cancelled(self) -> bool:
        return self.state == "cancelled" or (self.parent is not None and self.parent.cancelled)

    def count(self, member: str, kind: str) -> None:
        self._counts[self._members.get(member, "")] -= 1
        self._counts[kind] += 1
        self._members[member] = kind

    def start(self, what: str | int) -> None:
        if self.state == "running" and not self.cancelled:
            for route, raw in self.kept.pop(what, ()):
                self._enter(route, raw, True)

    def mourn(self) -> None:
        """A member has died, here or in a batch within. The news waits for the producer, which may yet fail."""
        self.died = True
        if self.state == "running" and not self.open:
            self.start("on_dead")
            if self.parent is not None:
                self.parent.mourn()

    def review(self) -> None:
        counted = self._advance()
        self._shown.update(
            {name: self._counts[name] for name in ("pending", "dead", "dropped")},
            total=len(self._members) - self._counts["abandoned"],
            state=self.state,
            open=int(self.open),
            stage=self._stage,
            stages=self._stages,
        )
        if self.parent and not self.parent.ended and self.parent._members.get(self.id) != counted:
            self.parent.count(self.id, counted)
            self.parent.review()

    def _advance(self) -> str:
        """Start what is owed. Gives what this batch counts as in its parent."""
        counts = self._counts
        while not (self.open or counts["pending"]):
            whole = not (counts["dead"] or counts["dropped"])
            if self.cancelled:
                self.state = "cancelled"
            if self.state == "running" and whole and self._stage < self._stages:
                self._stage += 1
                self.start(self._stage)
                continue
            self.start("on_complete")
            if whole:
                self.start("on_success")
            if self.state == "running":
                if counts["dead"]:
                    return "dead"
                self.state = "succeeded" if whole else "failed"
            self.ended = True
            return "dropped" if self.state in ("failed", "cancelled") else self.state
        return "pending"
