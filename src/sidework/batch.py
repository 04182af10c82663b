"""Jobs that count towards callbacks. features/batch.lua does the counting, in the moves of the members."""

from collections.abc import AsyncIterable, Iterable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar, Token
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

import msgspec

from .call import Call
from .core.errors import ArgumentError, Error, Unavailable
from .core.ids import new_ids
from .core.run import CURRENT
from .handle import Handle
from .producer import Producer
from .storage import batches
from .storage.keys import Keys
from .storage.plans import Plan

if TYPE_CHECKING:
    from .job import Job

T = TypeVar("T")

_OPEN: ContextVar["Batch | None"] = ContextVar("sidework.batch", default=None)


class BatchStatus(msgspec.Struct, frozen=True):
    """Where a batch or a chain stands. A batch within it counts as one member.

    "stalled" means that all is done but for dead members: retrying them resumes it. "failed" means that
    some were cancelled, deleted or expired, which `dropped` counts. "abandoned" means that its producer failed.
    """

    id: str
    state: Literal["open", "running", "stalled", "succeeded", "failed", "cancelled", "abandoned", "unknown"]
    total: int = 0
    succeeded: int = 0
    pending: int = 0
    dead: int = 0
    dropped: int = 0
    stage: int = 0
    """For a chain, the current stage from 1. Only the jobs up to that stage are counted."""
    stages: int = 0
    description: str = ""
    parent: str | None = None
    created: float | None = None

    @property
    def progress(self) -> float:
        """The share of the members that have ended, from 0 to 1."""
        return 1 - self.pending / self.total if self.total else float(self.state == "succeeded")


def status_of(keys: Keys, id: str) -> Plan[BatchStatus]:
    if (record := (yield from batches.read(keys, id))) is None:
        return BatchStatus(id, "unknown")
    is_open, _ = record.pop("open"), record.pop("ended", None)
    if record["state"] == "running" and (is_open == 1 or not (is_open or record["pending"])):
        record["state"] = "open" if is_open else "stalled"
    succeeded = record["total"] - record["pending"] - record["dead"] - record["dropped"]
    return BatchStatus(id, **{**record, "succeeded": succeeded, "created": float(record["created"])})


class Batch:
    """What `app.batch(...)` gives, to use in a `with` block; also `current().batch`, and an enqueued chain."""

    def __init__(
        self,
        producer: Producer,
        id: str | None = None,
        callbacks: Mapping[str, Call[Any] | None] = {},
        description: str = "",
        detached: bool = False,
    ) -> None:
        self._producer, self._description, self._detached = producer, description, detached
        self._callbacks = {name: producer.member(call) for name, call in callbacks.items() if call is not None}
        self._is_new = id is None
        self._token: Token[Batch | None]
        self.id = id or new_ids(1, None)[0]
        """The batch's id."""

    def add(self, call: Call[T]) -> Handle[T]:
        """Enqueue a member. It may start at once."""
        return self._joined(call).enqueue()

    async def aadd(self, call: Call[T]) -> Handle[T]:
        """`add`, for async code."""
        return await self._joined(call).aenqueue()

    def add_many(self, job: "Job[..., Any, Any]", rows: Iterable[Sequence[Any]]) -> int:
        """Enqueue a member for each tuple of arguments, a chunk at a time. Gives the count."""
        return self._producer.store.run(self._rows(job, rows))

    async def aadd_many(
        self, job: "Job[..., Any, Any]", rows: Iterable[Sequence[Any]] | AsyncIterable[Sequence[Any]]
    ) -> int:
        """`add_many`, for async code."""
        return await self._producer.stream(partial(self._rows, job), rows)

    def status(self) -> BatchStatus:
        """Its counts. They are kept for a day after its end."""
        return self._producer.store.run(status_of(self._producer.store.keys, self.id))

    async def astatus(self) -> BatchStatus:
        """`status`, for async code."""
        return await self._producer.store.arun(status_of(self._producer.store.keys, self.id))

    def cancel(self) -> None:
        """No member that has not been claimed will start, and no callback will be enqueued."""
        self._producer.store.run(self.order("cancel"))

    async def acancel(self) -> None:
        """`cancel`, for async code."""
        await self._producer.store.arun(self.order("cancel"))

    def __enter__(self) -> Self:
        self._producer.store.run(self.open())
        self._token = _OPEN.set(self)
        return self

    def __exit__(self, kind: object, *rest: object) -> None:
        self._producer.store.run(self._leave(failed=kind is not None))

    async def __aenter__(self) -> Self:
        await self._producer.store.arun(self.open())
        self._token = _OPEN.set(self)
        return self

    async def __aexit__(self, kind: object, *rest: object) -> None:
        await self._producer.store.arun(self._leave(failed=kind is not None))

    def __repr__(self) -> str:
        return f"<Batch {self.id}>"

    def open(self, stages: int | None = None) -> Plan[None]:
        if not self._is_new:
            raise Error("This batch has been opened already. To add to it from a member, just call add.")
        self._is_new = False
        parent, opener = (None, None) if self._detached else self._parent()
        yield from self.order("open", parent=parent, opener=opener, stages=stages, description=self._description)
        for name, call in self._callbacks.items():
            # The parent waits for them too.
            yield from self.keep([call.tied(batch=parent) if parent else call], callback=name)

    def order(self, order: str, **details: Any) -> Plan[None]:
        return self._producer.order(batches.order(order, self.id, **details))

    def keep(self, calls: Iterable[Call[Any]], **where: Any) -> Plan[int]:
        """Store jobs for the batch to start later."""
        return self._producer.calls(calls, lambda route: batches.order("keep", self.id, route=route, **where))

    def _parent(self) -> tuple[str | None, str | None]:
        """The batch that this one is within, and the member of it that is opening this one."""
        run, outer = CURRENT.get(), _OPEN.get()
        if outer is not None and outer._producer is self._producer:
            return outer.id, None
        if run is not None and run.host.producer is self._producer and (parent := run.tie("batch")):
            return parent, run.payload.jid
        return None, None

    def _leave(self, failed: bool) -> Plan[None]:
        _OPEN.reset(self._token)
        if not failed:
            yield from self.order("close")
            return
        with suppress(Unavailable):  # Then its time runs out, to the same effect.
            yield from self.order("abandon")

    def _joined(self, call: Call[T]) -> Call[T]:
        return self._producer.member(call).tied(batch=self.id)

    def _rows(self, job: "Job[..., Any, Any]", rows: Iterable[Sequence[Any]]) -> Plan[int]:
        if (target := getattr(job, "_target", None)) is None:
            raise ArgumentError(f"add_many takes a job and its rows of arguments, not a {type(job).__name__}.")
        self._producer.check_member(target)
        return self._producer.rows(target.tied(batch=self.id), rows)
