"""The `App`, which holds an application's jobs, hooks and middleware."""

from collections.abc import (
    AsyncIterable,
    Callable,
    Coroutine,
    Generator,
    Iterable,
    Mapping,
    Sequence,
)
from datetime import timedelta
from functools import cached_property
from typing import (
    TYPE_CHECKING,
    Any,
    Literal,
    Never,
    ParamSpec,
    Protocol,
    TypeVar,
    Unpack,
    overload,
)

from . import features
from .context import Context
from .core import middleware
from .core.definition import Definition, default_name
from .core.errors import ArgumentError, Error, suggest
from .core.hooks import EVENTS, Hook, checked_event, checked_hook
from .core.migration_hints import migration_hints
from .core.options import Duration, Options, flag, positive_seconds, whole_number
from .enqueue.bulk import Bulk
from .enqueue.call import Call, checked_call
from .enqueue.handle import Handle
from .enqueue.outgoing import Outgoing
from .enqueue.producer import Producer
from .enqueue.template import JobTemplate, session_of
from .features.batches.batch import Batch
from .features.batches.chain import Chain, Stage
from .job import EnqueueOptions, Job, JobOptions
from .serialization.arguments import Signature
from .storage.store import TIMEOUT, Store

if TYPE_CHECKING:
    from zoneinfo import ZoneInfo

    from .admin import Admin
    from .features.periodic.call import Periodic

P = ParamSpec("P")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
AroundRun = TypeVar(
    "AroundRun", bound=Callable[[Context], Iterable[None] | Generator[None, Any, Any]]
)
AroundEnqueue = TypeVar(
    "AroundEnqueue", bound=Callable[[Outgoing], Iterable[None] | Generator[None, Any, Any]]
)

_ENQUEUE_HINT = "job.enqueue(...), or by a job's name, app.push(name, [...])"


class _JobDecorator(Protocol):
    @overload
    def __call__(
        self, fn: Callable[P, Coroutine[Any, Any, T]], /
    ) -> Job[P, Coroutine[Any, Any, T], T]: ...
    @overload
    def __call__(self, fn: Callable[P, T], /) -> Job[P, T, T]: ...


@migration_hints(
    task="@app.job",
    actor="@app.job",
    enqueue=_ENQUEUE_HINT,
    send_task=_ENQUEUE_HINT,
    AsyncResult="app.handle(id)",
)
class App:
    """An application's jobs, hooks and middleware. It connects to Redis on first use.

    `url` defaults to `$REDIS_URL`, and then to `redis://localhost:6379/0`. `redis_timeout` is how
    long to wait for Redis to answer; each call is tried twice. `max_payload` is the size in bytes
    of the largest job or result that may be stored.

    The dead set keeps a job for `keep_dead`. It holds any number of jobs unless `max_dead` is set.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        redis_timeout: Duration = TIMEOUT,
        max_payload: int = 16 * 2**20,
        keep_dead: Duration = timedelta(days=180),
        max_dead: int | None = None,
        **misspelt: Never,
    ) -> None:
        if misspelt:
            name = next(iter(misspelt))
            hint = suggest(name, ["url", *(App.__init__.__kwdefaults__ or ())])
            raise ArgumentError(f"App has no option {name!r}. {hint}")
        store = Store(url, positive_seconds("redis_timeout", redis_timeout))
        max_payload = whole_number("max_payload", max_payload, least=1)
        self.definitions: dict[str, Definition] = {}  # By name and by alias.
        self.producer = Producer(store, self.definitions, max_payload, features.ALL)
        self.keep_dead = positive_seconds("keep_dead", keep_dead)
        self.max_dead = None if max_dead is None else whole_number("max_dead", max_dead, least=1)
        self.hooks: dict[str, list[Hook]] = {event: [] for event in EVENTS}
        self.middleware: list[middleware.Middleware] = []
        self.schedules: dict[str, Periodic] = {}
        # Queues that workers serve by default, besides those that jobs name. An ordered set.
        self.queues: dict[str, None] = {}
        self._signatures_by_name: dict[str, Signature] = {}  # For jobs enqueued by name.
        self._running_workers = 0

    @overload
    def job(
        self, fn: Callable[P, Coroutine[Any, Any, T]], /, **options: Unpack[JobOptions]
    ) -> Job[P, Coroutine[Any, Any, T], T]: ...
    @overload
    def job(self, fn: Callable[P, T], /, **options: Unpack[JobOptions]) -> Job[P, T, T]: ...
    @overload
    def job(self, /, **options: Unpack[JobOptions]) -> _JobDecorator: ...

    def job(self, fn: Any = None, /, **options: Any) -> Any:
        """Define a `def` or `async def` as a job: `@app.job`, or `@app.job(queue="high")`.

        By default, the job is named `module.function`, uses the queue "default", is retried 25
        times, has no timeout and keeps no result. "Defining and enqueueing jobs" in the manual
        describes each option.

        Raises `ArgumentError` if an option is wrong, if the name is taken, or if the function has a
        parameter whose type cannot be stored.
        """
        checked = self.producer.option_parser.for_job(options)
        if fn is None:
            return lambda fn: self._define(fn, checked)
        return self._define(fn, checked)

    def _define(self, fn: Any, options: Options) -> Job[..., Any, Any]:
        if not callable(fn) or isinstance(fn, type | Job):
            raise ArgumentError(
                f"@app.job takes a function, not {fn!r}. Give options by keyword: name=..."
            )
        if not options.name:
            options = self.producer.option_parser.for_job({"name": default_name(fn)}, options)
        definition = Definition(fn, options)
        names = (definition.name, *options.aliases)
        taken = [name for name in names if name in self.definitions]
        if taken:
            raise ArgumentError(
                f"Two jobs go by the name {taken[0]!r}. Give one of them another with name=."
            )
        for feature in self.producer.features.all:
            make_tie = feature.define(definition, self.definitions.values())
            if make_tie is not None:
                definition.tie_makers[feature.kind] = make_tie
        self.definitions.update(dict.fromkeys(names, definition))
        return Job(self.producer, definition, options)

    def on(
        self, event: Literal["startup", "quiet", "shutdown", "error", "dead"]
    ) -> Callable[[F], F]:
        """Register a `def` or `async def` as a hook for a worker event: `@app.on("startup")`.

        Hooks for "error" and "dead" are called with `(context, error)`, and the others with no
        arguments.
        """
        hooks = self.hooks[checked_event(event)]

        def register(hook: F) -> F:
            if event == "startup":
                self._refuse_if_frozen('A "startup" hook')
            hooks.append(checked_hook(event, hook))
            return hook

        return register

    def around_run(self, fn: AroundRun) -> AroundRun:
        """Register a generator function as middleware around every run of a job.

        It is passed the `Context`, and its `yield` runs the job. If it returns before the `yield`,
        the job is skipped.
        """
        self.middleware.append(middleware.checked(fn))
        return fn

    def around_enqueue(self, fn: AroundEnqueue) -> AroundEnqueue:
        """Register a generator function as middleware around every enqueue.

        It is passed an `Outgoing`, and its `yield` stores the job. If it returns before the
        `yield`, the job is not enqueued.
        """
        self.producer.middleware.append(middleware.checked(fn))
        return fn

    def bind(
        self,
        name: str,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        **options: Unpack[EnqueueOptions],
    ) -> Call[Any]:
        """Return a `Call` of a job by its name, for a job that is defined elsewhere.

        The arguments must be plain JSON. The options are those of `job.using`.
        """
        _check_is_name(name)
        parser = self.producer.option_parser
        base = parser.for_job({"name": name})
        if known := self.definitions.get(name):
            base = parser.inherited(base.name, known.options)
            checked = parser.for_enqueue(options, base, known.options)
        else:
            checked = parser.for_enqueue(options, base)
        _check_containers(args, kwargs)

        signature = self._signatures_by_name.get(name)
        if signature is None:
            signature = Signature(name, lambda *args, **kwargs: None)
            self._signatures_by_name[name] = signature
        template = JobTemplate(self.producer, signature, checked)
        return Call(template, tuple(args), dict(kwargs or {}))

    def push(
        self,
        name: str,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        **options: Unpack[EnqueueOptions],
    ) -> Handle[Any]:
        """Enqueue a job by its name, such as one that is defined in Ruby, and return its handle.

        The arguments must be plain JSON. The options are those of `job.using`.
        """
        return self.bind(name, args, kwargs, **options).enqueue()

    async def apush(
        self,
        name: str,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        **options: Unpack[EnqueueOptions],
    ) -> Handle[Any]:
        """The async version of `push`."""
        return await self.bind(name, args, kwargs, **options).aenqueue()

    def handle(self, id: str) -> Handle[Any]:
        """Return the handle of a job that was enqueued earlier, or by another process."""
        if not isinstance(id, str) or not id.isprintable() or not id:
            raise ArgumentError(f"A job's id is the text in handle.id, not {id!r}.")
        return Handle(self.producer, id)

    def batch(
        self,
        *,
        on_success: Call[Any] | None = None,
        on_complete: Call[Any] | None = None,
        on_dead: Call[Any] | None = None,
        description: str = "",
        detached: bool = False,
        session: Any = None,
        transactional: bool = True,
    ) -> Batch:
        """Return a new batch, to fill in a `with` block.

        `on_success` is enqueued when every member has succeeded, `on_complete` when every member
        has ended in any way, and `on_dead` when the first member is dead. Each is enqueued at most
        once.

        A batch that is opened in another batch's block or member becomes part of that batch, unless
        it is `detached`. `session` and `transactional` mean the same as in `job.using`, and apply
        to all the batch's jobs.
        """
        callbacks = {"on_success": on_success, "on_complete": on_complete, "on_dead": on_dead}
        options = self.producer.option_parser.for_enqueue(
            {"session": session, "transactional": transactional}
        )
        return Batch(
            self.producer,
            callbacks=callbacks,
            description=str(description),
            detached=flag("detached", detached),
            session=session_of(options),
        )

    def chain(self, *stages: Stage, detached: bool = False) -> Chain:
        """Return a chain, whose stages run one after another.

        A stage is a call, or a list of calls that run in parallel. `detached` means the same as in
        `batch`.
        """
        return Chain(self.producer, stages, flag("detached", detached))

    def periodic(
        self, call: Call[Any], when: str | Duration, *, tz: "str | ZoneInfo | None" = None
    ) -> None:
        """Have the workers enqueue `call` on a schedule.

        `when` is a cron expression, or an interval in seconds or as a `timedelta`. A cron
        expression is in UTC unless `tz` is given.
        """
        from .features.periodic.call import Periodic  # It loads the cron library.

        periodic = Periodic(checked_call(self.producer, call), when, tz)
        periodic.check_replaces(self.schedules.get(periodic.id))
        if periodic.id not in self.schedules:
            self._refuse_if_frozen("A periodic call")
        self.schedules[periodic.id] = periodic

    def enqueue_all(self, calls: Iterable[Call[Any]]) -> int:
        """Enqueue calls of any jobs, in chunks, and return how many were stored."""
        return self.producer.store.run(Bulk(self.producer).calls(calls))

    async def aenqueue_all(self, calls: Iterable[Call[Any]] | AsyncIterable[Call[Any]]) -> int:
        """The async version of `enqueue_all`. `calls` may also be an async iterable."""
        bulk = Bulk(self.producer)
        return await bulk.stream(bulk.calls, calls)

    @cached_property
    def admin(self) -> "Admin":
        """The `Admin` that inspects and changes this app's jobs, queues and workers."""
        from .admin import Admin

        return Admin(self.producer.store, self.definitions)

    def _freeze(self) -> None:
        """Note that a worker in this process has read the startup hooks and periodic calls."""
        self._running_workers += 1

    def _unfreeze(self) -> None:
        self._running_workers -= 1

    def _refuse_if_frozen(self, what: str) -> None:
        if self._running_workers:
            raise Error(
                f"{what} cannot be added now, because this app's worker has already started. "
                "Register it in a module that is imported with the app."
            )

    def __repr__(self) -> str:
        return f"<App {self.producer.store.address}>"


def _check_is_name(name: object) -> None:
    """Raise `ArgumentError` if a job or a function was passed in place of a job's name."""
    if callable(name):
        function = getattr(name, "__name__", "job")
        hint = "Write" if isinstance(name, Job) else "Decorate it with @app.job, and write"
        raise ArgumentError(
            "This takes a job's name, not its function. "
            f"{hint} {function}.enqueue(...) or .bind(...)."
        )


def _check_containers(args: object, kwargs: object) -> None:
    if not isinstance(args, list | tuple):
        raise ArgumentError(
            f"args must be a list, not {type(args).__name__}. Write a single one as [value]."
        )
    if kwargs is None:
        return
    if not isinstance(kwargs, Mapping) or any(type(key) is not str for key in kwargs):
        raise ArgumentError("kwargs must be a dict with strings for keys.")
