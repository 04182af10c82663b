"""How far one job has got. The job writes it in memory, and the worker saves it a few times a second."""

import hashlib
import math
from time import monotonic
from typing import Any

import msgspec

from ...core.keepsakes import NAMED, Keepsake
from ...core.run import GONE, Run
from ...storage import state
from ...storage.plans import Plan
from .scopes import Scope

MANUAL = ""  # The path of the cursor that `checkpoint` sets. A loop's path tells which loop it is.

Position = tuple[Any, Any, bool]  # A frozen cursor, a snapshot of the last item done or None, and whether finished.

_AFTER_CURSOR = "@"  # The scope of the loops that follow a checkpoint. The next checkpoint leaves them behind.
_CURSOR = Keepsake("The cursor")
_STEP = "step:"
_SURE = frozenset({int, bool, type(None), *NAMED.values()})


class Frozen(bytes):
    """A value that is encoded already."""


class Saved(msgspec.Struct, array_like=True):
    """A position as Redis has it."""

    cursor: msgspec.Raw
    fingerprint: str = ""  # Of the last item that a loop over a sequence has done.
    finished: bool = False


def freeze(cursor: Any) -> Any:
    """A cursor that cannot change any more and is sure to encode. For common types, that is the cursor itself."""
    kind = type(cursor)
    if kind in _SURE or (kind is str and cursor.isascii()) or (kind is float and math.isfinite(cursor)):
        return cursor
    if kind is tuple and all(type(part) in _SURE for part in cursor):
        return cursor
    return Frozen(_CURSOR.dump(cursor))


def encoded(frozen: Any) -> bytes:
    return bytes(frozen) if type(frozen) is Frozen else _CURSOR.dump(frozen)


def thaw(frozen: Any) -> Any:
    return _CURSOR.load(bytes(frozen)) if type(frozen) is Frozen else frozen


def fingerprint(item: Any) -> str:
    """Of an item as `loops.snapshot` gives it."""
    return hashlib.blake2b(ascii(item).encode(), digest_size=8).hexdigest()


class Journal:
    """Rides on a run. The job's thread writes, and the exchange's may read at any moment."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.loaded = False
        self.positions: dict[str, Position] = {}
        self.fingerprints: dict[str, str] = {}  # Of the positions that an earlier run saved.
        self.latest = MANUAL  # Whose cursor Sidekiq's pages show.
        self.steps: dict[str, bytes] = {}
        self.unsaved_steps: dict[str, bytes] = {}
        self.begun_steps: set[str] = set()
        self.root = Scope("")
        self.version = 0
        self._first_version = self._noted_version = 0
        self._runs, self._run_time = 0, 0.0

    @classmethod
    def of(cls, run: Run) -> "Journal":
        if run.riders is None or (journal := run.riders.get("state")) is None:
            run.ride("state", journal := cls(run))
        return journal

    def load(self) -> Plan[None]:
        if self.loaded or self.version:
            return
        stored = yield from state.load(self.run.host.store.keys, str(self.run.payload.jid))
        if self.loaded or self.version:  # Another of the job's tasks was quicker.
            return
        self.loaded = True
        self.steps = {name.removeprefix(_STEP): raw for name, raw in stored.items() if name.startswith(_STEP)}
        self.version = self._first_version = self._noted_version = int(stored.get("version", 0))
        self._runs, self._run_time = int(stored.get("ex", 0)), float(stored.get("rt", 0))
        if "positions" in stored:
            for path, saved in msgspec.json.decode(stored["positions"], type=dict[str, Saved]).items():
                self.positions[path] = (Frozen(saved.cursor), None, saved.finished)
                self.fingerprints[path] = saved.fingerprint
            self.latest = stored["latest"].decode()
        elif stored.get("c", b"null") != b"null":  # Sidekiq's own, which has one cursor, for whichever use.
            self.positions[MANUAL] = self.positions["/0"] = (Frozen(stored["c"]), None, False)

    def cursor(self) -> Any:
        if (position := self.positions.get(MANUAL)) is None:
            return None
        if not self.root.path:
            self.root = Scope(_AFTER_CURSOR)
        return thaw(position[0])

    def checkpoint(self, cursor: Any) -> None:
        position = (freeze(cursor), None, False)
        if len(self.positions) != 1 or self.root.loops or not self.root.path:
            self.forget(_AFTER_CURSOR)
            self.root = Scope(_AFTER_CURSOR)
        self.advance(MANUAL, position)
        if self.run.halt is not None or self.run.host.stopping:
            self.run.stop_if_asked(at_checkpoint=True)

    def advance(self, path: str, position: Position) -> None:
        self.positions[path], self.latest = position, path
        self.version += 1

    def forget(self, path: str) -> None:
        """Drop the positions of the loops within a scope."""
        within = path + "/"
        for name in [name for name in list(self.positions) if name.startswith(within)]:
            self.positions.pop(name, None)

    def note(self, final: bool) -> Any:
        version, steps = self.version, dict(self.unsaved_steps)
        # The last note repeats the cursors, since a step's save may have failed to deliver them.
        if version == (self._first_version if final else self._noted_version):
            return None
        if self.run.move is not None and self.run.move.state in GONE:
            return None
        self._noted_version = version
        saved = {
            path: Saved(
                msgspec.Raw(encoded(cursor)),
                self.fingerprints.get(path, "") if item is None else fingerprint(item),
                finished,
            )
            for path, (cursor, item, finished) in self.positions.copy().items()
        }
        shown = saved.get(self.latest)
        cursors = {
            "c": bytes(shown.cursor).decode() if shown else "null",
            "ex": self._runs + 1,
            "rt": round(self._run_time + monotonic() - self.run.started),
            "positions": msgspec.json.encode(saved).decode(),
            "latest": self.latest,
        }
        return {
            "version": version,
            "cursors": [part for pair in cursors.items() for part in pair],
            "steps": [part for name, raw in steps.items() for part in (_STEP + name, raw.decode())],
        }
