"""Batches and chains in memory. The rules are those of the Lua, without its crash recovery."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from ...core.states import GONE
from ...storage.rejections import Rejection
from ..record import Record

_MAX_DEPTH = 100

# The messages are the same as a server's.
_NOT_OPEN = "The batch is not open. Add to it inside its `with` block, or from one of its members."
_CANCELLED = "The batch has been cancelled."
_ABANDONED = (
    "The batch was given up on, as its block failed or its process was silent for an hour. "
    "No callback will run."
)
_TOO_DEEP = (
    f"Batches and chains nest {_MAX_DEPTH} deep at most. "
    "If each starts the next, pass detached=True."
)

_STATE_AFTER_COMMAND = {"close": "running", "abandon": "abandoned", "cancel": "cancelled"}

# Redis hashes, by the kind and the name of their key.
Hashes = defaultdict[tuple[str, str], dict[str, Any]]
# Enqueues a callback or a stage's job, given its route and its payload.
StartJob = Callable[[str, bytes], object]


class FakeBatches:
    """All the batches and chains of a test."""

    def __init__(self, hashes: Hashes, start_job: StartJob, now: Callable[[], float]) -> None:
        self._hashes = hashes
        self._start_job = start_job
        self._now = now
        self._batches: dict[str | None, _FakeBatch] = {}

    def execute(self, command: Mapping[str, Any], raw: bytes) -> Rejection | None:
        """Carry out a batch command. `raw` is the payload that a "keep" command stores."""
        name, id = command["order"], command["id"]
        if name == "open":
            return self._open(command)
        if name == "hold":
            return self.check_open(id) if id in self._batches else None
        batch = self._unfinished(id)
        if batch is None or name in ("release", "renew"):
            return None
        if name == "keep":
            trigger = command.get("stage") or command["callback"]
            batch.deferred[trigger].append((command["route"], raw))
        else:
            batch.close(_STATE_AFTER_COMMAND[name])
        batch.update()
        return None

    def check_open(self, id: str | None) -> Rejection | None:
        """Return why the batch accepts no more members, or None if it does or `id` is None."""
        if id is None or self._unfinished(id):
            return None
        state = self._batches[id].state if id in self._batches else None
        if state == "cancelled":
            return Rejection("batch", _CANCELLED)
        if state == "abandoned":
            return Rejection("batch", _ABANDONED)
        return Rejection("batch", _NOT_OPEN)

    def should_drop(self, record: Record) -> bool:
        """Return whether the job is a member of a cancelled batch."""
        batch = self._batches.get(record.batch)
        return batch is not None and batch.cancelled

    def on_transition(self, record: Record) -> None:
        """Update the job's batch, if it has one, after the job's state has changed."""
        batch = self._unfinished(record.batch)
        if batch is None:
            return
        if record.state in ("dead", "succeeded"):
            batch.count_as(record.id, record.state)
        elif record.state in GONE:
            batch.count_as(record.id, "dropped")
        else:
            batch.count_as(record.id, "pending")
        if record.state in ("dead", "discarded"):
            batch.on_member_dead()
        batch.update()

    def _open(self, command: Mapping[str, Any]) -> Rejection | None:
        id = command["id"]
        parent = self._unfinished(command.get("parent"))
        if parent is None and command.get("member"):
            return self.check_open(command["parent"])
        if parent is not None and parent.depth >= _MAX_DEPTH:
            return Rejection("batch", _TOO_DEEP)
        fields = self._hashes["batch", id]
        fields.update(
            created=self._now(),
            description=command["description"],
            parent=None if parent is None else parent.id,
        )
        batch = _FakeBatch(id, parent, command.get("stages", 0), fields, self._start_job)
        self._batches[id] = batch
        batch.update()
        return None

    def _unfinished(self, id: str | None) -> "_FakeBatch | None":
        batch = self._batches.get(id)
        return None if batch is None or batch.ended else batch


class _FakeBatch:
    """One batch or chain. It keeps `fields`, the hash that its status is read from, up to date."""

    def __init__(
        self,
        id: str,
        parent: "_FakeBatch | None",
        stages: int,
        fields: dict[str, Any],
        start_job: StartJob,
    ) -> None:
        self.id = id
        self.parent = parent
        self.depth: int = 1 if parent is None else parent.depth + 1
        self.state = "running"
        self.ended = False
        # The routes and payloads of jobs that start later, by callback name or stage number.
        self.deferred: defaultdict[str | int, list[tuple[str, bytes]]] = defaultdict(list)
        self._fields = fields
        self._start_job = start_job
        self._is_open = True
        self._member_died = False
        self._stage = 0
        self._stages = stages
        self._members: dict[str, str] = {}  # What each member counts as, such as "pending".
        self._counts = Counter[str]()

    @property
    def cancelled(self) -> bool:
        """Whether this batch, or one that contains it, has been cancelled."""
        return self.state == "cancelled" or (self.parent is not None and self.parent.cancelled)

    def count_as(self, member: str, outcome: str) -> None:
        """Count a job or a nested batch under `outcome`, in place of its previous one."""
        if member in self._members:
            self._counts[self._members[member]] -= 1
        self._counts[outcome] += 1
        self._members[member] = outcome

    def close(self, state: str) -> None:
        """Record that the producer has stopped adding members. A running batch takes `state`."""
        if self.state == "running":
            self.state = state
        self._is_open = False
        if self._member_died:
            self.on_member_dead()

    def on_member_dead(self) -> None:
        """Start the `on_dead` callbacks of this batch and of those that contain it.

        While the batch is open this is postponed, because its producer may still fail.
        """
        self._member_died = True
        if self.state == "running" and not self._is_open:
            self._start("on_dead")
            if self.parent is not None:
                self.parent.on_member_dead()

    def update(self) -> None:
        """Start whatever is due, then update the batch's hash and its parent."""
        outcome = self._advance()
        self._fields.update(
            pending=self._counts["pending"],
            dead=self._counts["dead"],
            dropped=self._counts["dropped"],
            total=len(self._members) - self._counts["abandoned"],
            state=self.state,
            open=int(self._is_open),
            stage=self._stage,
            stages=self._stages,
        )
        parent = self.parent
        if parent is not None and not parent.ended and parent._members.get(self.id) != outcome:
            parent.count_as(self.id, outcome)
            parent.update()

    def _advance(self) -> str:
        """Start the stages and callbacks that are due. Returns what the parent counts this as."""
        counts = self._counts
        while not self._is_open and not counts["pending"]:
            all_succeeded = not counts["dead"] and not counts["dropped"]
            if self.cancelled:
                self.state = "cancelled"
            if self.state == "running" and all_succeeded and self._stage < self._stages:
                self._stage += 1
                self._start(self._stage)
                continue
            self._start("on_complete")
            if all_succeeded:
                self._start("on_success")
            if self.state == "running":
                if counts["dead"]:
                    return "dead"
                self.state = "succeeded" if all_succeeded else "failed"
            self.ended = True
            return "dropped" if self.state in ("failed", "cancelled") else self.state
        return "pending"

    def _start(self, trigger: str | int) -> None:
        if self.state == "running" and not self.cancelled:
            for route, raw in self.deferred.pop(trigger, ()):
                self._start_job(route, raw)
