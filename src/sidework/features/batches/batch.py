"""A group of jobs with callbacks. The Lua does the counting, as part of each member's moves."""

from collections.abc import AsyncIterable, Iterable, Mapping, Sequence
from contextvars import Token
from functools import partial
from typing import Any, Protocol, Self, TypeVar, overload

from ...core.errors import ArgumentError, Error
from ...enqueue.bulk import Bulk, BulkProgress
from ...enqueue.call import Call, enqueue_call, tied, within
from ...enqueue.handle import Handle
from ...enqueue.producer import Producer
from ...enqueue.template import JobTemplate
from ...storage.plans import Plan
from . import scope
from .commands import BatchCommands, check_member, checked_member
from .status import BatchStatus

T = TypeVar("T")


class AnyJob(Protocol):
    """A `Job`, which this layer cannot import."""

    _template: JobTemplate


class Nestable:
    """The base class of `Chain`: a member that is enqueued as a batch of its own."""

    def _enqueue(self, parent: BatchCommands | None = None) -> Plan["Batch"]:
        """Return the plan that enqueues it, as a member of `parent` if that is given."""
        raise NotImplementedError


class Batch:
    """A group of jobs whose end triggers callbacks.

    `app.batch(...)` returns one to fill in a `with` block. `current().batch` and
    `chain.enqueue()` return one that is already open.
    """

    def __init__(
        self,
        producer: Producer,
        id: str | None = None,
        callbacks: Mapping[str, Call[Any] | None] = {},
        description: str = "",
        detached: bool = False,
        session: Any = None,
    ) -> None:
        self._producer = producer
        self._description = description
        self._detached = detached
        self._callbacks = {
            name: checked_member(producer, call)
            for name, call in callbacks.items()
            if call is not None
        }
        self._commands = BatchCommands(producer, id, session)
        self._was_opened = id is not None
        self._scope_token: Token[Any]
        self.id = self._commands.id
        """The batch's id."""

    @overload
    def add(self, call: Call[T]) -> Handle[T]: ...
    @overload
    def add(self, call: Nestable) -> "Batch": ...

    def add(self, call: Any) -> Any:
        """Enqueue a call or a chain as a member. It may start at once.

        Returns the job's handle, or the chain's `Batch`.
        """
        return self._producer.store.run(self._add(call))

    @overload
    async def aadd(self, call: Call[T]) -> Handle[T]: ...
    @overload
    async def aadd(self, call: Nestable) -> "Batch": ...

    async def aadd(self, call: Any) -> Any:
        """The async version of `add`."""
        return await self._producer.store.arun(self._add(call))

    def add_many(self, job: AnyJob, rows: Iterable[Sequence[Any]]) -> int:
        """Enqueue a member for each tuple of arguments, in chunks, and return how many."""
        return self._producer.store.run(self._add_rows(job, rows))

    async def aadd_many(
        self, job: AnyJob, rows: Iterable[Sequence[Any]] | AsyncIterable[Sequence[Any]]
    ) -> int:
        """The async version of `add_many`. `rows` may also be an async iterable."""
        return await Bulk(self._producer).stream(partial(self._add_rows, job), rows)

    def status(self) -> BatchStatus:
        """Return the batch's state and counts. They are kept for a day after it ends."""
        return self._producer.store.run(self._commands.status())

    async def astatus(self) -> BatchStatus:
        """The async version of `status`."""
        return await self._producer.store.arun(self._commands.status())

    def cancel(self) -> None:
        """Cancel every member, including those of nested batches. No callback will be enqueued."""
        self._check_opened()
        self._producer.store.run(self._commands.cancel())

    async def acancel(self) -> None:
        """The async version of `cancel`."""
        self._check_opened()
        await self._producer.store.arun(self._commands.cancel())

    def __enter__(self) -> Self:
        self._producer.store.run(self._enter())
        return self

    def __exit__(self, error_type: object, *rest: object) -> None:
        self._producer.store.run(self._exit(failed=error_type is not None))

    async def __aenter__(self) -> Self:
        await self._producer.store.arun(self._enter())
        return self

    async def __aexit__(self, error_type: object, *rest: object) -> None:
        await self._producer.store.arun(self._exit(failed=error_type is not None))

    def __repr__(self) -> str:
        return f"<Batch {self.id}>"

    def _check_opened(self) -> None:
        if not self._was_opened:
            raise Error(
                "The batch is not open yet. "
                "Write `with app.batch(...) as batch:`, and use it in that block."
            )

    def _enter(self) -> Plan[None]:
        if self._was_opened:
            raise Error(
                "This batch has been opened already. To add to it from a member, just call add."
            )
        self._was_opened = True
        commands = self._commands
        parent_id = None if self._detached else scope.enclosing_id(self._producer)
        ties = {"callback": self.id}
        if parent_id:
            ties["batch"] = parent_id  # The parent waits for the callbacks too.
        store_callbacks = (
            commands.store_for_later([tied(call, **ties)], callback=name)
            for name, call in self._callbacks.items()
        )
        block = scope.innermost(self._producer)
        yield from commands.open(store_callbacks, parent_id, block, description=self._description)
        self._scope_token = scope.enter(commands)

    def _exit(self, failed: bool) -> Plan[None]:
        scope.leave(self._commands, self._scope_token)
        return self._commands.abandon() if failed else self._commands.close()

    def _add(self, call: Any) -> Plan[Any]:
        if isinstance(call, Nestable):
            self._check_opened()
            return call._enqueue(self._commands)
        call = tied(checked_member(self._producer, call), batch=self.id)
        self._check_opened()
        session = self._commands.session_for(call.template.session)
        return enqueue_call(within(call, session), shared=True)

    def _add_rows(
        self, job: AnyJob, rows: Iterable[Sequence[Any]], progress: BulkProgress | None = None
    ) -> Plan[int]:
        template: JobTemplate | None = getattr(job, "_template", None)
        if template is None:
            raise ArgumentError(
                f"add_many takes a job and its rows of arguments, not {type(job).__name__}."
            )
        if template.producer is not self._producer:
            raise ArgumentError(f"{template.options.name} belongs to another App than this batch.")
        check_member(template)
        self._check_opened()
        template = template.within(self._commands.session_for(template.session))
        return Bulk(self._producer).rows(template.tied(batch=self.id), rows, progress)
