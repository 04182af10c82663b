"""The `Job`: a function that can be enqueued, and the types of its options."""

from collections.abc import AsyncIterable, Callable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import partial, update_wrapper
from typing import Any, Generic, ParamSpec, TypedDict, TypeVar, Unpack

from .context import Context
from .core.definition import Definition
from .core.errors import ArgumentError
from .core.hooks import checked_hook
from .core.migration_hints import migration_hints
from .core.options import Backoff, Duration, Options
from .enqueue.bulk import Bulk
from .enqueue.call import Call, enqueue_call
from .enqueue.handle import Handle
from .enqueue.producer import Producer
from .enqueue.template import JobTemplate
from .features.limits.definition import Concurrency, Rate
from .features.unique import Unique

P = ParamSpec("P")
R = TypeVar("R")  # What a plain call returns.
T = TypeVar("T")  # The job's result. For an async job, it is what awaiting the call returns.
OnFailure = TypeVar("OnFailure", bound=Callable[[Context, BaseException], Any])


class JobOptions(TypedDict, total=False):
    """The keywords of `@app.job(...)`, for type checkers."""

    name: str
    aliases: Sequence[str]
    queue: str
    retry: int
    backoff: Backoff | None
    timeout: Duration | None
    expires: Duration | None
    keep_result: Duration | None
    unique: bool | Unique | None
    limit: Concurrency | Rate | Sequence[Concurrency | Rate] | None


class EnqueueOptions(TypedDict, total=False):
    """The keywords of `job.using(...)` and `app.push(...)`, for type checkers."""

    queue: str
    retry: int
    delay: Duration | None
    at: datetime | None
    expires: Duration | datetime | None
    keep_result: Duration | None
    meta: Mapping[str, Any]
    session: Any  # A SQLAlchemy session. The job is enqueued when it commits.
    transactional: bool


@migration_hints(
    **dict.fromkeys(("delay", "send", "kiq", "defer", "perform_async"), "job.enqueue(...)"),
    **dict.fromkeys(
        ("apply_async", "send_with_options", "perform_in"),
        "job.using(delay=..., queue=...).enqueue(...)",
    ),
    **dict.fromkeys(("s", "si", "signature", "message"), "job.bind(...)"),
)
class Job(Generic[P, R, T]):
    """A function that can be enqueued, as returned by `@app.job`.

    Calling it runs the function in the caller, like any other call.
    """

    def __init__(self, producer: Producer, definition: Definition, options: Options) -> None:
        self._definition = definition
        self._template = JobTemplate(producer, definition.signature, options, definition.tie_makers)
        if options is definition.options:
            update_wrapper(self, definition.fn, updated=())

    @property
    def name(self) -> str:
        """The job's name in Redis."""
        return self._definition.name

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if self._template.options is not self._definition.options:
            raise ArgumentError(
                f"A plain call would run {self.name} here, without those options. "
                "Add .enqueue(...)."
            )
        return self._definition.fn(*args, **kwargs)  # type: ignore[no-any-return]

    def using(self, **options: Unpack[EnqueueOptions]) -> "Job[P, R, T]":
        """Return a copy of the job with other options for enqueueing, such as `delay` or `queue`.

        "Defining and enqueueing jobs" in the manual describes each option.
        Raises `ArgumentError` if an option is wrong.
        """
        producer, definition = self._template.producer, self._definition
        checked = producer.option_parser.for_enqueue(
            options, self._template.options, definition.options
        )
        return Job(producer, definition, checked)

    def bind(self, /, *args: P.args, **kwargs: P.kwargs) -> Call[T]:
        """Return a `Call` of the job with these arguments, to enqueue later."""
        return Call(self._template, args, kwargs)

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[T]:
        """Store the job in Redis with these arguments, and return its handle.

        Raises `ArgumentError` if the arguments do not match the function or cannot be stored, and
        `Unavailable` if Redis cannot be reached or rejects the job.
        """
        template = self._template
        return template.producer.store.run(enqueue_call(Call(template, args, kwargs)))

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[T]:
        """The async version of `enqueue`. Concurrent calls share round trips to Redis."""
        template = self._template
        call: Call[T] = Call(template, args, kwargs)
        return await template.producer.store.arun(enqueue_call(call, shared=True))

    def enqueue_many(self, rows: Iterable[Sequence[Any]]) -> int:
        """Enqueue a job for each tuple of arguments, in chunks, and return how many were stored."""
        producer = self._template.producer
        return producer.store.run(Bulk(producer).rows(self._template, rows))

    async def aenqueue_many(
        self, rows: Iterable[Sequence[Any]] | AsyncIterable[Sequence[Any]]
    ) -> int:
        """The async version of `enqueue_many`. `rows` may also be an async iterable."""
        bulk = Bulk(self._template.producer)
        return await bulk.stream(partial(bulk.rows, self._template), rows)

    def on_dead(self, hook: OnFailure) -> OnFailure:
        """Register a function to call with `(context, error)` when this job is dead."""
        self._definition.on_dead.append(checked_hook("dead", hook))
        return hook

    def __repr__(self) -> str:
        return f"<Job {self.name}>"
