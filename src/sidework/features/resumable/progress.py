"""How far one job has got. The job writes it in memory, and the worker saves it a few times a second."""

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
from ...core.transactions import Transaction
from ...storage.features import resumable
from ...storage.plans import Plan
from .call_sites import is_same_loop
from .cursors import Position, Saved, freeze, thaw
from .foreign_cursors import is_numbered
from .scopes import Scope, innermost

_MANUAL = ""  # The path of the cursor that `checkpoint` sets. A loop's path tells which loop it is.
_AT_CURSOR = "@"  # The scope of the loops that follow a use of that cursor. The next checkpoint leaves them behind.
_STEP = "step:"
_MOST_STEPS, _MOST_BYTES = 2000, 1_000_000  # In one note, unless a single step is larger.

Steps = dict[str, dict[str, bytes]]  # By a step's name, the fields that hold its result.


class _Uncommitted(msgspec.Struct):
    """The progress made within some transactions. It counts once they have all committed."""

    transactions: list[Transaction]
    positions: dict[str, Position] = {}
    steps: Steps = {}

    def outcome(self) -> str:
        outcomes = {transaction.outcome() for transaction in self.transactions}
        return next((each for each in ("rolled back", "open") if each in outcomes), "committed")


class SavedProgress:
    """The cursors and steps of one run. The exchange's thread may read them at any moment."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.job_code = getattr(inspect.unwrap(run.job.fn), "__code__", None)
        self.positions: dict[str, Position] = {}  # As the job sees them, committed or not.
        self.latest = _MANUAL  # The path that has last advanced.
        self.steps: dict[str, bytes] = {}
        self.begun_steps: set[str] = set()
        self.root = Scope("")
        self.version = 0
        self.sidekiq_cursor = b""
        self.has_numbered = False  # Whether release 0.1.0 has stored some of the positions.
        self._stored_paths: dict[str, list[str]] = {}  # By scope and name, whatever their version.
        self._finders = transactions.finders()
        self._uncommitted: deque[_Uncommitted] = deque()
        self._committed: dict[str, Position] = {}  # What may be saved while some is uncommitted.
        self._unsaved_steps: Steps = {}
        self._saving: Steps = {}
        self._lock = RLock()
        self._loaded = self._adopted = self._checkpointed = False
        self._first_version = self._noted_version = 0
        self._runs, self._run_time = 0, 0.0

    @classmethod
    def of(cls, run: Run) -> "SavedProgress":
        if run.feature_states is None or (journal := run.feature_states.get("state")) is None:
            run.attach("state", journal := cls(run))
        return journal

    def load(self) -> Plan[None]:
        """Read what earlier attempts have saved. Raises Interrupted after Sidekiq's `cancel!`."""
        if self._loaded or self.version or self._uncommitted:
            return
        stored = yield from resumable.load(self.run.shard, str(self.run.payload.jid))
        if self._loaded or self.version or self._uncommitted:  # Another task was quicker.
            return
        self._loaded = True
        self.steps = {
            name.removeprefix(_STEP): raw for name, raw in stored.items() if name.startswith(_STEP)
        }
        self.version = self._first_version = self._noted_version = int(stored.get("version", 0))
        with suppress(ValueError):
            self._runs, self._run_time = int(stored.get("ex", 0)), float(stored.get("rt", 0))
        if "positions" in stored:
            self._load_positions(stored["positions"])
            self.latest = stored["latest"].decode()
        elif stored:  # Sidekiq's own. A note ties it to the job.
            self.sidekiq_cursor = stored.get("c", b"")
            self.version, self._adopted = 1, True
        if "cancelled" in stored:
            self.run.stop_reason = self.run.stop_reason or "cancelled"
            self.run.stop_if_asked(at_checkpoint=False)

    def _load_positions(self, raw: bytes) -> None:
        saved = msgspec.json.decode(raw, type=dict[str, Saved])
        self.positions = {path: each.position() for path, each in saved.items()}
        # Release 0.1.0 copied Sidekiq's cursor to both of these.
        if self.positions.get("/0") == self.positions.get(_MANUAL):
            self.positions.pop(_MANUAL, None)
        for path, position in self.positions.items():
            if is_numbered(position):
                self.has_numbered = True
            elif position[3]:
                self._stored_paths.setdefault(_without_version(path), []).append(path)

    def load_foreign(self) -> None:
        """Look for what Sidekiq has saved, unless that would block an event loop. Ours is loaded before the start."""
        if not (self._loaded or self.run.job.is_async):
            self.run.worker.store.run(self.load())

    def position(self, path: str) -> Position | None:
        self.follow_transactions()
        return self.positions.get(path)

    def take_over(self, path: str, details: str) -> Position | None:
        """Take a loop's position from its path in another version of the code, if that is sure."""
        if not self._stored_paths:
            return None
        version = path.rsplit("-", 2)[1]
        matches = [
            old
            for old in self._stored_paths.get(_without_version(path), ())
            if old in self.positions and is_same_loop(self.positions[old][3], details)
        ]
        if len(matches) != 1 or (old := matches[0]).rsplit("-", 2)[1:] == [version, "1"]:
            return None
        if not (old.endswith("-1") and path.endswith("-1")):  # The job begins it several times.
            return None
        for inner in [inner for inner in list(self.positions) if inner.startswith(old + "/")]:
            self.positions[moved := path + inner.removeprefix(old)] = self.positions.pop(inner)
            self._stored_paths.setdefault(_without_version(moved), []).append(moved)
        return self.positions.pop(old)

    def cursor(self) -> Any:
        self.load_foreign()
        if not self.root.path and innermost() is None:
            self.root = Scope(_AT_CURSOR)
        return thaw(position[0]) if (position := self.position(_MANUAL)) else None

    def checkpoint(self, cursor: Any) -> None:
        position = (freeze(cursor), None, False, "")
        # Within a loop or a step it leaves the paths alone, since a later attempt may pass over that code.
        if (self.root.loops or not self._checkpointed) and innermost() is None:
            self.forget(_AT_CURSOR)
            self.root, self._checkpointed = Scope(_AT_CURSOR), True
        self.advance(_MANUAL, position)
        if self.run.stop_reason is not None or self.run.worker.stopping:
            self.run.stop_if_asked(at_checkpoint=True)

    def advance(self, path: str, position: Position) -> None:
        if self._finders and ((waits := self._open_transactions()) or self._uncommitted):
            with self._lock:
                uncommitted = self._hold(waits)
                self.positions[path], self.latest = position, path
                uncommitted.positions = self.positions.copy()
        else:
            self.positions[path], self.latest = position, path
            self.version += 1

    def forget(self, path: str) -> None:
        """Drop the positions of the loops within a scope."""
        self.follow_transactions()  # A rollback that came to light later would bring them back.
        within = path + "/"
        for name in [name for name in list(self.positions) if name.startswith(within)]:
            self.positions.pop(name, None)

    def finish_step(self, name: str, fields: dict[str, bytes]) -> bool:
        """Record a step's result. Returns False if it must wait for a commit."""
        self.steps |= fields
        if not (waits := self._open_transactions()):
            return True
        with self._lock:
            uncommitted = self._hold(waits)
            uncommitted.positions, uncommitted.steps[name] = self.positions.copy(), fields
        if not self.run.job.is_async:
            for transaction in waits:
                transaction.after_commit = self._save_committed_steps
        return False

    def save_steps(self, steps: Steps) -> Plan[bool]:
        """Store these steps and all that have been committed. Returns whether the job may go on."""
        run = self.run
        while steps := steps or self._take_steps():
            with self._lock:
                self.version += 1
                self._saving = steps
                notes = run.updates(final=True)
                self._saving = {}
            try:
                outcome = yield from resumable.save(
                    run.shard, run.worker.identity, run.claim, notes
                )
            except BaseException:
                with self._lock:  # A later note delivers them.
                    self._unsaved_steps |= steps
                raise
            if outcome != "saved":
                run.stop_reason = run.stop_reason or (
                    "fenced" if outcome == "fenced" else "cancelled"
                )
                return False
            steps = {}
        return True

    def _save_committed_steps(self) -> None:
        self.follow_transactions()
        with suppress(Unavailable):  # The commit has succeeded, and must not seem to fail.
            self.run.worker.store.run(self.save_steps({}))

    def _take_steps(self) -> Steps:
        """As many unsaved steps as fit in one note."""
        steps: Steps = {}
        size = 0
        with self._lock:
            while self._unsaved_steps and len(steps) < _MOST_STEPS and size < _MOST_BYTES:
                name, fields = self._unsaved_steps.popitem()
                steps[name] = fields
                size += sum(len(field) + len(raw) for field, raw in fields.items())
        return steps

    def _open_transactions(self) -> list[Transaction]:
        self.follow_transactions()
        return [transaction for find in self._finders for transaction in find(self.run)]

    def _hold(self, waits: list[Transaction]) -> _Uncommitted:
        if not self._uncommitted:
            self._committed = self.positions.copy()
        if not self._uncommitted or self._uncommitted[-1].transactions != waits:
            self._uncommitted.append(_Uncommitted(waits))
        return self._uncommitted[-1]

    def follow_transactions(self) -> None:
        """In the job's thread: count what was committed, and forget what was rolled back."""
        if not (uncommitted := self._uncommitted):
            return
        with self._lock:
            self._count_commits()
            # A savepoint's rollback undoes the latest progress, and a transaction's the earliest.
            while uncommitted and "rolled back" in (uncommitted[at].outcome() for at in (0, -1)):
                for name, fields in uncommitted.pop().steps.items():
                    self.begun_steps.discard(name)
                    for field in fields:
                        self.steps.pop(field, None)
                remaining = uncommitted[-1].positions if uncommitted else self._committed
                self.positions = remaining.copy()

    def _count_commits(self) -> None:
        while self._uncommitted and self._uncommitted[0].outcome() == "committed":
            committed = self._uncommitted.popleft()
            self._committed = committed.positions
            self._unsaved_steps |= committed.steps
            self.version += 1

    def succeed(self, run: Run, result: Any) -> None:
        pass

    def update(self, run: Run, final: bool) -> Any:
        with self._lock:
            self._count_commits()
            version = self.version
            # The last note repeats the cursors, since a step's save may have failed to deliver them.
            known = self._first_version if final else self._noted_version
            if version == known and not self._unsaved_steps:
                return None
            if run.move is not None and run.move.state in GONE and not self._adopted:
                return None
            self._noted_version = version
            steps = self._saving or self._take_steps()
            positions = (self._committed if self._uncommitted else self.positions).copy()
        saved = {path: Saved.of(position) for path, position in positions.items()}
        cursors = {
            "c": _for_sidekiq(saved),
            "ex": self._runs + 1,
            "rt": round(self._run_time + monotonic() - run.started),
            "positions": msgspec.json.encode(saved).decode(),
            "latest": self.latest,
        }
        fields = [pair for step in steps.values() for pair in step.items()]
        return {
            "version": version,
            "cursors": [part for pair in cursors.items() for part in pair],
            "steps": [part for name, raw in fields for part in (_STEP + name, raw.decode())],
            "claim": [run.worker.identity, str(run.claim)],
        }


def _without_version(path: str) -> str:
    return path.rsplit("-", 2)[0]


def _for_sidekiq(saved: dict[str, Saved]) -> str:
    """The field `c`. A Ruby job would resume from it, so it is the one outermost cursor or none."""
    outermost = [each for path, each in saved.items() if not path.rpartition("/")[0]]
    return bytes(outermost[0].cursor).decode() if len(outermost) == 1 else "null"
