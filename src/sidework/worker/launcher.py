"""The life of one worker: start, quiet, drain, stop by a deadline."""

import math
from contextlib import ExitStack, suppress
from queue import Empty, SimpleQueue
from time import monotonic, sleep

import msgspec
import psutil

from ..app import App
from ..core import logs
from ..core.logs import log
from ..core.run import Run, WorkerInfo
from ..core.settings import Settings
from ..ipc.shared_state import STUCK_AFTER, SharedState
from .abandoned import abandon, is_abandoned
from .event_loop import EventLoop
from .fetcher import Fetcher
from .lifecycle_hooks import LifecycleHooks
from .patching import refuse_monkey_patching
from .pool import SlotPool
from .process_info import ProcessInfo, new_identity
from .stacks import log_stacks, stack_of
from .stalls import Progress

BOOT_PATIENCE = 10.0
_UNWIND = 0.5  # For interrupted jobs to run their `finally` blocks.
_HOOKS = 1.0  # For the shutdown hooks, when the jobs have used up all the time.
_LAST_HOOKS = 0.25  # For a failed job's other hooks, when one has used up all the time.
_REMOTE = {
    "remote TSTP": "quiet",
    "remote TERM": "stop",
    "remote QUIT": "drain",
    "remote TTIN": "dump",
}


class Runtime:
    """Whoever runs an engine: a program that embeds it, or a process under a supervisor."""

    embedded = True
    reaps = (
        False  # Whether jobs that still run at the end will be put back once the process is gone.
    )
    runs_hooks = True
    patience = BOOT_PATIENCE

    def admit(self, rss: int) -> None:
        """Called with the process's size in bytes before the first claim. It may raise."""

    def notice(self, event: str) -> None:
        """Hear of "ready", "suspects", "dumped", "stopping", "ending", or "dismissed" if it left of its own accord."""

    def stuck(self, claim: int, stack: list[str]) -> None:
        """Hear of a job that its timeout has not ended."""

    def watch(self, busy: int, stopping: bool) -> None:
        """Called a few times a second."""


class Launcher:
    """`run` blocks. `order` may be called from any thread, or from a signal handler."""

    def __init__(
        self, app: App, settings: Settings, owner: Runtime, shared: SharedState | None = None
    ) -> None:
        self.settings = settings
        self.host = WorkerInfo(new_identity(), app.producer)
        self.loop = EventLoop()
        self._app, self._owner, self._shared = (
            app,
            owner,
            shared or SharedState(settings.concurrency),
        )
        self._orders: SimpleQueue[str] = SimpleQueue()
        self.deadline: float | None = None  # Set once the worker is to end.
        self._draining = False
        self._stuck: set[int] = set()
        self._measured_at = 0.0
        self._error_logged_at = -math.inf

    def order(self, order: str) -> None:
        """One of "quiet", "drain", "retire" (quiet, then end), "stop", "hurry" (stop now) and "dump"."""
        self._orders.put(order)

    def run(self) -> None:
        """Raises if the worker could not start or could not go on."""
        logs.tag_records()
        self._hooks = LifecycleHooks(self._app.hooks if self._owner.runs_hooks else {}, self.loop)
        with logs.relayed(self._time_left), ExitStack() as stack:
            stack.callback(self.loop.close, _UNWIND)
            stack.callback(self._hooks.finish, 0)
            try:
                self._hooks.start()
            finally:
                refuse_monkey_patching()  # A startup hook may have applied one.
            self._app._freeze()
            stack.callback(self._app._unfreeze)
            self._assemble()
            try:
                self._begin()
                self._watch()
            finally:
                self._wind_down()
        if self._dispatcher.failure is not None:
            raise self._dispatcher.failure

    @property
    def unfinished(self) -> bool:
        """Whether, after `run`, jobs are still running on their threads."""
        return bool(self._shared.running())

    @property
    def has_worked(self) -> bool:
        """Whether it got as far as taking jobs."""
        return self._shared.status.lease_renewed_at > 0

    def _assemble(self) -> None:
        """Build the worker's parts, from the app as the startup hooks have left it."""
        app, shared, owner = self._app, self._shared, self._owner
        jobs = list(app.definitions.values())
        for job in jobs:
            job.signature.check()
        own_queues = dict.fromkeys(
            ["default", *(job.options.queue for job in jobs), *app.queues], 1
        )
        queues = self.settings.queues or own_queues
        self.settings = settings = msgspec.structs.replace(self.settings, queues=queues)
        has_async = any(job.is_async for job in jobs)
        if has_async:
            self.loop.get()
        self._slots = slots = SlotPool(app, settings.concurrency, self.host, shared, self.loop)
        self._progress = Progress(slots, self.loop if has_async else None, shared)
        self._process = psutil.Process()
        report = ProcessInfo(self.host, settings, owner.embedded)
        self._dispatcher = Fetcher(
            app, settings, self.host, slots, shared, report, self.order, owner.patience
        )

    def _begin(self) -> None:
        while not self._orders.empty():  # What came during boot holds before the first claim.
            self._obey(self._orders.get())
        self._measure_memory()
        self._owner.admit(int(self._shared.status.rss))
        self._shared.note_watch_round(monotonic())
        if self.deadline is None:
            self._dispatcher.start()

    def _watch(self) -> None:
        """Check on the jobs and obey orders until it is time to end.

        No error ends this loop: the jobs would be requeued as at a deploy, and could cause it again.
        """
        alarms = any(job.options.timeout for job in self._app.definitions.values())
        while True:
            try:
                self._check_jobs()
            except BaseException as error:
                self._log_error(error)
            try:
                if self.deadline is not None and (
                    monotonic() >= self.deadline or not self._awaited(self._slots.running())
                ):
                    return
                with suppress(Empty):
                    pause = 0.02 if self.deadline else 0.05 if alarms else 0.25
                    self._obey(self._orders.get(timeout=pause))
            except BaseException as error:
                self._log_error(error)

    def _check_jobs(self) -> None:
        now, runs = monotonic(), self._slots.running()
        for run in runs:
            if not run.started:
                self._slots.restart_task(run)
            if run.alarm is not None and run.alarm.deadline <= now:
                run.alarm.ring()
            if (
                run.stop_reason != "shutdown"
                and run.claim not in self._stuck
                and self._is_stuck(run)
            ):
                self._report_stuck(run)
        if now - self._measured_at >= 0.2:
            self._measure_memory()
        self._progress.check(runs)
        self._owner.watch(len(runs), self.host.stopping or self._draining)
        self._shared.note_watch_round(
            monotonic()
        )  # Last, so that `/live` fails if every round does.

    def _measure_memory(self) -> None:
        self._measured_at = monotonic()
        with suppress(OSError, psutil.Error):  # With no descriptor free, the last reading stands.
            self._shared.status.rss = self._process.memory_info().rss

    def _log_error(self, error: BaseException) -> None:
        try:
            sleep(0.02)
            if monotonic() - self._error_logged_at >= 60:
                log.error("The worker's watch loop met an error, and goes on", exc_info=error)
                self._error_logged_at = monotonic()
        except Exception:
            return  # The same shortage may keep it from being logged.

    def _awaited(self, runs: list[Run]) -> bool:
        """Whether any job is worth waiting for, as one that is stuck past its timeout is not."""
        stuck = self._stuck if self._owner.reaps else ()
        return any(
            not is_abandoned(run) and (run.elapsed or run.claim not in stuck) for run in runs
        )

    def _is_stuck(self, run: Run) -> bool:
        return (
            0 < self._shared.deadlines[run.slot] < monotonic() - STUCK_AFTER
            and self._slots.runs[run.slot] is run
        )

    def _report_stuck(self, run: Run) -> None:
        stack = stack_of(run, self._slots, self._shared)
        log.error(
            "The timeout has not ended %s, which is stuck in:\n%s", run.label, "\n".join(stack)
        )
        self._owner.stuck(run.claim, stack)
        self._stuck.add(run.claim)

    def _obey(self, order: str) -> None:
        if (order == "idle" and not self._draining) or _REMOTE.get(order) in ("stop", "drain"):
            self._owner.notice("dismissed")
        order = _REMOTE.get(order, order)
        self.host.excused |= order in ("quiet", "stop", "hurry")
        match order:
            case "quiet":
                self._quiet()
                if self._draining:
                    self._stop(math.inf)
            case "drain" if not self.host.stopping:
                if not self._draining:
                    log.info("Draining: this worker ends when it has run what is in its queues now")
                self._draining = True
                self._dispatcher.set_mode("draining")
            case "drain" | "retire" | "idle":
                self._stop(math.inf)
            case "stop":
                self._stop(self.settings.timeout)
            case "hurry" | "failed":  # After a failure, no job's end could be stored.
                self._stop(0)
            case "dump":
                log_stacks(self._slots, self._shared)
                self._owner.notice("dumped")
            case "ready":
                self._log_start()
                self._owner.notice(order)
            case "suspects":
                self._owner.notice(order)

    def _log_start(self) -> None:
        settings = self.settings
        shown = [f"{name},{weight}" if weight else name for name, weight in settings.queues.items()]
        log.info(
            "Ready: %s on %s, queues: %s",
            "running suspects one at a time" if settings.alone else f"{settings.concurrency} slots",
            self._app.producer.store.address,
            " ".join(shown[:20]) + (f" and {len(shown) - 20} more" if len(shown) > 20 else ""),
        )

    def _quiet(self) -> None:
        if not self.host.stopping:
            self.host.stopping = True
            self._dispatcher.set_mode("quiet")
            self._owner.notice("stopping")
            self._hooks.fire("quiet")
            log.info("Quiet: taking no more jobs, %d running", len(self._slots.running()))

    def _stop(self, within: float) -> None:
        self.deadline = min(self.deadline or math.inf, monotonic() + within)
        self._quiet()

    def _time_left(self) -> float:
        """Seconds for a step of the shutdown, which gets some even when the deadline has passed."""
        return max((self.deadline or 0.0) - monotonic(), _UNWIND)

    def _wind_down(self) -> None:
        self._stop(self.settings.timeout)
        deadline = self.deadline or 0.0
        if runs := self._slots.running():
            why = "The worker has failed" if self._dispatcher.failure else "Time is up"
            if unfinished := sum(run.move is None for run in runs):
                log.warning("%s: %d unfinished jobs go back to their queues", why, unfinished)
            self._slots.interrupt()
            self._await_jobs(_UNWIND)
        self._owner.notice("ending")
        self._hooks.fire("shutdown")
        if not self._hooks.finish(max(deadline - monotonic(), _HOOKS)):
            log.warning("The quiet and shutdown hooks have not finished in time, and are cut short")
        self._give_up_jobs()
        # A job that still runs must not start elsewhere before this process is gone, if that can be helped.
        self._dispatcher.end(deadline, leave=not (self._owner.reaps and self._slots.running()))
        self._slots.close()
        log.info("Stopped")

    def _await_jobs(self, seconds: float) -> None:
        until = monotonic() + seconds
        while self._awaited(self._slots.running()) and monotonic() < until:
            sleep(0.01)

    def _give_up_jobs(self) -> None:
        """Keep the jobs that still run from ending, since their end could no longer be stored."""
        for run in self._slots.running():
            if self._owner.reaps:
                abandon(run)
                if (
                    is_abandoned(run)
                    and run.stop_reason == "timeout"
                    and run.claim not in self._stuck
                ):
                    self._report_stuck(run)
            elif not run.elapsed:
                run.stop_reason, run.stop_delivered = "shutdown", True
        if any(run.elapsed for run in self._slots.running()):  # It has ended, and is in its hooks.
            self._await_jobs(self._time_left())
            self._slots.skip_current_hooks()
            self._await_jobs(_LAST_HOOKS)
            self._slots.finish_failed()
