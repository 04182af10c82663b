"""The lifecycle of one worker: it starts the parts, obeys commands, and stops by a deadline.

TERM arrives as `WorkerCommand.STOP` (ipc/signals.py). The worker goes quiet, and its running jobs
have `settings.timeout` seconds to finish. Then `_shut_down` interrupts the rest, which are requeued
without counting an attempt. A supervisor kills a worker that outlasts this (supervisor/monitor.py).
"""

import inspect
import math
from contextlib import ExitStack, suppress
from queue import Empty, SimpleQueue
from time import monotonic, sleep

import msgspec
import psutil

from ..app import App
from ..core import logs
from ..core.callables import is_async
from ..core.logs import log
from ..core.run import Run, WorkerInfo
from ..core.settings import Settings
from ..ipc.commands import WorkerCommand
from ..ipc.messages import Event
from ..ipc.shared_state import STUCK_AFTER, SharedState
from .event_loop import EventLoop
from .fetch_messages import FetchEvent, FetchMode, FetchReport, RemoteCommand
from .fetcher import Fetcher
from .guards.interpreter import guard_recursion_limit, import_ahead
from .guards.monkey_patching import refuse_monkey_patching
from .lifecycle_hooks import LifecycleHooks
from .pool import SlotPool
from .process_info import ProcessInfo, new_identity
from .stacks import log_stacks, user_lines
from .stalls import StallDetector

# The seconds that each step of a shutdown gets, even when the deadline has passed.
_UNWIND_TIME = 0.5  # For interrupted jobs to run their `finally` blocks.
_SHUTDOWN_HOOKS_TIME = 1.0
_LAST_HOOKS_TIME = 0.25  # For a failed job's other hooks, after one has used up all the time.

_MEMORY_INTERVAL = 0.2
_ERROR_LOG_INTERVAL = 60.0
_MAX_QUEUES_LOGGED = 20


class Runtime:
    """What a launcher runs in: a program that embeds it, or a process under a supervisor."""

    embedded = True
    requeues_after_exit = False  # Whether unfinished jobs are requeued once the process is gone.
    runs_hooks = True  # Whether to call the startup, quiet and shutdown hooks.
    boot_timeout = 10.0  # Seconds to wait for Redis at the start.

    def before_first_claim(self, rss: int) -> None:
        """Called with the process's resident size in bytes. It may raise to end the worker."""

    def on_event(self, event: Event) -> None:
        """Called at each change in the worker's lifecycle."""

    def on_stuck_job(self, claim: int, stack: list[str]) -> None:
        """Called once for a job that its timeout has failed to end."""

    def on_check(self, busy: int, stopping: bool) -> None:
        """Called a few times a second, with the number of running jobs."""


class Launcher:
    """One worker. `run` blocks until it has stopped, and `send` controls it meanwhile."""

    def __init__(
        self, app: App, settings: Settings, runtime: Runtime, shared: SharedState | None = None
    ) -> None:
        self.settings = settings
        self.worker = WorkerInfo(new_identity(), app.producer)
        self.loop = EventLoop()
        self.deadline: float | None = None  # Set once the worker is to stop. It may be infinite.
        self._app = app
        self._runtime = runtime
        self._shared = shared or SharedState(settings.concurrency)
        self._inbox: SimpleQueue[WorkerCommand | FetchReport] = SimpleQueue()
        self._draining = False
        self._stuck: set[int] = set()  # The claims of the jobs that were reported as stuck.
        self._memory_measured_at = 0.0
        self._error_logged_at = -math.inf

    def send(self, message: WorkerCommand | FetchReport) -> None:
        """Queue a message for the worker. Any thread or signal handler may call it."""
        self._inbox.put(message)

    def run(self) -> None:
        """Run the worker until it stops. Raises if it could not start or could not continue."""
        logs.tag_records()
        self._hooks = LifecycleHooks(self._app.hooks if self._runtime.runs_hooks else {}, self.loop)
        with logs.relayed(self._time_left), ExitStack() as stack:
            stack.callback(self.loop.close, _UNWIND_TIME)
            stack.callback(self._hooks.finish, 0)
            try:
                self._hooks.start()
            finally:
                refuse_monkey_patching()  # A startup hook may have applied a patch.
            self._app._freeze()
            stack.callback(self._app._unfreeze)
            self._build_parts()
            try:
                self._start_fetching()
                self._watch()
            finally:
                self._shut_down()
        if self._fetcher.failure is not None:
            raise self._fetcher.failure

    @property
    def has_unfinished_jobs(self) -> bool:
        """Whether jobs are still running on their threads after `run` has returned."""
        return bool(self._shared.running())

    @property
    def has_started(self) -> bool:
        """Whether the worker got as far as taking jobs."""
        return self._shared.status.lease_renewed_at > 0

    # Starting.

    def _build_parts(self) -> None:
        """Build the worker's parts, from the app as the startup hooks have left it."""
        app, shared = self._app, self._shared
        jobs = list(app.definitions.values())
        for job in jobs:
            job.signature.check()
        if not self.settings.queues:
            names = ["default", *(job.options.queue for job in jobs), *app.queues]
            self.settings = msgspec.structs.replace(self.settings, queues=dict.fromkeys(names, 1))

        # Get what jobs will need while there are still threads and descriptors to be had.
        import_ahead()
        guard_recursion_limit()
        if _needs_event_loop(app):
            self.loop.get()

        self._pool = SlotPool(app, self.settings.concurrency, self.worker, shared, self.loop)
        has_async_jobs = any(job.is_async for job in jobs)
        self._stalls = StallDetector(self._pool, self.loop if has_async_jobs else None, shared)
        self._process = psutil.Process()
        self._fetcher = Fetcher(
            app,
            self.settings,
            self.worker,
            self._pool,
            shared,
            ProcessInfo(self.worker, self.settings, self._runtime.embedded),
            self.send,
            self._runtime.boot_timeout,
        )

    def _start_fetching(self) -> None:
        while not self._inbox.empty():  # Commands from the boot apply before the first claim.
            self._handle(self._inbox.get())
        self._measure_memory()
        self._runtime.before_first_claim(int(self._shared.status.rss))
        self._shared.note_watch_round(monotonic())
        if self.deadline is None:
            self._fetcher.start()

    # The watch loop.

    def _watch(self) -> None:
        """Check the jobs and handle messages until it is time to shut down.

        No error ends this loop: the jobs would be requeued as in a deploy, and could cause the
        same error again.
        """
        has_timeouts = any(job.options.timeout for job in self._app.definitions.values())
        interval = 0.05 if has_timeouts else 0.25
        while True:
            try:
                self._check()
            except BaseException as error:
                self._log_watch_error(error)
            try:
                if self._is_time_to_shut_down():
                    return
                with suppress(Empty):
                    self._handle(self._inbox.get(timeout=0.02 if self.deadline else interval))
            except BaseException as error:
                self._log_watch_error(error)

    def _check(self) -> None:
        self._pool.check()
        runs = self._pool.running()
        for run in runs:
            if run.stop_reason != "shutdown" and self._is_stuck(run):
                self._report_stuck(run)
        if monotonic() - self._memory_measured_at >= _MEMORY_INTERVAL:
            self._measure_memory()
        self._stalls.check(runs)
        self._runtime.on_check(len(runs), self.worker.stopping or self._draining)
        # This comes last, so that `/live` fails if every round raises.
        self._shared.note_watch_round(monotonic())

    def _is_stuck(self, run: Run) -> bool:
        deadline = self._shared.deadlines[run.slot]
        return 0 < deadline < monotonic() - STUCK_AFTER and self._pool.holds(run)

    def _report_stuck(self, run: Run) -> None:
        if run.claim in self._stuck:
            return
        stack = user_lines(run.runner.frames(run))
        log.error(
            "The timeout has not ended %s, which is stuck in:\n%s", run.label, "\n".join(stack)
        )
        self._runtime.on_stuck_job(run.claim, stack)
        self._stuck.add(run.claim)

    def _measure_memory(self) -> None:
        self._memory_measured_at = monotonic()
        with suppress(OSError, psutil.Error):  # With no descriptor free, the last reading stands.
            self._shared.status.rss = self._process.memory_info().rss

    def _log_watch_error(self, error: BaseException) -> None:
        try:
            sleep(0.02)
            if monotonic() - self._error_logged_at >= _ERROR_LOG_INTERVAL:
                log.error("The worker's watch loop met an error, and goes on", exc_info=error)
                self._error_logged_at = monotonic()
        except Exception:
            return  # The same shortage may keep the error from being logged.

    # Commands, and the fetcher's reports.

    def _handle(self, message: WorkerCommand | FetchReport) -> None:
        match message:
            case WorkerCommand():
                self._obey(message)
            case RemoteCommand(command=command):
                if command in (WorkerCommand.STOP, WorkerCommand.DRAIN):
                    self._runtime.on_event(Event.LEAVING)
                self._obey(command)
            case FetchEvent.READY:
                self._log_ready()
                self._runtime.on_event(Event.READY)
            case FetchEvent.JOBS_QUARANTINED:
                self._runtime.on_event(Event.JOBS_QUARANTINED)
            case FetchEvent.IDLE:
                if not self._draining:
                    self._runtime.on_event(Event.LEAVING)
                self._stop_within(math.inf)
            case FetchEvent.FAILED:
                self._stop_within(0)  # No job's end could be stored any more.

    def _obey(self, command: WorkerCommand) -> None:
        if command in (WorkerCommand.QUIET, WorkerCommand.STOP, WorkerCommand.STOP_NOW):
            self.worker.stop_requested = True
        match command:
            case WorkerCommand.QUIET:
                self._quiet()
                if self._draining:
                    self._stop_within(math.inf)
            case WorkerCommand.DRAIN if not self.worker.stopping:
                self._drain()
            case WorkerCommand.DRAIN | WorkerCommand.RETIRE:
                self._stop_within(math.inf)
            case WorkerCommand.STOP:
                self._stop_within(self.settings.timeout)
            case WorkerCommand.STOP_NOW:
                self._stop_within(0)
            case WorkerCommand.DUMP_STACKS:
                log_stacks(self._pool.stacks())
                self._runtime.on_event(Event.STACKS_DUMPED)

    def _log_ready(self) -> None:
        settings = self.settings
        names = [f"{name},{weight}" if weight else name for name, weight in settings.queues.items()]
        queues = " ".join(names[:_MAX_QUEUES_LOGGED])
        if len(names) > _MAX_QUEUES_LOGGED:
            queues += f" and {len(names) - _MAX_QUEUES_LOGGED} more"
        capacity = f"{settings.concurrency} slots"
        if settings.isolated:
            capacity = "running quarantined jobs one at a time"
        log.info("Ready: %s on %s, queues: %s", capacity, self.worker.store.address, queues)

    def _drain(self) -> None:
        if not self._draining:
            log.info("Draining: this worker ends when it has run what is in its queues now")
        self._draining = True
        self._fetcher.set_mode(FetchMode.DRAINING)

    def _quiet(self) -> None:
        if self.worker.stopping:
            return
        self.worker.stopping = True
        self._fetcher.set_mode(FetchMode.QUIET)
        self._runtime.on_event(Event.STOPPING)
        self._hooks.fire("quiet")
        log.info("Quiet: taking no more jobs, %d running", len(self._pool.running()))

    def _stop_within(self, seconds: float) -> None:
        """Go quiet and set the deadline, unless an earlier one is set."""
        self.deadline = min(self.deadline or math.inf, monotonic() + seconds)
        self._quiet()

    # Shutting down.

    def _is_time_to_shut_down(self) -> bool:
        if self.deadline is None:
            return False
        return monotonic() >= self.deadline or not self._has_jobs_to_wait_for()

    def _has_jobs_to_wait_for(self) -> bool:
        """Return whether any job may still end. Stuck jobs are left to a supervisor, if any."""
        stuck = self._stuck if self._runtime.requeues_after_exit else ()
        return any(
            not run.abandoned and (run.elapsed or run.claim not in stuck)
            for run in self._pool.running()
        )

    def _shut_down(self) -> None:
        self._stop_within(self.settings.timeout)
        deadline = self.deadline or 0.0
        self._interrupt_jobs()
        self._runtime.on_event(Event.ENDING)
        self._hooks.fire("shutdown")
        if not self._hooks.finish(max(deadline - monotonic(), _SHUTDOWN_HOOKS_TIME)):
            log.warning("The quiet and shutdown hooks have not finished in time, and are cut short")
        self._abandon_jobs()
        self._wait_for_failure_hooks()
        # If possible, a job that still runs must not start elsewhere before this process is gone.
        keep_claims = self._runtime.requeues_after_exit and self._pool.running()
        self._fetcher.end(deadline, leave=not keep_claims)
        self._pool.close()
        log.info("Stopped")

    def _interrupt_jobs(self) -> None:
        runs = self._pool.running()
        if not runs:
            return
        if unfinished := sum(run.move is None for run in runs):
            why = "The worker has failed" if self._fetcher.failure else "Time is up"
            log.warning("%s: %d unfinished jobs go back to their queues", why, unfinished)
        self._pool.interrupt()
        self._wait_for_jobs(_UNWIND_TIME)

    def _abandon_jobs(self) -> None:
        """Keep the jobs that still run from ending, since their end could no longer be stored."""
        for run in self._pool.running():
            if self._runtime.requeues_after_exit:
                run.abandon()
                if run.abandoned and run.stop_reason == "timeout":
                    self._report_stuck(run)
            elif not run.elapsed:
                run.stop_reason = "shutdown"
                run.stop_delivered = True

    def _wait_for_failure_hooks(self) -> None:
        """Let the jobs that have ended finish their hooks, and report their ends in any case."""
        if any(run.elapsed for run in self._pool.running()):
            self._wait_for_jobs(self._time_left())
            self._pool.skip_current_hooks()
            self._wait_for_jobs(_LAST_HOOKS_TIME)
            self._pool.finish_failed()

    def _wait_for_jobs(self, seconds: float) -> None:
        until = monotonic() + seconds
        while self._has_jobs_to_wait_for() and monotonic() < until:
            sleep(0.01)

    def _time_left(self) -> float:
        """Return the seconds for a step of the shutdown, which gets some even past the deadline."""
        return max((self.deadline or 0.0) - monotonic(), _UNWIND_TIME)


def _needs_event_loop(app: App) -> bool:
    """Return whether any job or failure hook is async, even under a sync decorator."""
    functions = [*app.hooks["error"], *app.hooks["dead"]]
    for job in app.definitions.values():
        functions += [job.fn, *job.on_dead]
    return any(is_async(each) or is_async(inspect.unwrap(each)) for each in functions)
