"""The cursors and step results of one run: loading them, changing them and saving them.

The job changes them in memory, and the worker saves them a few times a second.
"""

import inspect
from collections import deque
from contextlib import suppress
from threading import RLock
from time import monotonic
from typing import Any

import msgspec

from ...core import transactions
from ...core.errors import Unavailable
from ...core.run import Run
from ...core.states import GONE
from ...core.transactions import Outcome, Transaction
from ...storage.features import resumable
from ...storage.plans import Plan
from .call_sites import is_same_loop
from .cursors import LoopPosition, StoredPosition, freeze, unfreeze
from .foreign_cursors import FIRST_LOOP, is_numbered
from .scopes import Scope, current_scope, split_loop_path

TIE_KIND = "state"

# The path of the cursor that `checkpoint` sets. Every other path belongs to a loop.
_CHECKPOINT_PATH = ""
# The scope of the loops that follow a use of that cursor. The next checkpoint drops them.
_AFTER_CHECKPOINT = "@"
_STEP_PREFIX = "step:"
# The limits of one update, unless a single step is larger.
_MAX_STEPS = 2000
_MAX_STEP_BYTES = 1_000_000

# Sidekiq's fields in the same hash.
_SIDEKIQ_CURSOR = "c"
_SIDEKIQ_RUNS = "ex"
_SIDEKIQ_RUN_TIME = "rt"

Steps = dict[str, dict[str, bytes]]  # By a step's name, the fields that hold its result.


class _Uncommitted(msgspec.Struct):
    """The progress made within some transactions. It counts once they have all committed."""

    transactions: list[Transaction]
    positions: dict[str, LoopPosition] = {}
    steps: Steps = {}

    def outcome(self) -> Outcome:
        outcomes = {transaction.outcome() for transaction in self.transactions}
        if "rolled back" in outcomes:
            return "rolled back"
        return "open" if "open" in outcomes else "committed"


class SavedProgress:
    """The cursors and step results of one run.

    The job's thread changes them. The fetcher's thread may call `update` at any moment.
    """

    def __init__(self, run: Run) -> None:
        self.run = run
        self.job_code = getattr(inspect.unwrap(run.job.fn), "__code__", None)
        self.root = Scope("")
        self._lock = RLock()

        # What the job sees, whether it is committed or not.
        self.positions: dict[str, LoopPosition] = {}
        self.step_fields: dict[str, bytes] = {}
        self.begun_steps: set[str] = set()
        self._latest_path = _CHECKPOINT_PATH  # The path that advanced last.
        self._has_checkpointed = False

        # What earlier attempts have left.
        self._is_loaded = False
        self._is_from_sidekiq = False
        self.sidekiq_cursor = b""
        self.has_numbered_paths = False  # Whether release 0.1.0 stored some of the positions.
        self._paths_by_name: dict[str, list[str]] = {}  # The loaded paths, in every version.
        self._earlier_runs = 0
        self._earlier_run_time = 0.0

        # What is waiting for a database transaction.
        self._transaction_finders = transactions.finders()
        self._uncommitted: deque[_Uncommitted] = deque()
        self._committed_positions: dict[str, LoopPosition] = {}  # Used while any is uncommitted.

        # What is waiting to be saved.
        self._version = 0  # It increases with every change that may be saved.
        self._loaded_version = 0
        self._sent_version = 0
        self._unsaved_steps: Steps = {}
        self._steps_being_saved: Steps = {}

    @classmethod
    def of(cls, run: Run) -> "SavedProgress":
        """Return the run's progress, which is created on first use."""
        progress = run.feature_states.get(TIE_KIND) if run.feature_states else None
        if progress is None:
            progress = cls(run)
            run.attach(TIE_KIND, progress)
        return progress

    # Loading.

    def load(self) -> Plan[None]:
        """Read what earlier attempts have saved. Raises Interrupted after Sidekiq's `cancel!`."""
        if self._is_in_use():
            return
        stored = yield from resumable.load(self.run.shard, str(self.run.payload.jid))
        if self._is_in_use():  # Another task was quicker.
            return
        self._is_loaded = True
        self.step_fields = {
            name.removeprefix(_STEP_PREFIX): raw
            for name, raw in stored.items()
            if name.startswith(_STEP_PREFIX)
        }
        self._version = self._loaded_version = self._sent_version = int(stored.get("version", 0))
        with suppress(ValueError):
            runs = int(stored.get(_SIDEKIQ_RUNS, 0))
            self._earlier_run_time = float(stored.get(_SIDEKIQ_RUN_TIME, 0))
            self._earlier_runs = runs
        if "positions" in stored:
            self._load_positions(stored["positions"])
            self._latest_path = stored["latest"].decode()
        elif stored:
            self._is_from_sidekiq = True
            self.sidekiq_cursor = stored.get(_SIDEKIQ_CURSOR, b"")
            self._version = 1  # This causes an update, which ties the hash to the job.
        if "cancelled" in stored:
            if self.run.stop_reason is None:
                self.run.stop_reason = "cancelled"
            self.run.stop_if_asked(at_checkpoint=False)

    def load_sidekiq_state(self) -> None:
        """Load what Sidekiq may have saved, unless that would block an event loop.

        What sidework has saved is tied to the job, and so is loaded before the job starts.
        """
        if not self._is_loaded and not self.run.job.is_async:
            self.run.worker.store.run(self.load())

    def _is_in_use(self) -> bool:
        return bool(self._is_loaded or self._version or self._uncommitted)

    def _load_positions(self, raw: bytes) -> None:
        stored = msgspec.json.decode(raw, type=dict[str, StoredPosition])
        self.positions = {path: each.position() for path, each in stored.items()}
        # Release 0.1.0 copied Sidekiq's cursor to both of these.
        if self.positions.get(FIRST_LOOP) == self.positions.get(_CHECKPOINT_PATH):
            self.positions.pop(_CHECKPOINT_PATH, None)
        for path, position in self.positions.items():
            if is_numbered(position):
                self.has_numbered_paths = True
            elif position.site:
                self._index_path(path)

    def _index_path(self, path: str) -> None:
        name, _, _ = split_loop_path(path)
        self._paths_by_name.setdefault(name, []).append(path)

    # Cursors.

    def cursor(self) -> Any:
        """Return the cursor of the last checkpoint, or None."""
        self.load_sidekiq_state()
        if not self.root.path and current_scope() is None:
            self.root = Scope(_AFTER_CHECKPOINT)
        position = self.position(_CHECKPOINT_PATH)
        return unfreeze(position.cursor) if position else None

    def checkpoint(self, cursor: Any) -> None:
        """Record the job's own cursor, and raise Interrupted if the job is to stop."""
        position = LoopPosition(freeze(cursor))
        # Within a loop or a step the paths are left alone, as a later attempt may skip that code.
        if (self.root.loop_count or not self._has_checkpointed) and current_scope() is None:
            self.forget(_AFTER_CHECKPOINT)
            self.root = Scope(_AFTER_CHECKPOINT)
            self._has_checkpointed = True
        self.advance(_CHECKPOINT_PATH, position)
        if self.run.stop_reason is not None or self.run.worker.stopping:
            self.run.stop_if_asked(at_checkpoint=True)

    def position(self, path: str) -> LoopPosition | None:
        """Return the position at a path, or None."""
        self.apply_transaction_outcomes()
        return self.positions.get(path)

    def advance(self, path: str, position: LoopPosition) -> None:
        """Record a new position. Within a transaction, it is saved only after the commit."""
        if self._transaction_finders:
            open_transactions = self._open_transactions()
            if open_transactions or self._uncommitted:
                with self._lock:
                    uncommitted = self._uncommitted_in(open_transactions)
                    self.positions[path] = position
                    self._latest_path = path
                    uncommitted.positions = self.positions.copy()
                return
        self.positions[path] = position
        self._latest_path = path
        self._version += 1

    def forget(self, path: str) -> None:
        """Drop the positions of the loops within the scope at this path."""
        self.apply_transaction_outcomes()  # A rollback that was noticed later would restore them.
        for inner_path in self._paths_within(path):
            self.positions.pop(inner_path, None)

    def take_from_other_version(self, path: str, site_details: str) -> LoopPosition | None:
        """Remove and return the position that this loop had in another version of the code.

        The positions of the loops within it move to the new path. Returns None unless exactly
        one stored loop can be this one.
        """
        if not self._paths_by_name:
            return None
        name, version, occurrence = split_loop_path(path)
        candidates = [
            old_path
            for old_path in self._paths_by_name.get(name, ())
            if old_path in self.positions
            and is_same_loop(self.positions[old_path].site, site_details)
        ]
        if len(candidates) != 1:
            return None
        old_path = candidates[0]
        _, old_version, old_occurrence = split_loop_path(old_path)
        is_begun_only_once = occurrence == "1" and old_occurrence == "1"
        if old_version == version or not is_begun_only_once:
            return None
        for inner_path in self._paths_within(old_path):
            new_path = path + inner_path.removeprefix(old_path)
            self.positions[new_path] = self.positions.pop(inner_path)
            self._index_path(new_path)
        return self.positions.pop(old_path)

    def _paths_within(self, path: str) -> list[str]:
        prefix = path + "/"
        # The keys are copied first, because another of the job's threads may add one.
        return [inner for inner in list(self.positions) if inner.startswith(prefix)]

    # Steps.

    def record_step(self, name: str, fields: dict[str, bytes]) -> bool:
        """Record a step's result. Returns False if it cannot be saved until a commit."""
        self.step_fields |= fields
        open_transactions = self._open_transactions()
        if not open_transactions:
            return True
        with self._lock:
            uncommitted = self._uncommitted_in(open_transactions)
            uncommitted.positions = self.positions.copy()
            uncommitted.steps[name] = fields
        if not self.run.job.is_async:
            for transaction in open_transactions:
                transaction.after_commit = self._save_committed_steps
        return False

    def save_steps(self, steps: Steps) -> Plan[bool]:
        """Store these steps, and all unsaved ones. Returns whether the job may continue."""
        run = self.run
        if not steps:
            steps = self._take_unsaved_steps()
        while steps:
            with self._lock:
                self._version += 1
                self._steps_being_saved = steps
                updates = run.updates(final=True)
                self._steps_being_saved = {}
            try:
                outcome = yield from resumable.save(
                    run.shard, run.worker.identity, run.claim, updates
                )
            except BaseException:
                with self._lock:  # A later update delivers them.
                    self._unsaved_steps |= steps
                raise
            if outcome != "saved":
                if run.stop_reason is None:
                    run.stop_reason = "fenced" if outcome == "fenced" else "cancelled"
                return False
            steps = self._take_unsaved_steps()
        return True

    def _save_committed_steps(self) -> None:
        self.apply_transaction_outcomes()
        with suppress(Unavailable):  # The commit has succeeded, and must not seem to fail.
            self.run.worker.store.run(self.save_steps({}))

    def _take_unsaved_steps(self) -> Steps:
        """Remove and return as many unsaved steps as fit in one update."""
        steps: Steps = {}
        size = 0
        with self._lock:
            while self._unsaved_steps and len(steps) < _MAX_STEPS and size < _MAX_STEP_BYTES:
                name, fields = self._unsaved_steps.popitem()
                steps[name] = fields
                size += sum(len(field) + len(raw) for field, raw in fields.items())
        return steps

    # Database transactions.

    def apply_transaction_outcomes(self) -> None:
        """Keep the progress that was committed, and undo what was rolled back.

        Only the job's thread may call it.
        """
        if not self._uncommitted:
            return
        with self._lock:
            self._apply_commits()
            while self._has_rollback():
                self._undo_latest_uncommitted()

    def _apply_commits(self) -> None:
        while self._uncommitted and self._uncommitted[0].outcome() == "committed":
            committed = self._uncommitted.popleft()
            self._committed_positions = committed.positions
            self._unsaved_steps |= committed.steps
            self._version += 1

    def _has_rollback(self) -> bool:
        if not self._uncommitted:
            return False
        # A transaction's rollback undoes the earliest progress, and a savepoint's the latest.
        earliest, latest = self._uncommitted[0], self._uncommitted[-1]
        return earliest.outcome() == "rolled back" or latest.outcome() == "rolled back"

    def _undo_latest_uncommitted(self) -> None:
        for name, fields in self._uncommitted.pop().steps.items():
            self.begun_steps.discard(name)
            for field in fields:
                self.step_fields.pop(field, None)
        if self._uncommitted:
            self.positions = self._uncommitted[-1].positions.copy()
        else:
            self.positions = self._committed_positions.copy()

    def _open_transactions(self) -> list[Transaction]:
        self.apply_transaction_outcomes()
        return [each for find in self._transaction_finders for each in find(self.run)]

    def _uncommitted_in(self, open_transactions: list[Transaction]) -> _Uncommitted:
        """Return the record of the progress that waits for these transactions."""
        if not self._uncommitted:
            self._committed_positions = self.positions.copy()
        if not self._uncommitted or self._uncommitted[-1].transactions != open_transactions:
            self._uncommitted.append(_Uncommitted(open_transactions))
        return self._uncommitted[-1]

    # The `FeatureState` protocol.

    def succeed(self, run: Run, result: Any) -> None:
        """Do nothing, as the move that ends the job also deletes its progress."""

    def update(self, run: Run, final: bool) -> Any:
        """Return what the feature's Lua is to store, or None if there is nothing new."""
        with self._lock:
            self._apply_commits()
            version = self._version
            # The final update repeats the cursors, as a step's save may have failed to store them.
            stored_version = self._loaded_version if final else self._sent_version
            if version == stored_version and not self._unsaved_steps:
                return None
            if run.move is not None and run.move.state in GONE and not self._is_from_sidekiq:
                return None
            self._sent_version = version
            steps = self._steps_being_saved or self._take_unsaved_steps()
            positions = (self._committed_positions if self._uncommitted else self.positions).copy()

        stored = {path: StoredPosition.of(position) for path, position in positions.items()}
        cursor_fields = {
            _SIDEKIQ_CURSOR: _cursor_for_sidekiq(stored),
            _SIDEKIQ_RUNS: self._earlier_runs + 1,
            _SIDEKIQ_RUN_TIME: round(self._earlier_run_time + monotonic() - run.started),
            "positions": msgspec.json.encode(stored).decode(),
            "latest": self._latest_path,
        }
        step_fields = {
            _STEP_PREFIX + field: raw.decode()
            for fields in steps.values()
            for field, raw in fields.items()
        }
        return {
            "version": version,
            "cursors": _flatten(cursor_fields),
            "steps": _flatten(step_fields),
            "claim": [run.worker.identity, str(run.claim)],
        }


def _flatten(fields: dict[str, Any]) -> list[Any]:
    """Return the names and values in one list, alternating."""
    return [part for pair in fields.items() for part in pair]


def _cursor_for_sidekiq(positions: dict[str, StoredPosition]) -> str:
    """Return the cursor that a Ruby job would resume from: the sole outermost one, or null."""
    outermost = [each for path, each in positions.items() if not path.rpartition("/")[0]]
    return bytes(outermost[0].cursor).decode() if len(outermost) == 1 else "null"
