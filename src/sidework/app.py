"""The registry of an application's jobs, hooks and middleware."""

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
from .core.options import Duration, flag, positive_seconds, whole_number
from .enqueue.bulk import Bulk
from .enqueue.call import Call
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


class _JobDecorator(Protocol):
    @overload
    def __call__(
        self, fn: Callable[P, Coroutine[Any, Any, T]], /
    ) -> Job[P, Coroutine[Any, Any, T], T]: ...
    @overload
    def __call__(self, fn: Callable[P, T], /) -> Job[P, T, T]: ...


@migration_hints(
    **dict.fromkeys(("task", "actor"), "@app.job"),
    **dict.fromkeys(
        ("enqueue", "send_task"), "job.enqueue(...), or by a job's name, app.push(name, [...])"
    ),
    AsyncResult="app.handle(id)",
)
class App:
    """Holds the jobs, and connects to Redis on first use.

    `url` defaults to `$REDIS_URL`, and then to `redis://localhost:6379/0`. `redis_timeout` is how long to
    wait for Redis to answer; a call is tried twice. `max_payload` is in bytes. `dead` keeps a job for
    `keep_dead`, and holds any number of them unless `max_dead` is set.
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
        for name in misspelt:
            hint = suggest(name, ["url", *(App.__init__.__kwdefaults__ or ())])
            raise ArgumentError(f"App has no option {name!r}. {hint}")
        store = Store(url, positive_seconds("redis_timeout", redis_timeout))
        self.definitions: dict[str, Definition] = {}  # By name and by alias.
        self.producer = Producer(
            store, self.definitions, whole_number("max_payload", max_payload, least=1), features.ALL
        )
        self.keep_dead = positive_seconds("keep_dead", keep_dead)
        self.max_dead = None if max_dead is None else whole_number("max_dead", max_dead, least=1)
        self.hooks: dict[str, list[Hook]] = {event: [] for event in EVENTS}
        self.middleware: list[middleware.Middleware] = []
        self.schedules: dict[str, Periodic] = {}
        self.queues: dict[
            str, None
        ] = {}  # Those that workers serve by default, beside the ones that jobs name.
        self._foreign: dict[str, Signature] = {}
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
        """Decorates a `def` or `async def` as a job: `@app.job`, or `@app.job(queue="high", retry=5)`."""
        parser = self.producer.option_parser
        given = parser.for_job(options)

        def register(fn: Any) -> Job[..., Any, Any]:
            if not callable(fn) or isinstance(fn, type | Job):
                raise ArgumentError(
                    f"@app.job takes a function, not {fn!r}. Give options by keyword: name=..."
                )
            definition = Definition(
                fn, parser.for_job({"name": given.name or default_name(fn)}, given)
            )
            names = (definition.name, *given.aliases)
            for name in self.definitions.keys() & names:
                raise ArgumentError(
                    f"Two jobs go by the name {name!r}. Give one of them another with name=."
                )
            for feature in self.producer.features:
                make_tie = feature.define(definition, self.definitions.values())
                if make_tie is not None:
                    definition.tie_makers[feature.kind] = make_tie
            self.definitions.update(dict.fromkeys(names, definition))
            return Job(self.producer, definition, definition.options)

        return register if fn is None else register(fn)

    def on(
        self, event: Literal["startup", "quiet", "shutdown", "error", "dead"]
    ) -> Callable[[F], F]:
        """Decorates a hook, `def` or `async def`. Those of "error" and "dead" get `(context, error)`."""
        hooks = self.hooks[checked_event(event)]

        def register(hook: F) -> F:
            if event == "startup":
                self._refuse_if_frozen('A "startup" hook')
            hooks.append(checked_hook(event, hook))
            return hook

        return register

    def around_run(self, fn: AroundRun) -> AroundRun:
        """Decorates a generator function of a `Context`. Its `yield` runs the job; returning first skips it."""
        self.middleware.append(middleware.checked(fn))
        return fn

    def around_enqueue(self, fn: AroundEnqueue) -> AroundEnqueue:
        """Decorates a generator function of an `Outgoing`. Its `yield` stores the job; returning first skips it."""
        self.producer.middleware.append(middleware.checked(fn))
        return fn

    def bind(
        self,
        name: str,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        **options: Unpack[EnqueueOptions],
    ) -> Call[Any]:
        """A call of a job that is defined elsewhere, by its name. The arguments must be plain JSON."""
        if callable(name):
            own = getattr(name, "__name__", "job")
            cure = "Write" if isinstance(name, Job) else "Decorate it with @app.job, and write"
            raise ArgumentError(
                f"This takes a job's name, not its function. {cure} {own}.enqueue(...) or .bind(...)."
            )
        parser = self.producer.option_parser
        named = parser.for_job({"name": name})
        if known := self.definitions.get(name):
            checked = parser.for_enqueue(
                options, parser.inherited(named.name, known.options), known.options
            )
        else:
            checked = parser.for_enqueue(options, named)
        if not isinstance(args, list | tuple):
            raise ArgumentError(
                f"args must be a list, not a {type(args).__name__}. Write a single one as [value]."
            )
        if kwargs is not None and not (
            isinstance(kwargs, Mapping) and all(type(key) is str for key in kwargs)
        ):
            raise ArgumentError("kwargs must be a dict with strings for keys.")
        if (signature := self._foreign.get(name)) is None:
            signature = self._foreign[name] = Signature(name, lambda *args, **kwargs: None)
        return Call(JobTemplate(self.producer, signature, checked), tuple(args), dict(kwargs or {}))

    def push(
        self,
        name: str,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        **options: Unpack[EnqueueOptions],
    ) -> Handle[Any]:
        """Enqueue a job that is defined elsewhere, such as in Ruby, by its name."""
        return self.bind(name, args, kwargs, **options).enqueue()

    async def apush(
        self,
        name: str,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        **options: Unpack[EnqueueOptions],
    ) -> Handle[Any]:
        """`push`, for async code."""
        return await self.bind(name, args, kwargs, **options).aenqueue()

    def handle(self, id: str) -> Handle[Any]:
        """The handle of a job that was enqueued earlier, or elsewhere."""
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
        """A batch, to fill in a `with` block. Each callback is enqueued once at most.

        `on_success` follows when every member has succeeded, `on_complete` when every one has ended in any way,
        and `on_dead` when the first is dead. A batch opened in another's block or member is part of that one,
        unless it is `detached`. `session` and `transactional` are as for `job.using`, and hold for all its jobs.
        """
        callbacks = {"on_success": on_success, "on_complete": on_complete, "on_dead": on_dead}
        options = self.producer.option_parser.for_enqueue(
            {"session": session, "transactional": transactional}
        )
        return Batch(
            self.producer,
            None,
            callbacks,
            str(description),
            flag("detached", detached),
            session_of(options),
        )

    def chain(self, *stages: Stage, detached: bool = False) -> Chain:
        """Calls that run one after another, where a list of them runs side by side. It nests as a batch does."""
        return Chain(self.producer, stages, flag("detached", detached))

    def periodic(
        self, call: Call[Any], when: str | Duration, *, tz: "str | ZoneInfo | None" = None
    ) -> None:
        """Have the workers enqueue `call` by a cron expression, in UTC unless `tz` is given, or at an interval."""
        from .features.periodic.call import Periodic

        periodic = Periodic(self.producer.own(call), when, tz)
        periodic.check_replaces(self.schedules.get(periodic.id))
        if periodic.id not in self.schedules:
            self._refuse_if_frozen("A periodic call")
        self.schedules[periodic.id] = periodic

    def enqueue_all(self, calls: Iterable[Call[Any]]) -> int:
        """Enqueue calls of any jobs, a chunk at a time. Gives the count."""
        return self.producer.store.run(Bulk(self.producer).calls(calls))

    async def aenqueue_all(self, calls: Iterable[Call[Any]] | AsyncIterable[Call[Any]]) -> int:
        """`enqueue_all`, for async code."""
        bulk = Bulk(self.producer)
        return await bulk.stream(bulk.calls, calls)

    @cached_property
    def admin(self) -> "Admin":
        """Shows and changes the jobs, queues and workers in Redis."""
        from .admin import Admin

        return Admin(self.producer.store, self.definitions)

    def _freeze(self) -> None:
        # A worker in this process has read the startup hooks and the periodic calls.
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
