"""`Jobs`, which records what an app enqueues and runs it when the test asks."""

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
from .commits import OutboxCommits
from .fake.jobs import FakeJobs
from .fake.store import FakeStore, admin_refused
from .matching import Matcher, RecordFilters, Which
from .record import Record
from .redirect import checked_app, redirected

_DEFAULT_MAX_RUNS = 10_000


class DrainOptions(TypedDict, total=False):
    """The options of `Jobs.drain`."""

    queue: str
    scheduled: bool
    retries: bool
    raise_errors: bool
    interrupt_after: int
    interrupt_every: int
    lifecycle: bool
    max_runs: int


class Jobs:
    """Records an app's jobs in memory, and runs them when a test asks.

    Inside `with Jobs(app) as jobs:`, the app does not connect to Redis, and no job runs until you
    call `drain`. The `sidework_jobs` fixture provides one.

    Limits are recorded but not enforced, and `app.admin` and `Worker` raise `Error`. To test
    those, use the `sidework_server` or `sidework_worker` fixture, or `Server`.

    In each method, `which` selects jobs. It is a job, a job's name, or a call made with
    `job.bind(...)`, which also compares the arguments. By default, every job matches.
    """

    def __init__(self, app: App) -> None:
        self._app = checked_app(app)
        self._fake = FakeStore(FakeJobs(app.definitions))
        self._lock = self._fake.verbs.lock
        self._commits = OutboxCommits(app)
        self._exit = ExitStack()
        self._loop: EventLoop | None = None  # None outside the `with` block.

    def __enter__(self) -> Self:
        self._exit.enter_context(redirected(self._app, self._fake.store))
        self._exit.enter_context(admin_refused(self._app))
        self._exit.enter_context(self._commits)
        self._loop = EventLoop()
        self._exit.callback(self._loop.close, 1.0)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._loop = None
        self._exit.close()

    def enqueued(self, which: Which = None, /, **filters: Unpack[RecordFilters]) -> list[Record]:
        """Return the matching jobs in the order of their enqueues, whether or not they have run."""
        return Matcher(self._app, which, filters).select(self._records())

    def assert_enqueued(
        self, which: Which = None, /, *, times: int = 1, **filters: Unpack[RecordFilters]
    ) -> Record:
        """Assert that exactly `times` matching jobs were enqueued, and return the last of them.

        The `AssertionError` lists the closest matches, and how each one differs.
        """
        __tracebackhide__ = True
        if times == 0:
            raise ArgumentError("times must be 1 or more. For none, use assert_not_enqueued.")
        matcher = Matcher(self._app, which, filters)
        times = whole_number("times", times, least=1)
        return matcher.assert_count(times, self._records())[-1]

    def assert_not_enqueued(self, which: Which = None, /, **filters: Unpack[RecordFilters]) -> None:
        """Assert that no matching job was enqueued."""
        __tracebackhide__ = True
        Matcher(self._app, which, filters).assert_count(0, self._records())

    def drain(self, which: Which = None, /, **options: Unpack[DrainOptions]) -> list[Record]:
        """Run the queued jobs one at a time, and any that they enqueue. Returns the jobs that ran.

        - `queue` runs only the jobs of that queue.
        - `scheduled=True` also runs delayed and snoozed jobs, without waiting.
        - `retries=True` also retries failed jobs, without waiting.
        - `raise_errors=False` continues after a failure. By default, `drain` raises a job's error
          unless it is going to retry that job.
        - `interrupt_after=n` interrupts a job after n items or checkpoints, as a deploy would, and
          ends the drain.
        - `interrupt_every=n` interrupts a job after every n items or checkpoints, and resumes it.
        - `lifecycle=False` skips the startup, quiet and shutdown hooks.
        - `max_runs` is the number of runs after which `drain` raises `AssertionError`, because the
          jobs seem never to end. The default is 10,000.
        """
        __tracebackhide__ = True
        return self._drain(which, options, self._loop)

    async def adrain(self, which: Which = None, /, **options: Unpack[DrainOptions]) -> list[Record]:
        """The async version of `drain`.

        Async jobs and hooks run on the running event loop, and sync ones on another thread.
        """
        __tracebackhide__ = True
        loop = None if self._loop is None else EventLoop(asyncio.get_running_loop())
        return await asyncio.to_thread(self._drain, which, options, loop)

    def advance(self, duration: Duration) -> None:
        """Move the clock forward by `duration`. This affects only due times and expiry."""
        self._commits.commit()
        self._jobs.clock_offset += seconds("The time to advance by", duration)

    def fire(self, which: Which = None, /) -> list[Record]:
        """Enqueue the matching periodic calls, as their schedules would. Returns the new jobs.

        Raises `AssertionError` if no periodic call matches.
        """
        matcher = Matcher(self._app, which, {})
        jobs = self._jobs
        ticks = self._fake.verbs.ticks
        ticks.clear()
        for periodic in self._app.schedules.values():
            self._fake.run(periodic.fire(jobs.now()))
        calls = [Record(raw, self._app.definitions) for _, raw in ticks]
        if not matcher.select(calls):
            raise AssertionError(
                f"No periodic call is registered for {matcher}. The app has: {calls or 'none'}."
            )
        with self._lock:
            count_before = len(jobs.records)
            for call, (route, raw) in zip(calls, ticks, strict=True):
                if matcher.matches(call):
                    jobs.enqueue_periodic(route, raw)
            return list(jobs.records.values())[count_before:]

    def clear(self) -> None:
        """Forget every job, lock, batch and result."""
        self._commits.commit()
        self._fake.verbs.jobs = FakeJobs(self._app.definitions)

    @property
    def _jobs(self) -> FakeJobs:
        return self._fake.verbs.jobs

    def _records(self) -> list[Record]:
        self._commits.commit()
        with self._lock:
            self._jobs.promote()
            return list(self._jobs.records.values())

    def _drain(
        self, which: Which, options: Mapping[str, Any], loop: EventLoop | None
    ) -> list[Record]:
        __tracebackhide__ = True
        _check_drain_options(options)
        if loop is None:
            raise Error("Jobs records and runs only inside its block: with Jobs(app) as jobs: ...")
        filters = {"queue": options["queue"]} if "queue" in options else {}
        matcher = Matcher(self._app, which, filters)
        hooks = self._app.hooks if options.get("lifecycle", True) else {}
        _call_hooks(hooks.get("startup", ()), loop)
        try:
            return self._run_all(matcher, options, loop)
        finally:
            _call_hooks((*hooks.get("quiet", ()), *hooks.get("shutdown", ())), loop)

    def _run_all(
        self, matcher: Matcher, options: Mapping[str, Any], loop: EventLoop
    ) -> list[Record]:
        __tracebackhide__ = True
        jobs = self._jobs
        ran: dict[Record, None] = {}  # An ordered set.
        runs_left = options.get("max_runs", _DEFAULT_MAX_RUNS)
        interrupt_after = options.get("interrupt_after") or options.get("interrupt_every")
        while True:
            self._commits.commit()
            with self._lock:
                record = self._next_job(matcher, options, ran)
                if record is None:
                    return list(ran)
                if runs_left == 0:
                    raise AssertionError(
                        f"The drain does not end: {record!r} is next. "
                        "If the jobs do end eventually, increase max_runs."
                    )
                runs_left -= 1
                if not jobs.claim(record):
                    continue
                attempt = Attempt(self._app, jobs, self._commits, record, interrupt_after)
            attempt.execute(loop)
            with self._lock:
                jobs.finish(attempt.run)
            ran[record] = None
            if record.error is not None and _should_raise(record, options):
                record.error.add_note(
                    f"Raised by {record!r}. "
                    "To go on after a failure, drain with raise_errors=False."
                )
                raise record.error
            if attempt.run.worker.stopping and "interrupt_after" in options:
                return list(ran)

    def _next_job(
        self, matcher: Matcher, options: Mapping[str, Any], ran: Mapping[Record, None]
    ) -> Record | None:
        """Return the job to run next, or None if the drain is over."""
        pending = self._jobs.pending
        own_queues = {"default", *(job.options.queue for job in self._app.definitions.values())}

        def is_wanted(record: Record) -> bool:
            # Another program's job is skipped, unless a worker of this app would claim it.
            is_ours = record.definition is not None or record.queue in own_queues
            return is_ours and matcher.matches(record)

        def first_queued() -> Record | None:
            for record in pending.values():
                if record.state == "queued" and is_wanted(record):
                    return record
            return None

        def may_run_early(record: Record) -> bool:
            if record.state == "scheduled":
                allowed = options.get("scheduled")
            else:
                allowed = record.state == "retrying" and options.get("retries")
            # An unknown job would be retried for ever, so it gets one run in each drain.
            return bool(allowed) and not (record in ran and _is_unknown(record))

        if record := first_queued():
            return record
        self._jobs.promote()
        if record := first_queued():
            return record
        not_due = [each for each in pending.values() if may_run_early(each) and is_wanted(each)]
        return min(not_due, key=lambda each: each.due, default=None)


def _call_hooks(hooks: Iterable[Hook], loop: EventLoop) -> None:
    """Call each hook in an empty context, as a worker does. Skips an outbox sweeper's hooks."""
    for hook in hooks:
        if not getattr(hook, "needs_server", False):
            context = Context()
            context.run(loop.resolve, context.run(hook))


def _should_raise(record: Record, options: Mapping[str, Any]) -> bool:
    """Return whether the drain should raise the error of a job that has just failed."""
    if isinstance(record.error, KeyboardInterrupt):
        return True
    if not options.get("raise_errors", True):
        return False
    will_retry = record.state == "retrying" and options.get("retries") and not _is_unknown(record)
    return not will_retry


def _is_unknown(record: Record) -> bool:
    return "unknown_since" in record.payload


def _check_drain_options(options: Mapping[str, Any]) -> None:
    known = DrainOptions.__annotations__
    for name, value in options.items():
        if name not in known:
            raise ArgumentError(f"drain has no option {name!r}. {suggest(name, known)}")
        if known[name] is int:
            whole_number(name, value, least=1)
        if known[name] is bool and not isinstance(value, bool):
            raise ArgumentError(f"{name} must be True or False, not {value!r}.")
    if "interrupt_after" in options and "interrupt_every" in options:
        raise ArgumentError(
            "interrupt_after ends the drain and interrupt_every continues it. Pass one of them."
        )
