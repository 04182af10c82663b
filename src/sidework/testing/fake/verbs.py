"""Fakes of the storage functions (the store's verbs) that producers, handles and jobs call.

Each real function is wrapped once. The wrapper calls the fake if its first argument belongs to a
`FakeStore`, and the real function otherwise.
"""

import threading
from collections.abc import Callable, Iterable, Mapping
from functools import cache, wraps
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import msgspec

from ...storage import cancel, outbox
from ...storage.enqueue import Entry
from ...storage.features import batches, periodic, results, resumable
from ...storage.keys import Keys
from ...storage.plans import Plan
from ...storage.rejections import Rejection
from ...storage.store import Store
from .jobs import FakeJobs

_NOT_ENDED = "The job has not ended, and under test nothing runs by itself. Call drain() first."

_FAKES: list[tuple[ModuleType, str, Callable[..., Any]]] = []
_VERBS_BY_KEYS: "WeakKeyDictionary[Keys, FakeVerbs]" = WeakKeyDictionary()


def _replaces(module: ModuleType, name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a method as the fake of `module.name`.

    The method takes the function's arguments, except the first, which is the keys or the store.
    """

    def register(method: Callable[..., Any]) -> Callable[..., Any]:
        _FAKES.append((module, name, method))
        return method

    return register


@cache
def _install() -> None:
    """Wrap each storage function that has a fake. This happens once in a process."""
    for module, name, method in _FAKES:
        setattr(module, name, _real_or_fake(getattr(module, name), method))


def _real_or_fake(
    real: Callable[..., Plan[Any]], method: Callable[..., Any]
) -> Callable[..., Plan[Any]]:
    @wraps(real)
    def verb(where: Keys | Store, *args: Any, **kwargs: Any) -> Plan[Any]:
        verbs = _VERBS_BY_KEYS.get(where.keys if isinstance(where, Store) else where)
        if verbs is None:
            return real(where, *args, **kwargs)
        return verbs.as_plan(lambda: method(verbs, *args, **kwargs))

    return verb


class FakeVerbs:
    """The faked verbs of one store. It also replaces that store's `Pusher`."""

    def __init__(self, keys: Keys, jobs: FakeJobs) -> None:
        self.jobs = jobs
        self.lock = threading.RLock()
        self.ticks: list[Entry] = []  # The periodic calls that have fired.
        self._delivered: dict[str, outbox.Delivery] = {}
        _install()
        _VERBS_BY_KEYS[keys] = self

    def as_plan(self, work: Callable[[], Any]) -> Plan[Any]:
        """Return a plan that calls `work` under the lock, and makes no request."""
        yield from ()
        with self.lock:
            return work()

    def push(self, entries: list[Entry]) -> Plan[list[Rejection | None]]:
        """Store entries, and return each one's rejection or None."""
        return self.as_plan(lambda: [self.jobs.enqueue(*entry) for entry in entries])

    def push_one(self, entry: Entry) -> Plan[Rejection | None]:
        """Store one entry, and return its rejection or None."""
        return (yield from self.push([entry]))[0]

    def push_alike(self, route: bytes, raws: list[bytes]) -> Plan[dict[int, Rejection]]:
        """Store payloads that share a route, and return the rejections by position."""
        rejections = yield from self.push([(route, raw) for raw in raws])
        return {position: rejection for position, rejection in enumerate(rejections) if rejection}

    @_replaces(outbox, "deliver")
    def _deliver(self, id: str, row: outbox.Row) -> outbox.Delivery:
        if id not in self._delivered:
            rejections = [self.jobs.enqueue(*entry) for entry in row.entries]
            self._delivered[id] = outbox.Delivery(rejections[0], [])
        return self._delivered[id]

    @_replaces(outbox, "recall")
    def _recall(self, id: str) -> outbox.Delivery | None:
        return self._delivered.get(id)

    @_replaces(resumable, "load")
    def _load_progress(self, jid: str) -> dict[str, bytes]:
        return self._read_hash("state", jid)

    @_replaces(resumable, "save")
    def _save_progress(self, worker: str, claim: int, updates: Mapping[str, Any]) -> str:
        for id, run in self.jobs.running.items():
            if run.claim == claim:
                as_json = msgspec.json.decode(msgspec.json.encode(updates))
                self.jobs.apply_updates(self.jobs.records[id], as_json)
                return "cancelled" if run.stop_reason == "cancelled" else "saved"
        return "fenced"

    @_replaces(results, "read")
    def _read_result(self, jid: str, field: str) -> bytes | None:
        return self._read_hash("result", jid).get(field)

    @_replaces(results, "read_all")
    def _read_record(self, jid: str) -> dict[str, bytes]:
        return self._read_hash("result", jid)

    @_replaces(results, "wait")
    def _wait(self, jid: str, timeout: float | None) -> dict[str, bytes]:
        record = self._read_hash("result", jid)
        if record and not results.has_ended(record):
            raise TimeoutError(_NOT_ENDED)
        return record

    @_replaces(cancel, "cancel")
    def _cancel(self, jid: str) -> str | None:
        return self.jobs.cancel(jid)

    @_replaces(batches, "read")
    def _read_batch(self, id: str) -> dict[str, Any] | None:
        fields = self._read_hash("batch", id)
        if "state" not in fields:
            return None
        record = {name: value.decode() for name, value in fields.items() if value}
        return record | {name: int(record.get(name, 0)) for name in batches._COUNTS}

    @_replaces(batches, "results")
    def _stage_results(self, id: str, stage: int, count: int) -> dict[str, bytes]:
        return self._read_hash("batch", f"{id}:results:{stage}")

    @_replaces(batches, "send_command")
    def _send_command(self, route: bytes) -> Rejection | None:
        return self.jobs.enqueue(route, b"")

    @_replaces(batches, "cancel_members")
    def _cancel_members(self, id: str) -> None:
        self.jobs.cancel_members()

    @_replaces(periodic, "fire")
    def _fire(self, schedule_set: str, ticks: Iterable[periodic.Tick]) -> bool:
        self.ticks += [(tick.route, tick.raw) for tick in ticks]
        return True

    def _read_hash(self, kind: str, name: str) -> dict[str, bytes]:
        """Return a hash's values as bytes, as Redis would."""
        stored = self.jobs.hashes.get((kind, name), {})
        return {field: str(value).encode() for field, value in stored.items() if value is not None}
