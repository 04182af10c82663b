"""The slots of a worker. Claimed jobs start in order, as many at once as there are slots.

A slot takes one job after another, and hands each to the runner of its kind (see `runners/`).
Nothing here takes a lock: each step is one atomic operation on a list or a deque.
"""

from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from enum import Enum, auto
from time import monotonic

from ..app import App
from ..core.active_job import unwrapped
from ..core.definition import Definition
from ..core.payload import LARGE, UNREADABLE, parse, skim
from ..core.run import Run, WorkerInfo
from ..ipc.shared_state import SharedState
from ..storage.claims import Claim
from .event_loop import EventLoop
from .executor import NO_JOB, NO_PAYLOAD, Executor
from .job_logger import log_error
from .runners import KINDS
from .runners.base import Runner
from .stacks import Stack

_SHORTAGE_LOG_INTERVAL = 30.0


class WakeOn(Enum):
    """What the pool wakes the fetcher for."""

    NOTHING = auto()
    IDLE_SLOT = auto()
    ANY_END = auto()


_ANY_END = WakeOn.ANY_END  # Read after every job, and a global is faster than an enum's attribute.


class SlotPool:
    """Runs the jobs that the fetcher submits, and keeps the finished runs for it to take.

    The methods are in three groups, by who calls them: the fetcher, the launcher and the runners.
    """

    def __init__(
        self, app: App, size: int, worker: WorkerInfo, shared: SharedState, loop: EventLoop
    ) -> None:
        self.size = size
        self.start_failed_at = 0.0  # When a runner last failed to start a job.
        self._definitions = app.definitions
        self._worker = worker
        self._waiting: deque[Claim] = deque()
        self._finished: list[Run] = []
        self._runs: list[Run | None] = [None] * size
        self._claims = shared.claims  # By slot, for the supervisor to read.
        self._free_slots = list(reversed(range(size)))
        self._wake_on = WakeOn.NOTHING
        self._wake_fetcher: Callable[[], None] = lambda: None
        self._log_shortage_at = 0.0
        executor = Executor(app, shared, loop)
        self._runners = [kind(self, executor, shared, loop) for kind in KINDS]
        self._runner_of: dict[Definition, Runner] = {}

    def running(self) -> list[Run]:
        """Return the runs that hold a slot."""
        return [run for run in self._runs if run is not None]

    def holds(self, run: Run) -> bool:
        """Return whether a run still has its slot."""
        return self._runs[run.slot] is run

    # For the fetcher.

    def submit(self, claims: Collection[Claim]) -> None:
        """Add jobs to those that wait for a slot. `start_jobs` starts them."""
        self._waiting.extend(claims)

    def start_jobs(self) -> None:
        """Start the first waiting job, if a slot is free.

        Its runner then starts the next, so that few threads wake for quick jobs.
        """
        if (run := self.take_job()) is not None:
            self.hand_over(run)

    def waiting_count(self) -> int:
        """Return how many jobs wait for a slot."""
        return len(self._waiting)

    def finished_count(self) -> int:
        """Return how many runs `take_finished` would return."""
        return len(self._finished)

    def take_finished(self) -> list[Run]:
        """Remove and return the runs that have ended."""
        runs = self._finished[:]
        del self._finished[: len(runs)]  # The slots may have added more since the copy.
        return runs

    def withdraw_waiting(self) -> Iterator[Claim]:
        """Remove and yield the jobs that wait for a slot, the newest first.

        They are removed one at a time, so that an error in the caller leaves the rest waiting.
        """
        with suppress(IndexError):
            while True:
                yield self._waiting.pop()

    def oldest_unstarted(self) -> Run | None:
        """Return a job that has a slot but has not begun, the oldest of its runner's."""
        for runner in self._runners:
            if (run := runner.oldest_unstarted()) is not None:
                return run
        return None

    def withdraw_unstarted(self) -> list[Run]:
        """Free the slots of the jobs that have not begun, and return those jobs, newest first."""
        runs = [run for runner in self._runners for run in runner.withdraw_unstarted()]
        for run in runs:
            self._clear(run.slot)
            self._free_slots.append(run.slot)
        return runs

    def cancel(self, claims: Collection[int]) -> None:
        """Stop the running jobs that a user has cancelled."""
        for run in self.running():
            if run.claim in claims and run.stop_reason is None:
                run.stop_reason = "cancelled"
                run.runner.cancel(run)

    def fence(self, claims: Collection[int]) -> list[Run]:
        """Mark the running jobs whose claims this worker has lost, and return them."""
        runs = [run for run in self.running() if run.claim in claims and run.move is None]
        for run in runs:
            run.stop_reason = "fenced"
        return runs

    def set_notifier(self, wake_fetcher: Callable[[], None]) -> None:
        """Set the function that wakes the fetcher. Any thread may call it."""
        self._wake_fetcher = wake_fetcher

    def notify_on(self, event: WakeOn) -> None:
        """Wake the fetcher once, the next time that `event` happens."""
        self._wake_on = event

    # For the launcher.

    def check(self) -> None:
        """Let each runner act on what is overdue. Call it a few times a second."""
        for runner in self._runners:
            runner.check(self._runs_of(runner))

    def stacks(self) -> Iterator[Stack]:
        """Yield the stack of every thread and task."""
        for runner in self._runners:
            yield from runner.stacks(self._runs_of(runner))

    def interrupt(self) -> None:
        """Stop the running jobs as far as Python allows, because the worker is about to exit."""
        for run in self.running():
            if run.stop_reason is None and run.move is None:
                run.stop_reason = "shutdown"
                run.stop_delivered = True
                run.runner.interrupt(run)

    def skip_current_hooks(self) -> None:
        """Move each failed job on to its next hook, because the worker is about to exit."""
        for runner in self._runners:
            runner.skip_current_hooks(self._runs_of(runner))

    def finish_failed(self) -> None:
        """Report the end of each failed job that is still in its hooks, or it would run again."""
        for run in self.running():
            if run.move is not None and self.holds(run):
                self._clear(run.slot)
                self._finished.append(run)  # Redis ignores the move if the slot reports it too.

    def close(self) -> None:
        """Let the runners release their threads."""
        for runner in self._runners:
            runner.close()

    # For the runners. `runners.base.Slots` describes these methods.

    def take_job(self) -> Run | None:
        while self._waiting and not self._worker.stopping:
            try:
                slot = self._free_slots.pop()
            except IndexError:
                return None
            if (run := self.refill(slot, None)) is not None:
                return run
            self._free_slots.append(slot)
        return None

    def hand_over(self, run: Run) -> None:
        try:
            run.runner.start(run)
        except Exception:
            self._postpone(run)

    def refill(self, slot: int, finished: Run | None) -> Run | None:
        if finished is not None:
            self._finished.append(finished)
            if self._wake_on is _ANY_END:
                self._notify()
        if self._worker.stopping:
            self._clear(slot)
            return None
        try:
            claim, raw, queue, shard = self._waiting.popleft()
        except IndexError:
            self._clear(slot)
            return None
        self._claims[slot] = claim
        try:
            payload = parse(raw) if len(raw) < LARGE else skim(raw, self._definitions)
            job = self._definitions.get(payload.name)
            if job is None:
                payload = unwrapped(payload, self._definitions)
                job = self._definitions.get(payload.name, NO_JOB)
        except UNREADABLE:
            payload, job = NO_PAYLOAD, NO_JOB
        except Exception:
            log_error("A job in the queue %s could not be read", queue)
            payload, job = NO_PAYLOAD, NO_JOB
        try:
            runner = self._runner_of[job]
        except KeyError:
            runner = self._runner_of[job] = self._choose_runner(job)
        # By position, because keywords are slower and this runs for every job.
        run = Run(claim, raw, queue, shard, payload, job, self._worker, slot, runner)
        self._runs[slot] = run
        return run

    def leave(self, slot: int, following: Run | None) -> None:
        if following is not None:
            self.hand_over(following)
            return
        self._free_slots.append(slot)
        if self._waiting:
            self.start_jobs()  # A job came just now, and the fetcher saw no free slot.
        elif self._wake_on is not WakeOn.NOTHING:
            self._notify()

    def _clear(self, slot: int) -> None:
        self._claims[slot] = 0
        self._runs[slot] = None

    def _choose_runner(self, job: Definition) -> Runner:
        return next(runner for runner in self._runners if runner.accepts(job))

    def _runs_of(self, runner: Runner) -> list[Run]:
        return [run for run in self.running() if run.runner is runner]

    def _postpone(self, run: Run) -> None:
        """Free the slot of a job that cannot start. The fetcher soon requeues the job."""
        self._clear(run.slot)
        self._waiting.appendleft((run.claim, run.raw, run.queue, run.shard))
        self._free_slots.append(run.slot)
        now = self.start_failed_at = monotonic()
        if now >= self._log_shortage_at:
            self._log_shortage_at = now + _SHORTAGE_LOG_INTERVAL
            log_error("No thread or event loop can be started, so fewer jobs run until one can")

    def _notify(self) -> None:
        self._wake_on = WakeOn.NOTHING
        try:
            self._wake_fetcher()
        except Exception:
            log_error("The fetcher could not be woken, and will find the finished job by itself")
