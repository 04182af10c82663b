"""Records what an app enqueues, and runs it when the test says so."""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from contextvars import Context
from typing import Any, Self, TypedDict, Unpack

from ..app import App
from ..core.errors import ArgumentError, Error, suggest
from ..core.hooks import Hook
from ..core.options import Duration, seconds, whole_number
from ..worker.event_loop import EventLoop
from .attempt import Attempt
from .commits import Commits
from .fake.jobs import Memory
from .fake.store import FakeStore, admin_refused, checked_app, redirected
from .matching import Filters, Match, Which
from .record import Record


class DrainOptions(TypedDict, total=False):
    """What `drain` takes."""

    queue: str
    scheduled: bool
    retries: bool
    raise_errors: bool
    interrupt_after: int
    interrupt_every: int
    lifecycle: bool
    max_runs: int


class Jobs:
    """Within `with Jobs(app) as jobs:` the app reaches no Redis, and nothing runs until `drain`."""

    def __init__(self, app: App) -> None:
        self._app = checked_app(app)
        self._stand_in = FakeStore(Memory(app.definitions))
        self._commits = Commits(app)
        self._exit = ExitStack()
        self._loop: EventLoop | None = None

    def __enter__(self) -> Self:
        self._exit.enter_context(redirected(self._app, self._stand_in.store))
        self._exit.enter_context(admin_refused(self._app))
        self._exit.enter_context(self._commits)
        self._loop = EventLoop()
        self._exit.callback(self._loop.close, 1.0)
        return self

    def __exit__(self, *failure: object) -> None:
        self._loop = None
        self._exit.close()

    def enqueued(self, which: Which = None, /, **filters: Unpack[Filters]) -> list[Record]:
        """The jobs that have been enqueued, in order, whether or not they have run since."""
        return list(filter(Match(self._app, which, filters), self._records()))

    def assert_enqueued(
        self, which: Which = None, /, *, times: int = 1, **filters: Unpack[Filters]
    ) -> Record:
        """Fail unless exactly so many jobs fit. Gives the last of them."""
        __tracebackhide__ = True
        if times == 0:
            raise ArgumentError("times must be 1 or more. For none, use assert_not_enqueued.")
        match = Match(self._app, which, filters)
        return match.exactly(whole_number("times", times, least=1), self._records())[-1]

    def assert_not_enqueued(self, which: Which = None, /, **filters: Unpack[Filters]) -> None:
        """Fail if any job fits."""
        __tracebackhide__ = True
        Match(self._app, which, filters).exactly(0, self._records())

    def drain(self, which: Which = None, /, **options: Unpack[DrainOptions]) -> list[Record]:
        """Run the queued jobs one by one, and those that they enqueue. Gives the jobs that ran.

        `scheduled` also runs delayed and snoozed jobs, and `retries` failed ones, without waiting. A job's
        error is raised here if no retry follows it, unless `raise_errors` is false. `interrupt_after=n` stops
        the drain as a deploy would, once a job has done n items or checkpoints; `interrupt_every=n` resumes
        the job each time. The startup, quiet and shutdown hooks are called unless `lifecycle` is false.
        """
        __tracebackhide__ = True
        return self._drain(which, options, self._loop)

    async def adrain(self, which: Which = None, /, **options: Unpack[DrainOptions]) -> list[Record]:
        """`drain`, with async jobs and hooks on the running event loop, and sync ones on another thread."""
        __tracebackhide__ = True
        return await asyncio.to_thread(
            self._drain, which, options, self._loop and EventLoop(asyncio.get_running_loop())
        )

    def advance(self, duration: Duration) -> None:
        """Let time pass for due times and expiry, and for nothing else."""
        self._commits.commit()
        self._memory.skew += seconds("The time to advance by", duration)

    def fire(self, which: Which = None, /) -> list[Record]:
        """Enqueue periodic calls as their next tick would: all of them, or those of one job or call."""
        match, memory, ticks = Match(self._app, which, {}), self._memory, self._stand_in.verbs.ticks
        ticks.clear()
        for periodic in self._app.schedules.values():
            self._stand_in.run(periodic.fire(memory.now()))
        calls = [Record(raw, self._app.definitions) for _, raw in ticks]
        if not any(map(match, calls)):
            raise AssertionError(
                f"No periodic call is registered for {match}. The app has: {calls or 'none'}."
            )
        with self._stand_in.verbs.lock:
            before = len(memory.records)
            for call, tick in zip(calls, ticks, strict=True):
                if match(call):
                    memory.tick(*tick)
            return list(memory.records.values())[before:]

    def clear(self) -> None:
        """Forget every job, lock, batch and result."""
        self._commits.commit()
        self._stand_in.verbs.memory = Memory(self._app.definitions)

    @property
    def _memory(self) -> Memory:
        return self._stand_in.verbs.memory

    def _records(self) -> list[Record]:
        self._commits.commit()
        with self._stand_in.verbs.lock:
            self._memory.promote()
            return list(self._memory.records.values())

    def _drain(
        self, which: Which, options: Mapping[str, Any], loop: EventLoop | None
    ) -> list[Record]:
        __tracebackhide__ = True
        _check(options)
        if loop is None:
            raise Error("Jobs records and runs only inside its block: with Jobs(app) as jobs: ...")
        match = Match(self._app, which, {"queue": options["queue"]} if "queue" in options else {})
        hooks = self._app.hooks if options.get("lifecycle", True) else {}
        _call_hooks(hooks.get("startup", ()), loop)
        try:
            return self._run_all(match, options, loop)
        finally:
            _call_hooks((*hooks.get("quiet", ()), *hooks.get("shutdown", ())), loop)

    def _run_all(self, match: Match, options: Mapping[str, Any], loop: EventLoop) -> list[Record]:
        __tracebackhide__ = True
        ran: dict[Record, None] = {}
        memory, lock = self._memory, self._stand_in.verbs.lock
        runs_left = options.get("max_runs", 10_000)
        while True:
            self._commits.commit()
            with lock:
                if (record := self._next(match, options, ran)) is None:
                    return list(ran)
                if (runs_left := runs_left - 1) < 0:
                    raise AssertionError(
                        f"The drain does not end: {record!r} is next. If it will, raise max_runs."
                    )
                if not memory.claim(record):
                    continue
                items = options.get("interrupt_after") or options.get("interrupt_every")
                attempt = Attempt(self._app, memory, self._commits, record, items)
            attempt.execute(loop)
            with lock:
                memory.settle(attempt.run)
            ran[record] = None
            if (error := record.error) is not None:
                goes_on = (
                    record.state == "retrying"
                    and options.get("retries")
                    and not _is_unknown(record)
                )
                if isinstance(error, KeyboardInterrupt) or (
                    options.get("raise_errors", True) and not goes_on
                ):
                    error.add_note(
                        f"Raised by {record!r}. To go on after a failure, drain with raise_errors=False."
                    )
                    raise error
            if attempt.run.worker.stopping and "interrupt_after" in options:
                return list(ran)

    def _next(
        self, match: Match, options: Mapping[str, Any], ran: Mapping[Record, None]
    ) -> Record | None:
        """Jobs of other programs stay where they are, unless a worker of this app would take them."""
        served = {"default", *(job.options.queue for job in self._app.definitions.values())}

        def wanted(record: Record) -> bool:
            return match(record) and (record.definition is not None or record.queue in served)

        def first_queued() -> Record | None:
            return next(
                (each for each in waiting.values() if each.state == "queued" and wanted(each)), None
            )

        waiting = self._memory.waiting
        if found := first_queued():
            return found
        self._memory.promote()
        early = {"scheduled": options.get("scheduled"), "retrying": options.get("retries")}
        later = (
            each
            for each in waiting.values()
            if early.get(each.state) and not (each in ran and _is_unknown(each))
        )
        return first_queued() or min(filter(wanted, later), key=lambda each: each.due, default=None)


def _call_hooks(hooks: Iterable[Hook], loop: EventLoop) -> None:
    """Call each in an empty context, as a worker does. An outbox's sweeper is left out."""
    for hook in hooks:
        if not getattr(hook, "needs_server", False):
            context = Context()
            context.run(loop.resolve, context.run(hook))


def _is_unknown(record: Record) -> bool:
    return "unknown_since" in record.payload


def _check(options: Mapping[str, Any]) -> None:
    for name in options.keys() - DrainOptions.__annotations__.keys():
        raise ArgumentError(
            f"drain has no option {name!r}. {suggest(name, DrainOptions.__annotations__)}"
        )
    for name in options.keys() & {"interrupt_after", "interrupt_every", "max_runs"}:
        whole_number(name, options[name], least=1)
    for name in options.keys() & {"scheduled", "retries", "raise_errors", "lifecycle"}:
        if not isinstance(options[name], bool):
            raise ArgumentError(f"{name} is True or False, not {options[name]!r}.")
    if "interrupt_after" in options and "interrupt_every" in options:
        raise ArgumentError(
            "interrupt_after ends the drain and interrupt_every goes on with it. Give one of them."
        )
