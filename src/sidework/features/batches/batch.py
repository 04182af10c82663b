"""Jobs that count towards callbacks. features/batch.lua does the counting, in the moves of the members."""

from collections.abc import AsyncIterable, Iterable, Mapping, Sequence
from contextvars import Token
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

from ...core.errors import ArgumentError, Error
from ...enqueue.bulk import Bulk, BulkProgress
from ...enqueue.call import Call, tied, within
from ...enqueue.handle import Handle
from ...enqueue.producer import Producer
from ...enqueue.template import JobTemplate
from ...storage.plans import Plan
from . import scope
from .commands import BatchCommands, check_member, member
from .status import BatchStatus

if TYPE_CHECKING:
    from ...job import Job
    from .chain import Chain

T = TypeVar("T")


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
        self._callbacks = {
            name: member(producer, call) for name, call in callbacks.items() if call is not None
        }
        self._orders, self._is_new = BatchCommands(producer, id, session), id is None
        self._token: Token[Any]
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
        self,
        job: "Job[..., Any, Any]",
        rows: Iterable[Sequence[Any]] | AsyncIterable[Sequence[Any]],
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
        self._producer.store.run(self._opened().cancel())

    async def acancel(self) -> None:
        """`cancel`, for async code."""
        await self._producer.store.arun(self._opened().cancel())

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

    def _opened(self) -> BatchCommands:
        if self._is_new:
            raise Error(
                "The batch is not open yet. Write `with app.batch(...) as batch:`, and use it in that block."
            )
        return self._orders

    def _enter(self) -> Plan[None]:
        if not self._is_new:
            raise Error(
                "This batch has been opened already. To add to it from a member, just call add."
            )
        self._is_new = False
        orders, parent = self._orders, None if self._detached else scope.enclosing(self._producer)
        ties = {"callback": self.id} | (
            {"batch": parent} if parent else {}
        )  # The parent waits for them too.
        kept = (
            orders.keep([tied(call, **ties)], callback=name)
            for name, call in self._callbacks.items()
        )
        yield from orders.open(kept, parent, description=self._description)
        self._token = scope.enter(orders)

    def _leave(self, failed: bool) -> Plan[None]:
        scope.leave(self._orders, self._token)
        return self._orders.abandon() if failed else self._orders.close()

    def _add(self, call: Any) -> Plan[Any]:
        from .chain import Chain

        if isinstance(call, Chain):
            return call._enqueue(self._opened())
        call = tied(member(self._producer, call), batch=self.id)
        return self._producer.one(
            within(call, self._opened().session_for(call.template.session)), shared=True
        )

    def _rows(
        self,
        job: "Job[..., Any, Any]",
        rows: Iterable[Sequence[Any]],
        tally: BulkProgress | None = None,
    ) -> Plan[int]:
        target: JobTemplate | None = getattr(job, "_template", None)
        if target is None:
            raise ArgumentError(
                f"add_many takes a job and its rows of arguments, not a {type(job).__name__}."
            )
        if target.producer is not self._producer:
            raise ArgumentError(f"{target.options.name} belongs to another App than this batch.")
        check_member(target)
        target = target.within(self._opened().session_for(target.session))
        return Bulk(self._producer).rows(target.tied(batch=self.id), rows, tally)
