"""The life of one worker: start, quiet, drain, stop by a deadline."""

import math
import threading
from collections.abc import Iterable
from contextlib import suppress
from queue import Empty, SimpleQueue
from time import monotonic

import msgspec
import psutil

from ..app import App
from ..core import logs
from ..core.board import RSS, STUCK_AFTER, WATCHED, Board
from ..core.hooks import Hook
from ..core.logs import log
from ..core.run import Host, Run
from ..core.settings import Settings
from .dispatcher import Dispatcher
from .loop import Loop
from .report import Report, new_identity
from .slots import Slots
from .stacks import log_stacks, stack_of

BOOT_PATIENCE = 10.0
_UNWIND = 0.5  # For interrupted jobs to run their `finally` blocks.
_HOOKS = 1.0  # For the shutdown hooks, when the jobs have used up all the time.
_REMOTE = {"remote TSTP": "quiet", "remote TERM": "stop", "remote QUIT": "drain", "remote TTIN": "dump"}


class Owner:
    """Whoever runs an engine: a program that embeds it, or a process under a supervisor."""

    embedded = True
    reaps = False  # Whether jobs that still run at the end will be put back once the process is gone.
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


class Engine:
    """`run` blocks. `order` may be called from any thread, or from a signal handler."""

    def __init__(self, app: App, settings: Settings, owner: Owner, board: Board | None = None) -> None:
        named = (job.options.queue for job in app.definitions.values())
        own_queues = dict.fromkeys(["default", *named, *app.queues], 1)
        self.settings = msgspec.structs.replace(settings, queues=settings.queues or own_queues)
        self.host = Host(new_identity(), app.producer)
        self.loop = Loop()
        self._app, self._owner, self._board = app, owner, board or Board(settings.concurrency)
        self._orders: SimpleQueue[str] = SimpleQueue()
        self._deadline: float | None = None  # Set once the worker is to end.
        self._draining = False
        self._stuck: set[int] = set()
        self._quiet_hooks: threading.Thread | None = None

    def order(self, order: str) -> None:
        """One of "quiet", "drain", "retire" (quiet, then end), "stop", "hurry" (stop now) and "dump"."""
        self._orders.put(order)

    def run(self) -> None:
        """Raises if the worker could not start or could not go on."""
        logs.tag_records()
        for definition in self._app.definitions.values():
            definition.signature.check()
            if definition.is_async:
                self.loop.get()
        try:
            for hook in self._hooks("startup"):
                self.loop.settle(hook())
            self._assemble()
            try:
                self._watch()
            finally:
                self._wind_down()
        finally:
            self.loop.close(_UNWIND)
        if self._dispatcher.failure is not None:
            raise self._dispatcher.failure

    @property
    def unfinished(self) -> bool:
        """Whether, after `run`, jobs are still running on their threads."""
        return bool(self._board.running())

    def _assemble(self) -> None:
        app, settings, board, owner = self._app, self.settings, self._board, self._owner
        self._slots = slots = Slots(app, settings.concurrency, self.host, board, self.loop)
        report = Report(self.host, settings, owner.embedded)
        self._dispatcher = Dispatcher(app, settings, self.host, slots, board, report, self.order, owner.patience)

    def _watch(self) -> None:
        while not self._orders.empty():  # What came during boot holds before the first claim.
            self._obey(self._orders.get())
        process, measured = psutil.Process(), monotonic()
        self._board.status[RSS] = rss = process.memory_info().rss
        self._owner.admit(rss)
        if self._deadline is None:
            self._dispatcher.start()
        alarms = any(job.options.timeout for job in self._app.definitions.values())
        while True:
            now = self._board.status[WATCHED] = monotonic()
            runs = self._slots.running()
            for run in runs:
                if not run.started:
                    self._slots.restart_task(run)
                if run.alarm is not None and run.alarm.deadline <= now:
                    run.alarm.ring()
                if run.halt != "shutdown" and run.claim not in self._stuck and self._is_stuck(run):
                    self._report_stuck(run)
            if now - measured >= 0.2:
                self._board.status[RSS], measured = process.memory_info().rss, now
            self._owner.watch(len(runs), self.host.stopping or self._draining)
            if self._deadline is not None and (now >= self._deadline or not self._awaited(runs)):
                return
            with suppress(Empty):
                self._obey(self._orders.get(timeout=0.02 if self._deadline else 0.05 if alarms else 0.25))

    def _awaited(self, runs: list[Run]) -> bool:
        """Whether any job is worth waiting for, as one that is stuck past its timeout is not."""
        return any(not (self._owner.reaps and run.claim in self._stuck) for run in runs)

    def _is_stuck(self, run: Run) -> bool:
        return 0 < self._board.deadlines[run.slot] < monotonic() - STUCK_AFTER and self._slots.runs[run.slot] is run

    def _report_stuck(self, run: Run) -> None:
        self._stuck.add(run.claim)
        stack = stack_of(run, self._slots, self._board)
        log.error("The timeout has not ended %s, which is stuck in:\n%s", run.label, "\n".join(stack))
        self._owner.stuck(run.claim, stack)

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
            case "stop" | "failed":
                self._stop(self.settings.timeout)
            case "hurry":
                self._stop(0)
            case "dump":
                log_stacks(self._slots, self._board)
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
            log.info("Quiet: taking no more jobs, %d running", len(self._slots.running()))
            self._owner.notice("stopping")
            self._quiet_hooks = self._fire(self._hooks("quiet"), after=None)

    def _stop(self, within: float) -> None:
        self._quiet()
        self._deadline = min(self._deadline or math.inf, monotonic() + within)

    def _wind_down(self) -> None:
        self._stop(self.settings.timeout)
        deadline = self._deadline or 0.0
        if runs := self._slots.running():
            log.warning("Time is up: %d unfinished jobs go back to their queues", len(runs))
            self._slots.interrupt()
            unwound = monotonic() + _UNWIND
            while self._awaited(self._slots.running()) and monotonic() < unwound:
                threading.Event().wait(0.01)
        self._owner.notice("ending")
        if hooks := self._fire(self._hooks("shutdown"), after=self._quiet_hooks):
            hooks.join(max(deadline - monotonic(), _HOOKS))
            if hooks.is_alive():
                log.warning("The quiet and shutdown hooks have not finished in time, and are cut short")
        # A job that still runs must not start elsewhere before this process is gone, if that can be helped.
        self._dispatcher.end(deadline, leave=not (self._owner.reaps and self._slots.running()))
        self._slots.close()
        log.info("Stopped")
        logs.flush()

    def _hooks(self, event: str) -> list[Hook]:
        return self._app.hooks[event] if self._owner.runs_hooks else []

    def _fire(self, hooks: Iterable[Hook], after: threading.Thread | None) -> threading.Thread | None:
        """Call hooks on a thread, so that one that hangs cannot hold up the deadline."""

        def call() -> None:
            if after is not None:
                after.join()
            for hook in hooks:
                try:
                    self.loop.settle(hook())
                except BaseException:
                    log.exception("The hook %s failed", getattr(hook, "__qualname__", hook))

        if not hooks:
            return after
        thread = threading.Thread(target=call, name="sidework-hooks", daemon=True)
        thread.start()
        return thread
