"""The `Context`, through which a job inspects its run and saves its progress."""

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
    """The running job. `sidework.current()` returns it, and middleware and hooks receive it."""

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
        """The number of this attempt: 1 at first, and one more after each failure."""
        return Fields(self._run.raw).failures + 1

    @property
    def meta(self) -> dict[str, Any]:
        """Plain JSON that is stored with the job. Changes to it are kept for a retry."""
        run = self._run
        if run.meta is None:
            run.meta = Fields(run.raw).get("meta", dict, {}) if b'"meta"' in run.raw else {}
        return run.meta

    @property
    def stopping(self) -> bool:
        """Whether the job should end soon.

        It becomes true when the job is cancelled, or when its worker is quiet or shutting down.
        """
        run = self._run
        if run.stop_reason == "cancelled":
            run.stop_delivered = True
        return run.worker.stopping or run.stop_reason is not None

    @property
    def batch(self) -> Batch | None:
        """The batch or chain that the job is a member of, or None. You can add members to it."""
        id = self._run.tie("batch")
        return Batch(self._run.worker.producer, id) if id else None

    @property
    def callback_of(self) -> Batch | None:
        """The batch that enqueued the job as one of its callbacks, or None."""
        id = self._run.tie("callback")
        return Batch(self._run.worker.producer, id) if id else None

    @property
    def previous(self) -> Any:
        """What the previous stage of the job's chain returned.

        It is a list if that stage was a list of calls, and None if there is no previous stage.
        """
        run = self._run
        chain = ChainState.of(run)
        if chain is None:
            return None
        run.worker.store.run(chain.load())  # For an async job, it is loaded already.
        return chain.previous(run.worker.producer.definitions)

    def progress(self, done: float, total: float | None = None) -> None:
        """Report how far the job has got, for `handle.progress()` and the dashboard.

        It makes no call to Redis. Raises `ArgumentError` unless it is given finite numbers.
        """
        if not (_is_number(done) and (total is None or _is_number(total))):
            raise ArgumentError(f"progress takes finite numbers, not {done!r} and {total!r}.")
        self._run.progress = (done, total)
        self._run.reports_progress = True

    @property
    def cursor(self) -> Any:
        """The value last passed to `checkpoint`, in this attempt or an earlier one, or None."""
        return SavedProgress.of(self._run).cursor()

    def checkpoint(self, cursor: Any) -> None:
        """Record that the work up to `cursor` is done. The job may be stopped at this call.

        Raises `ArgumentError` if the cursor cannot be stored. To stop the job, it raises an
        exception that `except Exception` does not catch.
        """
        SavedProgress.of(self._run).checkpoint(cursor)

    @overload
    def each(self, source: Sequence[T], /) -> Iterator[T]: ...
    @overload
    def each(
        self, source: Callable[[Any], Iterable[T]], /, *, cursor: Callable[[T], Any]
    ) -> Iterator[T]: ...

    def each(self, source: Any, /, *, cursor: Any = None) -> Iterator[Any]:
        """Iterate with a checkpoint after each item, resuming after the last item that was done.

        `source` is a sequence, or a function together with `cursor`. In the second form, `cursor`
        returns an item's key, and `source` takes such a key (None at first) and returns all the
        items after it.

        Only a `for` statement that takes one item at a time makes checkpoints.

        Raises `ArgumentError` if the source has no fixed order. Raises `GiveUp` if a sequence has
        changed since the last attempt, or if a key is None or the same as the previous one.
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
        """The async version of `each`, for `async for`. The source may be async."""
        return Loop(SavedProgress.of(self._run), source, cursor).async_iterator()

    def step(self, name: str, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `fn` with these arguments, store its result under `name`, and return it.

        On a later attempt, it returns the stored result without calling `fn`.

        Raises `Error` if `name` is used twice in one run, and `GiveUp` if the result cannot be
        stored, because a retry would then repeat the call.
        """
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
        """The async version of `step`. `fn` may be sync or async."""
        return await steps.run_async_step(SavedProgress.of(self._run), name, fn, args, kwargs)

    def step_key(self, name: str) -> str:
        """Return an idempotency key for this step that is the same on every attempt of this job."""
        return steps.step_key(self.id, name)

    def __repr__(self) -> str:
        return f"<Context {self.name} {self.id}>"


def _is_number(value: object) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def current() -> Context:
    """Return the `Context` of the job that is running. Raises `Error` outside a job."""
    run = CURRENT.get()
    if run is None:
        raise Error(
            "No job is running here. current() works in a job that a worker runs, "
            "not in a plain call of its function; "
            "a thread that a job starts needs contextvars.copy_context().run."
        )
    return Context(run)
