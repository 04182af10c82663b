"""What a job can know about its own run, and do with it."""

import math
from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Sequence,
)
from typing import Any, ParamSpec, TypeVar, overload

from .core.errors import ArgumentError, Error
from .core.payload import Fields
from .core.run import CURRENT, Run
from .features.batches.batch import Batch
from .features.batches.chain_results import ChainState
from .features.resumable import steps
from .features.resumable.loops import Loop
from .features.resumable.progress import SavedProgress

P = ParamSpec("P")
T = TypeVar("T")


class Context:
    """The running job. `sidework.current()` gives it, and middleware and hooks are passed it."""

    __slots__ = ("_run",)

    def __init__(self, run: Run) -> None:
        self._run = run

    @property
    def id(self) -> str:
        """The job's id, the same on every attempt."""
        return str(self._run.payload.jid)

    @property
    def name(self) -> str:
        """The job's name. For a job enqueued under an alias, this is the current name."""
        return self._run.job.name or self._run.payload.name

    @property
    def queue(self) -> str:
        """The queue that the job was taken from."""
        return self._run.queue

    @property
    def args(self) -> tuple[Any, ...]:
        """The positional arguments."""
        return self._run.arguments()[0]

    @property
    def kwargs(self) -> dict[str, Any]:
        """The keyword arguments."""
        return self._run.arguments()[1] or {}

    @property
    def attempt(self) -> int:
        """1 at first, and one more after each failure."""
        return Fields(self._run.raw).failures + 1

    @property
    def meta(self) -> dict[str, Any]:
        """Plain JSON that travels with the job. Changes to it are kept for a retry."""
        run = self._run
        if run.meta is None:
            run.meta = Fields(run.raw).get("meta", dict, {}) if b'"meta"' in run.raw else {}
        return run.meta

    @property
    def stopping(self) -> bool:
        """Whether the job should end soon, because it is cancelled or its worker is quiet or shutting down."""
        run = self._run
        if run.stop_reason == "cancelled":
            run.stop_delivered = True
        return run.worker.stopping or run.stop_reason is not None

    @property
    def batch(self) -> Batch | None:
        """The batch or chain that the job is a member of. More members can be added to it."""
        id = self._run.tie("batch")
        return Batch(self._run.worker.producer, id) if id else None

    @property
    def callback_of(self) -> Batch | None:
        """The batch that has enqueued the job as one of its callbacks."""
        id = self._run.tie("callback")
        return Batch(self._run.worker.producer, id) if id else None

    @property
    def previous(self) -> Any:
        """In a chain, what the stage before returned: a list if that stage was one. Otherwise None."""
        run = self._run
        if (link := ChainState.of(run)) is None:
            return None
        run.worker.store.run(link.load())  # For an async job, it is loaded already.
        return link.previous(run.worker.producer.definitions)

    def progress(self, done: float, total: float | None = None) -> None:
        """Say how far the job has got. It costs no call to Redis."""
        if not (_is_number(done) and (total is None or _is_number(total))):
            raise ArgumentError(f"progress takes finite numbers, not {done!r} and {total!r}.")
        self._run.progress, self._run.reports_progress = (done, total), True

    @property
    def cursor(self) -> Any:
        """What was last passed to `checkpoint`, in this attempt or an earlier one; at first, None."""
        return SavedProgress.of(self._run).cursor()

    def checkpoint(self, cursor: Any) -> None:
        """Record that the work up to `cursor` is done. If the job is to stop, it stops here."""
        SavedProgress.of(self._run).checkpoint(cursor)

    @overload
    def each(self, source: Sequence[T], /) -> Iterator[T]: ...
    @overload
    def each(
        self, source: Callable[[Any], Iterable[T]], /, *, cursor: Callable[[T], Any]
    ) -> Iterator[T]: ...

    def each(self, source: Any, /, *, cursor: Any = None) -> Iterator[Any]:
        """Loop with a checkpoint after each item, and go on after the last one done.

        `source` is a sequence; or with `cursor`, which gives an item's key, a function from such a key (None
        at first) to all the items after it. Only a `for` statement that takes one item at a time makes checkpoints.
        """
        return Loop(SavedProgress.of(self._run), source, cursor).iterator()

    @overload
    def aeach(self, source: Sequence[T], /) -> AsyncIterator[T]: ...
    @overload
    def aeach(
        self,
        source: Callable[[Any], AsyncIterable[T] | Iterable[T] | Awaitable[Iterable[T]]],
        /,
        *,
        cursor: Callable[[T], Any],
    ) -> AsyncIterator[T]: ...

    def aeach(self, source: Any, /, *, cursor: Any = None) -> AsyncIterator[Any]:
        """`each`, for `async for`. The source may be async."""
        return Loop(SavedProgress.of(self._run), source, cursor).async_iterator()

    def step(self, name: str, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `fn` and store its result. On a later attempt, give that result without the call."""
        return steps.run_step(SavedProgress.of(self._run), name, fn, args, kwargs)  # type: ignore[no-any-return]

    @overload
    async def astep(
        self, name: str, fn: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    @overload
    async def astep(
        self, name: str, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...

    async def astep(self, name: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """`step`, for async code."""
        return await steps.run_async_step(SavedProgress.of(self._run), name, fn, args, kwargs)

    def step_key(self, name: str) -> str:
        """An idempotency key for an outside service, the same for this step on every attempt of this job."""
        return steps.step_key(self.id, name)

    def __repr__(self) -> str:
        return f"<Context {self.name} {self.id}>"


def _is_number(value: object) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def current() -> Context:
    """The job that this code is running in. Raises `Error` outside a job."""
    if (run := CURRENT.get()) is None:
        raise Error(
            "No job is running here. current() works in a job that a worker runs, not in a plain call of "
            "its function; a thread that a job starts needs contextvars.copy_context().run."
        )
    return Context(run)
