"""The storage layer's functions that producers, handles and running jobs call, done in memory."""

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
from .jobs import Memory

_NOT_ENDED = "The job has not ended, and under test nothing runs by itself. Call drain() first."

_REPLACED: list[tuple[ModuleType, str, Callable[..., Any]]] = []
_BY_KEYS: "WeakKeyDictionary[Keys, Verbs]" = WeakKeyDictionary()


def _replaces(module: ModuleType, name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Marks a method as that function's double. It takes all arguments but the first."""

    def register(method: Callable[..., Any]) -> Callable[..., Any]:
        _REPLACED.append((module, name, method))
        return method

    return register


@cache
def _install() -> None:
    """Wrap each function, so that a call about a store in memory goes to its double."""
    for module, name, method in _REPLACED:
        setattr(module, name, _either(getattr(module, name), method))


def _either(real: Callable[..., Plan[Any]], method: Callable[..., Any]) -> Callable[..., Plan[Any]]:
    @wraps(real)
    def verb(where: Keys | Store, *args: Any, **kwargs: Any) -> Plan[Any]:
        verbs = _BY_KEYS.get(where.keys if isinstance(where, Store) else where)
        if verbs is None:
            return real(where, *args, **kwargs)
        return verbs.plan(lambda: method(verbs, *args, **kwargs))

    return verb


class Verbs:
    """Answers for one store. It is also that store's pusher."""

    def __init__(self, keys: Keys, memory: Memory) -> None:
        self.memory, self.lock = memory, threading.RLock()
        self.ticks: list[Entry] = []  # The periodic calls that have fired.
        self._delivered: dict[str, outbox.Delivery] = {}
        _install()
        _BY_KEYS[keys] = self

    def plan(self, work: Callable[[], Any]) -> Plan[Any]:
        """A plan that does the work and sends nothing."""
        yield from ()
        with self.lock:
            return work()

    def push(self, entries: list[Entry]) -> Plan[list[Rejection | None]]:
        return self.plan(lambda: [self._enter(*entry) for entry in entries])

    def push_one(self, entry: Entry) -> Plan[Rejection | None]:
        return (yield from self.push([entry]))[0]

    def push_alike(self, route: bytes, raws: list[bytes]) -> Plan[dict[int, Rejection]]:
        refusals = yield from self.push([(route, raw) for raw in raws])
        return {position: why for position, why in enumerate(refusals) if why}

    @_replaces(outbox, "deliver")
    def _deliver(self, id: str, row: outbox.Row) -> outbox.Delivery:
        if id not in self._delivered:
            refusals = [self._enter(*entry) for entry in row.entries]
            self._delivered[id] = outbox.Delivery(refusals[0], [])
        return self._delivered[id]

    @_replaces(outbox, "recall")
    def _recall(self, id: str) -> outbox.Delivery | None:
        return self._delivered.get(id)

    @_replaces(resumable, "load")
    def _load_state(self, jid: str) -> dict[str, bytes]:
        return self._hash("state", jid)

    @_replaces(resumable, "save")
    def _save_state(self, worker: str, claim: int, notes: Mapping[str, Any]) -> str:
        for id, run in self.memory.running.items():
            if run.claim == claim:
                as_json = msgspec.json.decode(msgspec.json.encode(notes))
                self.memory.note(self.memory.records[id], as_json)
                return "cancelled" if run.stop_reason == "cancelled" else "saved"
        return "fenced"

    @_replaces(results, "read")
    def _read_result(self, jid: str, field: str) -> bytes | None:
        return self._hash("result", jid).get(field)

    @_replaces(results, "read_all")
    def _read_record(self, jid: str) -> dict[str, bytes]:
        return self._hash("result", jid)

    @_replaces(results, "wait")
    def _wait(self, jid: str, timeout: float | None) -> dict[str, bytes]:
        if (record := self._hash("result", jid)) and not results.has_ended(record):
            raise TimeoutError(_NOT_ENDED)
        return record

    @_replaces(cancel, "cancel")
    def _cancel(self, jid: str) -> str | None:
        return self.memory.cancel(jid)

    @_replaces(batches, "read")
    def _read_batch(self, id: str) -> dict[str, Any] | None:
        record = {name: value.decode() for name, value in self._hash("batch", id).items() if value}
        counts = {name: int(record.get(name, 0)) for name in batches._COUNTS}
        return record | counts if "state" in record else None

    @_replaces(batches, "results")
    def _stage_results(self, id: str, stage: int, count: int) -> dict[str, bytes]:
        return self._hash("batch", f"{id}:results:{stage}")

    @_replaces(batches, "send_command")
    def _give_order(self, route: bytes) -> Rejection | None:
        return self._enter(route, b"")

    @_replaces(batches, "cancel_members")
    def _dismiss(self, id: str) -> None:
        self.memory.dismiss()

    @_replaces(periodic, "fire")
    def _fire(self, schedule_set: str, ticks: Iterable[periodic.Tick]) -> bool:
        self.ticks += [(tick.route, tick.raw) for tick in ticks]
        return True

    def _enter(self, route: bytes, raw: bytes) -> Rejection | None:
        text = self.memory.enter(route, raw)
        return Rejection.from_text(text) if text else None

    def _hash(self, kind: str, name: str) -> dict[str, bytes]:
        stored = self.memory.hashes.get((kind, name), {})
        return {field: str(value).encode() for field, value in stored.items() if value is not None}
