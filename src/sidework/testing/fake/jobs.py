"""Where jobs are while a test has no Redis, and what follows from each of their moves.

A server does this in Lua. The same scenarios are run against both, to hold them to the same rules.
"""

import math
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import msgspec

from ...core.definition import Definition
from ...core.payload import Route
from ...core.run import Run
from ...core.states import GONE, State
from ...storage.rejections import DUPLICATE_TEXT
from ..record import Record
from .batches import Batches

Hash = dict[str, Any]


class Memory:
    """`hashes` has what handles and running jobs can read, by the kind and the name of its key."""

    def __init__(self, definitions: Mapping[str, Definition]) -> None:
        self._definitions = definitions
        self.records: dict[str, Record] = {}
        self.waiting: dict[str, Record] = {}  # In the order in which they came to wait.
        self.running: dict[str, Run] = {}
        self.hashes: defaultdict[tuple[str, str], Hash] = defaultdict(dict)
        self.skew = 0.0
        self._locks: dict[str, Record] = {}
        self._batches = Batches(self.hashes, self.enter, self.now)

    def now(self) -> float:
        return time.time() + self.skew

    def enter(self, route_json: bytes | str, raw: bytes, kept: bool = False) -> str | None:
        """Take a new job, one that a batch has `kept`, or an order to a batch. Gives why it is refused, if it is."""
        if "feature" in (order := msgspec.json.decode(route_json)):
            return self._batches.obey(order, raw)
        route, record = msgspec.convert(order, Route), Record(raw, self._definitions)
        if route.expires_in is not None:
            record.rewrite(expires_at=self.now() + route.expires_in)
        if not kept and (refusal := self._batches.why_closed(record.batch) or self._lock(record)):
            return refusal
        self.records[record.id] = record
        delay = route.delay or (route.at or 0) - self.now()
        self.move(record, "scheduled" if delay > 0 else "queued", max(delay, 0))
        return None

    def tick(self, route_json: bytes | str, raw: bytes) -> None:
        """Take a periodic call's job. If its unique key's holder waits for a retry, queue that."""
        refusal = self.enter(route_json, raw) or ""
        holder = self.waiting.get(refusal.removeprefix(DUPLICATE_TEXT))
        if holder is not None and holder.state == "retrying":
            self.move(holder, "queued")

    def promote(self) -> None:
        """Queue the jobs that are due."""
        due = [
            each
            for each in self.waiting.values()
            if each.state != "queued" and each.due <= self.now()
        ]
        for record in sorted(due, key=lambda each: each.due):
            self.move(record, "queued")

    def claim(self, record: Record) -> bool:
        """Whether the job is to run."""
        self.move(record, "cancelled" if self._batches.drops(record) else "running")
        return record.state == "running"

    def settle(self, run: Run) -> None:
        """Make the move that the executor has decided on."""
        record = self.records[self.running.pop(run.payload.jid).payload.jid]
        if (move := run.move) is None:
            return self.move(record, "succeeded")
        record.raw = move.raw or record.raw
        self.note(record, move.updates or {})
        timed = move.state in ("scheduled", "retrying")
        self.move(
            record,
            "queued" if move.state == "waiting" else move.state,
            move.delay if timed else None,
        )
        if record.state == "queued":
            self.waiting = {record.id: record, **self.waiting}

    def cancel(self, id: str) -> str | None:
        if id in self.running:
            self.running[id].stop_reason = self.running[id].stop_reason or "cancelled"
            return "stopping"
        if id in self.waiting:
            self.move(self.waiting[id], "cancelled")
            return "cancelled"
        return None

    def dismiss(self) -> None:
        """Cancel the members of cancelled batches. As on a server, those in a queue go when they are claimed."""
        for id in [*self.waiting, *self.running]:
            if self.records[id].state != "queued" and self._batches.drops(self.records[id]):
                self.cancel(id)

    def note(self, record: Record, notes: Mapping[str, Any]) -> None:
        """Keep what a run has to tell."""
        ties = record.ties
        if note := notes.get("state"):
            ties["state"] = True
            fields = [*note["steps"], *note["cursors"], "version", note["version"]]
            self.hashes["state", record.id].update(zip(fields[::2], fields[1::2], strict=True))
        if note := notes.get("result"):
            ties.setdefault("result", note["keep"])
            fields = note["fields"] or []
            self.hashes["result", record.id].update(zip(fields[::2], fields[1::2], strict=True))
        if "chain" in notes:
            link = ties["chain"]
            self.hashes["batch", f"{link['batch']}:results:{link['stage']}"].update(notes["chain"])
        if "limit" in notes:
            ties["limit"] = notes["limit"]
        record.rewrite(ties=ties or None)

    def move(self, record: Record, state: State, delay: float | None = None) -> None:
        record.state, ties = state, record.ties
        if delay is not None:
            record.delay, record.due = delay, self.now() + delay
        self.waiting.pop(record.id, None)
        if state in ("queued", "scheduled", "retrying"):
            self.waiting[record.id] = record
        if state in GONE:
            self.hashes.pop(("state", record.id), None)
        if "result" in ties:
            cause = {
                name: value for name, value in record.payload.items() if name.startswith("error_")
            }
            self.hashes["result", record.id].update(cause, state=state, name=record.name)
            if "described" in ties:
                self.hashes["result", record.id].setdefault("payload", record.raw.decode())
        if "unique" in ties:
            self._unlock(record, ties["unique"])
        self._batches.moved(record)

    def _lock(self, record: Record) -> str | None:
        if (tie := record.ties.get("unique")) is None:
            return None
        if "debounce" in tie:
            self.promote()
        if (holder := self._locks.get(tie["key"])) and self._has_expired(holder):
            self.move(holder, "expired")
        holder = self._locks.setdefault(tie["key"], record)
        if holder is record:
            return None
        if "debounce" in tie and holder.state == "scheduled" and not holder.runs:
            due_by = holder.payload.get("due_by", holder.due - tie["debounce"] + tie["max_wait"])
            record.rewrite(jid=holder.id, ties=holder.ties, due_by=due_by)
            holder.raw = record.raw
            self.move(holder, "scheduled", min(tie["debounce"], due_by - self.now()))
        holder.duplicates += 1
        return DUPLICATE_TEXT + holder.id

    def _has_expired(self, record: Record) -> bool:
        waits = record.id in self.waiting and "state" not in record.ties
        return waits and record.payload.get("expires_at", math.inf) < self.now()

    def _unlock(self, record: Record, tie: Mapping[str, Any]) -> None:
        early = {"finished": (), "started": ("running",), "due": ("queued", "running")}[tie["ends"]]
        if record.state in (*GONE, "dead", *early):
            if self._locks.get(tie["key"]) is record:
                del self._locks[tie["key"]]
        elif record.state == "queued" and tie["ends"] == "started" and "state" not in record.ties:
            self._locks.setdefault(tie["key"], record)
