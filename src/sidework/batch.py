"""Jobs that count towards callbacks. features/batch.lua does the counting, in the moves of the members."""

from collections.abc import AsyncIterable, Iterable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar, Token
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, overload

import msgspec

from .bulk import Bulk
from .call import Call, tied, within
from .core.errors import ArgumentError, Error, Unavailable
from .core.ids import new_ids
from .core.run import CURRENT, Run
from .core.tally import Tally
from .handle import Handle
from .producer import Producer
from .storage import batches
from .storage.keys import Keys
from .storage.plans import Plan
from .storage.store import Store
from .target import Target

if TYPE_CHECKING:
    from .chain import Chain
    from .job import Job

T = TypeVar("T")

_Block = tuple["Orders", Run | None]  # An open `with` block, and the job that it is in.
_OPEN: ContextVar[_Block | None] = ContextVar("sidework.batch", default=None)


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


class Orders:
    """What a producer tells Redis about one batch, as plans."""

    def __init__(self, producer: Producer, id: str | None = None, session: Any = None) -> None:
        self.producer, self.id, self.session = producer, id or new_ids(1, None)[0], session
        self._is_own = id is None
        self._opening: Handle[None] = Handle(producer, self.id)  # Knows whether the batch waits for a commit.
        self.overtakes = False  # Whether an order could now reach Redis before jobs that were committed earlier.

    def session_for(self, session: Any) -> Any:
        """Whoever opens a batch writes all of it in one transaction. Later members choose for themselves."""
        return self.session if self._is_own else session

    def give(self, order: str, **details: Any) -> Plan[None]:
        return self.producer.order(batches.order(order, self.id, **details), self.session)

    def keep(self, calls: Iterable[Call[Any]], **where: Any) -> Plan[int]:
        """Store jobs for the batch to start later."""
        calls = (within(call, self.session) for call in calls)
        return Bulk(self.producer).calls(
            calls, None, lambda route: batches.order("keep", self.id, route=route, **where)
        )

    def open(self, kept: Iterable[Plan[Any]], parent: str | None, **details: Any) -> Plan[None]:
        """Open the batch and store what it is to start later, or leave nothing of it."""
        run = CURRENT.get()
        opener = run.payload.jid if run is not None and parent and run.tie("batch") == parent else None
        if (block := _block(self.producer)) and block.id == parent and self.session is None:
            self.session = block.session
        route = batches.order("open", self.id, parent=parent, opener=opener, **details)
        yield from self.producer.order(route, self.session, self._opening)
        try:
            for plan in kept:
                yield from plan
        except Exception:
            yield from self.abandon()
            raise

    def close(self) -> Plan[None]:
        if self.overtakes:
            raise Unavailable(
                f"The batch {self.id} cannot be closed, since jobs that were committed in its block have not reached "
                "Redis. Workers will deliver them, but no callback will run. Put the block inside the transaction."
            )
        # A session that has committed within the block may never commit again.
        committed = self.session and self._opening._fate == "stored"
        if committed and not any(outbox.awaits_commit(self.session) for outbox in self.producer.outboxes):
            return self.producer.order(batches.order("close", self.id), False)
        return self.give("close")

    def abandon(self) -> Plan[None]:
        with suppress(Exception):  # Then its time runs out, or its transaction is rolled back, to the same effect.
            yield from self.give("abandon")

    def status(self) -> Plan[BatchStatus]:
        self._opening._check_committed()
        return status_of(self.producer.store.keys, self.id)

    def cancel(self) -> Plan[None]:
        self._opening._check_committed()
        yield from self.producer.order(batches.order("cancel", self.id), False)
        yield from batches.dismiss(self.producer.store.keys, self.id)


def enclosing(producer: Producer) -> str | None:
    """The batch whose block or member this code is in."""
    if block := _block(producer):
        return block.id
    run = CURRENT.get()
    return run.tie("batch") if run is not None and run.host.producer is producer else None


def note_undelivered(store: Store) -> None:
    """A commit has left jobs in an outbox. They may be members of the batch whose block this code is in."""
    if (block := _OPEN.get()) and block[0].producer.store is store and block[1] is CURRENT.get():
        block[0].overtakes = True


def _block(producer: Producer) -> Orders | None:
    # A job may have inherited the context of a block, from a worker that was started in it.
    block = _OPEN.get()
    return block[0] if block and block[0].producer is producer and block[1] is CURRENT.get() else None


def member(producer: Producer, call: Any) -> Call[Any]:
    """`call`, if it can be part of a batch or a chain."""
    _check_member((own := producer.own(call)).target)
    return own


def _check_member(target: Target) -> None:
    if "unique" in target.tie_makers:
        raise ArgumentError(
            f"{target.options.name} is unique, so it could be left out, and a batch or chain must count on it. "
            "Use a job that is not unique, or one that enqueues it."
        )


class Batch:
    """What `app.batch(...)` gives, to use in a `with` block; also `current().batch`, and an enqueued chain."""

    def __init__(
        self,
        producer: Producer,
        id: str | None = None,
        callbacks: Mapping[str, Call[Any] | None] = {},
        description: str = "",
        detached: bool = False,
        session: Any = None,
    ) -> None:
        self._producer, self._description, self._detached = producer, description, detached
        self._callbacks = {name: member(producer, call) for name, call in callbacks.items() if call is not None}
        self._orders, self._is_new = Orders(producer, id, session), id is None
        self._token: Token[_Block | None]
        self.id = self._orders.id
        """The batch's id."""

    @overload
    def add(self, call: Call[T]) -> Handle[T]: ...
    @overload
    def add(self, call: "Chain") -> "Batch": ...

    def add(self, call: Any) -> Any:
        """Enqueue a call or a chain as a member. It may start at once."""
        return self._producer.store.run(self._add(call))

    @overload
    async def aadd(self, call: Call[T]) -> Handle[T]: ...
    @overload
    async def aadd(self, call: "Chain") -> "Batch": ...

    async def aadd(self, call: Any) -> Any:
        """`add`, for async code."""
        return await self._producer.store.arun(self._add(call))

    def add_many(self, job: "Job[..., Any, Any]", rows: Iterable[Sequence[Any]]) -> int:
        """Enqueue a member for each tuple of arguments, a chunk at a time. Gives the count."""
        return self._producer.store.run(self._rows(job, rows))

    async def aadd_many(
        self, job: "Job[..., Any, Any]", rows: Iterable[Sequence[Any]] | AsyncIterable[Sequence[Any]]
    ) -> int:
        """`add_many`, for async code."""
        return await Bulk(self._producer).stream(partial(self._rows, job), rows)

    def status(self) -> BatchStatus:
        """Its counts. They are kept for a day after its end."""
        return self._producer.store.run(self._orders.status())

    async def astatus(self) -> BatchStatus:
        """`status`, for async code."""
        return await self._producer.store.arun(self._orders.status())

    def cancel(self) -> None:
        """Cancel every member, those of the batches within it too. No callback will be enqueued."""
        self._producer.store.run(self._orders.cancel())

    async def acancel(self) -> None:
        """`cancel`, for async code."""
        await self._producer.store.arun(self._orders.cancel())

    def __enter__(self) -> Self:
        self._producer.store.run(self._enter())
        return self

    def __exit__(self, kind: object, *rest: object) -> None:
        self._producer.store.run(self._leave(failed=kind is not None))

    async def __aenter__(self) -> Self:
        await self._producer.store.arun(self._enter())
        return self

    async def __aexit__(self, kind: object, *rest: object) -> None:
        await self._producer.store.arun(self._leave(failed=kind is not None))

    def __repr__(self) -> str:
        return f"<Batch {self.id}>"

    def _enter(self) -> Plan[None]:
        if not self._is_new:
            raise Error("This batch has been opened already. To add to it from a member, just call add.")
        self._is_new = False
        orders, parent = self._orders, None if self._detached else enclosing(self._producer)
        ties = {"callback": self.id} | ({"batch": parent} if parent else {})  # The parent waits for them too.
        kept = (orders.keep([tied(call, **ties)], callback=name) for name, call in self._callbacks.items())
        yield from orders.open(kept, parent, description=self._description)
        self._token = _OPEN.set((orders, CURRENT.get()))

    def _leave(self, failed: bool) -> Plan[None]:
        _OPEN.reset(self._token)
        return self._orders.abandon() if failed else self._orders.close()

    def _add(self, call: Any) -> Plan[Any]:
        from .chain import Chain

        if isinstance(call, Chain):
            return call._enqueue(self._orders)
        call = tied(member(self._producer, call), batch=self.id)
        return self._producer.one(within(call, self._orders.session_for(call.target.session)), shared=True)

    def _rows(self, job: "Job[..., Any, Any]", rows: Iterable[Sequence[Any]], tally: Tally | None = None) -> Plan[int]:
        target: Target | None = getattr(job, "_target", None)
        if target is None:
            raise ArgumentError(f"add_many takes a job and its rows of arguments, not a {type(job).__name__}.")
        if target.producer is not self._producer:
            raise ArgumentError(f"{target.options.name} belongs to another App than this batch.")
        _check_member(target)
        target = target.within(self._orders.session_for(target.session))
        return Bulk(self._producer).rows(target.tied(batch=self.id), rows, tally)
