"""The states of jobs in memory, and the moves between them.

A server does this in Lua. tests/testing/test_same_as_redis.py runs the same scenarios against both.
"""

import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from ...core.definition import Definition
from ...core.payload import Route
from ...core.run import Run
from ...core.states import ENDED, GONE, State
from ...storage.rejections import Rejection
from ..record import Record
from .batches import FakeBatches, Hashes

# The states that release a unique lock before its job has ended, by the tie's "ends" field.
_EARLY_UNLOCK_STATES = {"finished": (), "started": ("running",), "due": ("queued", "running")}


class FakeJobs:
    """The jobs of a test, with their unique locks, batches, results and saved progress."""

    def __init__(self, definitions: Mapping[str, Definition]) -> None:
        self.records: dict[str, Record] = {}  # Every job, by id.
        # The queued, scheduled and retrying jobs, in the order in which they entered that state.
        self.pending: dict[str, Record] = {}
        self.running: dict[str, Run] = {}
        self.hashes: Hashes = defaultdict(dict)  # What handles and running jobs can read.
        self.clock_offset = 0.0
        self._definitions = definitions
        self._locks: dict[str, Record] = {}  # The holder of each unique key.
        self._batches = FakeBatches(self.hashes, self._start_deferred, self.now)

    def now(self) -> float:
        """Return the test's time, which `Jobs.advance` moves forward."""
        return time.time() + self.clock_offset

    def enqueue(self, route_json: bytes, raw: bytes) -> Rejection | None:
        """Store a new job, or carry out a batch command. Returns the rejection, if there is one."""
        fields = msgspec.json.decode(route_json)
        if "feature" in fields:
            return self._batches.execute(fields, raw)
        route = msgspec.convert(fields, Route)
        record = self._new_record(route, raw)
        if rejection := self._batches.check_open(record.batch):
            return rejection
        if rejection := self._lock(record):
            return rejection
        self._store(route, record)
        return None

    def enqueue_periodic(self, route_json: bytes, raw: bytes) -> None:
        """Store a periodic call's job. If it duplicates a job that awaits a retry, queue that."""
        rejection = self.enqueue(route_json, raw)
        if rejection is not None and rejection.code == "duplicate":
            holder = self.pending.get(rejection.detail)
            if holder is not None and holder.state == "retrying":
                self._move(holder, "queued")

    def promote(self) -> None:
        """Queue the scheduled and retrying jobs that are due."""
        now = self.now()
        due = [each for each in self.pending.values() if each.state != "queued" and each.due <= now]
        for record in sorted(due, key=lambda each: each.due):
            self._move(record, "queued")

    def claim(self, record: Record) -> bool:
        """Mark a job as running. If its batch is cancelled, cancel the job and return False."""
        self._move(record, "cancelled" if self._batches.should_drop(record) else "running")
        return record.state == "running"

    def finish(self, run: Run) -> None:
        """Make the move that the executor chose for a run."""
        del self.running[run.payload.jid]
        record = self.records[run.payload.jid]
        move = run.move
        if move is None:
            self._move(record, "succeeded")
            return
        record.raw = move.raw or record.raw
        self.apply_updates(record, move.updates or {})
        if move.state in ("scheduled", "retrying"):
            self._move(record, move.state, move.delay)
        elif move.state in ("queued", "waiting"):
            self._move(record, "queued")
            self.pending = {record.id: record, **self.pending}  # It goes to the front.
        else:
            self._move(record, move.state)

    def cancel(self, id: str) -> str | None:
        """Cancel a job. Returns "stopping", "cancelled", or None if there is no such live job."""
        if run := self.running.get(id):
            if run.stop_reason is None:
                run.stop_reason = "cancelled"
            return "stopping"
        if record := self.pending.get(id):
            self._move(record, "cancelled")
            return "cancelled"
        return None

    def cancel_members(self) -> None:
        """Cancel the members of cancelled batches. As on a server, queued ones wait for a claim."""
        for id in [*self.pending, *self.running]:
            record = self.records[id]
            if record.state != "queued" and self._batches.should_drop(record):
                self.cancel(id)

    def apply_updates(self, record: Record, updates: Mapping[str, Any]) -> None:
        """Store the updates that a run's features have reported, given by kind of tie."""
        ties = record.ties
        if progress := updates.get("state"):
            ties["state"] = True
            fields = [*progress["steps"], *progress["cursors"], "version", progress["version"]]
            self.hashes["state", record.id].update(_as_dict(fields))
        if result := updates.get("result"):
            ties.setdefault("result", result["keep"])
            self.hashes["result", record.id].update(_as_dict(result["fields"] or []))
        if "chain" in updates:
            tie = ties["chain"]
            self.hashes["batch", f"{tie['batch']}:results:{tie['stage']}"].update(updates["chain"])
        if "limit" in updates:
            ties["limit"] = updates["limit"]
        record.rewrite(ties=ties or None)

    def _start_deferred(self, route_json: str, raw: bytes) -> None:
        """Store a batch's callback or a stage's job, which cannot be rejected."""
        fields = msgspec.json.decode(route_json)
        if "feature" in fields:
            self._batches.execute(fields, raw)
        else:
            route = msgspec.convert(fields, Route)
            self._store(route, self._new_record(route, raw))

    def _new_record(self, route: Route, raw: bytes) -> Record:
        record = Record(raw, self._definitions)
        if route.expires_in is not None:
            record.rewrite(expires_at=self.now() + route.expires_in)
        return record

    def _store(self, route: Route, record: Record) -> None:
        self.records[record.id] = record
        delay = route.delay
        if not delay:
            delay = 0 if route.at is None else route.at - self.now()
        self._move(record, "scheduled" if delay > 0 else "queued", max(delay, 0))

    def _move(self, record: Record, state: State, delay: float | None = None) -> None:
        """Change a job's state, and update each feature that it uses."""
        record.state = state
        if delay is not None:
            record.delay = delay
            record.due = self.now() + delay
        self.pending.pop(record.id, None)
        if state in ("queued", "scheduled", "retrying"):
            self.pending[record.id] = record

        ties = record.ties
        if state in GONE:
            self.hashes.pop(("state", record.id), None)
        if "result" in ties:
            self._update_result(record)
        if "unique" in ties:
            self._update_lock(record, ties["unique"])
        self._batches.on_transition(record)

    def _update_result(self, record: Record) -> None:
        result = self.hashes["result", record.id]
        error = {name: value for name, value in record.payload.items() if name.startswith("error_")}
        result.update(error, state=record.state, name=record.name)
        if "described" in record.ties:
            result.setdefault("payload", record.raw.decode())

    def _lock(self, record: Record) -> Rejection | None:
        """Take a new job's unique key, if it has one. Returns a rejection if the key is held."""
        tie = record.ties.get("unique")
        if tie is None:
            return None
        if "debounce" in tie:
            self.promote()
        holder = self._locks.get(tie["key"])
        if holder is not None and self._has_expired(holder):
            self._move(holder, "expired")  # This releases the key.
        holder = self._locks.setdefault(tie["key"], record)
        if holder is record:
            return None
        if "debounce" in tie and holder.state == "scheduled" and not holder.runs:
            self._debounce(holder, record, tie)
        holder.duplicates += 1
        return Rejection("duplicate", holder.id)

    def _debounce(self, holder: Record, duplicate: Record, tie: Mapping[str, Any]) -> None:
        """Give the holder the duplicate's payload, and postpone it within its `max_wait`."""
        due_by = holder.payload.get("due_by", holder.due - tie["debounce"] + tie["max_wait"])
        duplicate.rewrite(jid=holder.id, ties=holder.ties, due_by=due_by)
        holder.raw = duplicate.raw
        self._move(holder, "scheduled", min(tie["debounce"], due_by - self.now()))

    def _has_expired(self, record: Record) -> bool:
        if record.id not in self.pending or "state" in record.ties:
            return False  # A job that is running, or has saved progress, does not expire.
        return bool(record.payload.get("expires_at", math.inf) < self.now())

    def _update_lock(self, record: Record, tie: Mapping[str, Any]) -> None:
        key = tie["key"]
        if record.state in ENDED or record.state in _EARLY_UNLOCK_STATES[tie["ends"]]:
            if self._locks.get(key) is record:
                del self._locks[key]
        elif record.state == "queued" and tie["ends"] == "started" and "state" not in record.ties:
            self._locks.setdefault(key, record)  # It starts afresh, so it takes a free key again.


def _as_dict(fields: Sequence[Any]) -> dict[str, Any]:
    """Convert a list of alternating names and values to a dict."""
    return dict(zip(fields[::2], fields[1::2], strict=True))
