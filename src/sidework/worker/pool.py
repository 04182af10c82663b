"""Starts claimed jobs in order, as many at once as there are slots.

A slot takes one job after another, and goes where each needs it: to a thread or to the event loop.
Nothing here takes a lock. Each step is one atomic operation on a list or a deque.
"""

import inspect
import threading
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from contextvars import Context
from enum import Enum, auto
from enum import Enum, auto
from queue import SimpleQueue
from time import monotonic
from typing import TYPE_CHECKING

from ..app import App
from ..core.active_job import unwrapped
from ..core.callables import is_async
from ..core.errors import Interrupted
from ..core.payload import LARGE, UNREADABLE, parse, parse_large
from ..core.run import Run, WorkerInfo
from ..core.threads import WorkerThread
from ..ipc.shared_state import SharedState
from ..storage.claims import Claim
from . import guards
from .beginning import NO_JOB, NO_PAYLOAD
from .ending import fail_internally
from .event_loop import EventLoop
from .executor import Executor
from .failure_hooks import Failure, SlotTaken
from .guards import log_error
from .timeouts import raise_in

if TYPE_CHECKING:
    import asyncio

_SHORTAGE_LOG_EVERY = 30.0


class WakeOn(Enum):
    """What the pool wakes the fetcher for."""

    NOTHING = auto()
    IDLE_SLOT = auto()
    ANY_END = auto()


_ANY_END = WakeOn.ANY_END  # Read after every job, and a global is faster than an enum's attribute.


class SlotPool:
    """The exchange adds to `ready` and calls `wake`, and it empties `finished`."""

    def __init__(
        self, app: App, count: int, host: WorkerInfo, shared: SharedState, loop: EventLoop
    ) -> None:
        self.size = count
        self.ready: deque[Claim] = deque()
        self.finished: list[Run] = []
        self._wake_on = WakeOn.NOTHING
        self._wake_fetcher: Callable[[], None] = lambda: None
        self.runs: list[Run | None] = [None] * count
        self.tasks: list[asyncio.Task[None] | None] = [None] * count
        # By claim, the jobs that the event loop has yet to begin. Whoever pops one decides its fate.
        self.awaiting_loop: dict[int, Run] = {}
        self._free = list(reversed(range(count)))
        self._idle_threads: list[SimpleQueue[Run | None]] = []
        self._closed = False
        self._definitions, self._host, self._shared, self._loop = (
            app.definitions,
            host,
            shared,
            loop,
        )
        self._claims = shared.claims
        self._executor = Executor(app, shared, loop)
        self.start_failed_at = 0.0  # When a job last found no thread or event loop to start on.
        self._log_shortage_at = 0.0
        self._overdue: deque[Failure] = deque()  # Their slots wait for a thread to go on with.
        self._prepare(app)

    def _prepare(self, app: App) -> None:
        """Get what jobs will need while there are still threads and descriptors to be had."""
        guards.import_ahead()
        guards.keep_recursion_limit()
        jobs = list(app.definitions.values())
        functions = [*app.hooks["error"], *app.hooks["dead"]]
        functions += [each for job in jobs for each in (job.fn, *job.on_dead)]
        if any(is_async(each) or is_async(inspect.unwrap(each)) for each in functions):
            self._loop.get()
        self._idle_threads.append(self._start_thread())

    def set_notifier(self, wake_fetcher: Callable[[], None]) -> None:
        """Set the function that wakes the fetcher. Any thread may call it."""
        self._wake_fetcher = wake_fetcher

    def notify_on(self, event: WakeOn) -> None:
        """Wake the fetcher once, the next time that `event` happens."""
        self._wake_on = event

    def submit(self, claims: Collection[Claim]) -> None:
        self.ready.extend(claims)

    def start_jobs(self) -> None:
        self.wake()

    def waiting_count(self) -> int:
        return len(self.ready)

    def finished_count(self) -> int:
        return len(self.finished)

    def take_finished(self) -> list[Run]:
        runs = self.finished[:]
        del self.finished[: len(runs)]
        return runs

    def withdraw_waiting(self) -> list[Claim]:
        claims = []
        with suppress(IndexError):
            while True:
                claims.append(self.ready.pop())
        return claims

    def oldest_unstarted(self) -> Run | None:
        return self.awaiting_loop.get(min(self.awaiting_loop, default=0))

    def withdraw_unstarted(self) -> list[Run]:
        return self.withdraw_from_loop()

    def wake_on(self, event: WakeOn) -> None:
        self.awaited = event

    def set_waker(self, waker: Callable[[], None]) -> None:
        self.notify = waker

    def running(self) -> list[Run]:
        return [run for run in self.runs if run is not None]

    def wake(self, on_loop: bool = False) -> None:
        """Start a waiting job if a slot is free. Its thread then starts the next, so few wake for quick jobs."""
        if self._executor.hooks.calling or self._overdue:
            self._pass_overdue_hooks()
        while self.ready and not self._host.stopping:
            try:
                slot = self._free.pop()
            except IndexError:
                return
            if (run := self._take(slot)) is None:
                self._free.append(slot)
            elif on_loop and run.job.is_async:
                self.awaiting_loop[run.claim] = run
                self._start_task(run)
            else:
                return self._hand_over(run)

    def withdraw_from_loop(self) -> list[Run]:
        """Take back the jobs that the event loop has not begun, the newest first, and free their slots."""
        popped = [
            self.awaiting_loop.pop(claim, None)
            for claim in sorted(self.awaiting_loop, reverse=True)
        ]
        runs = [run for run in popped if run is not None]
        for run in runs:
            self._claims[run.slot], self.runs[run.slot], self.tasks[run.slot] = 0, None, None
            self._free.append(run.slot)
        return runs

    def interrupt(self) -> None:
        """Stop the running jobs, as far as Python allows. The worker is about to end."""
        for run in self.running():
            if run.stop_reason is None and run.move is None:
                run.stop_reason, run.stop_delivered = "shutdown", True
                if run.job.is_async:
                    self._cancel_soon(run)
                else:
                    raise_in(self._shared.threads[run.slot], Interrupted)

    def skip_current_hooks(self) -> None:
        """Have each failed job go on to its next hook. The worker is about to end."""
        self._overdue += self._executor.hooks.take_overdue(ending=True)
        self._pass_overdue_hooks()
        for run in self.running():
            if run.move is not None and run.job.is_async and (task := self.tasks[run.slot]):
                with suppress(RuntimeError):  # The host program has closed its loop.
                    self._loop.call_soon(task.cancel)

    def finish_failed(self) -> None:
        """Report the end of each failed job that is still in its hooks, or it would run again."""
        for run in self.running():
            if run.move is not None and self.runs[run.slot] is run:
                self._claims[run.slot], self.runs[run.slot] = 0, None
                self.finished.append(run)  # Redis ignores the move if the slot reports it too.

    def cancel(self, claims: Collection[int]) -> None:
        """Cancel async jobs. Sync ones stop where they next look."""
        for run in self.running():
            if run.claim in claims and run.stop_reason is None:
                run.stop_reason = "cancelled"
                if run.job.is_async:
                    self._cancel_soon(run)

    def fence(self, claims: Collection[int]) -> list[Run]:
        """Mark the running jobs whose claims this worker has lost, and return them."""
        runs = [run for run in self.running() if run.claim in claims and run.move is None]
        for run in runs:
            run.stop_reason = "fenced"
        return runs

    def _cancel_soon(self, run: Run) -> None:
        with suppress(RuntimeError, OSError):  # There is no loop, and so no task.
            self._loop.call_soon(self._cancel_task, run)

    def _cancel_task(self, run: Run) -> None:
        # A task that has not begun would end without a trace. It sees `stop_reason` when it does begin.
        if (
            self.runs[run.slot] is run
            and run.started
            and run.move is None
            and (task := self.tasks[run.slot])
        ):
            run.stop_delivered = True
            task.cancel()

    def restart_task(self, run: Run) -> None:
        """Code that cancels all the loop's tasks may hit one before it begins, and so before it can catch that."""

        def restart() -> None:
            if self.tasks[run.slot] is task and self.runs[run.slot] is run:
                self._start_task(run)

        if (task := self.tasks[run.slot]) is not None and task.cancelled():
            with suppress(RuntimeError):  # The host program has closed its loop.
                self._loop.call_soon(restart)

    def close(self) -> None:
        """Let the threads end."""
        self._closed = True
        for inbox in self._idle_threads[:]:
            inbox.put(None)

    def _take(self, slot: int) -> Run | None:
        try:
            if self._host.stopping:
                raise IndexError
            claim, raw, queue, shard = self.ready.popleft()
        except IndexError:
            self._claims[slot], self.runs[slot] = 0, None
            return None
        self._claims[slot] = claim
        try:
            payload = parse(raw) if len(raw) < LARGE else parse_large(raw, self._definitions)
            if (job := self._definitions.get(payload.name)) is None:
                payload = unwrapped(payload, self._definitions)
                job = self._definitions.get(payload.name, NO_JOB)
        except UNREADABLE:
            payload, job = NO_PAYLOAD, NO_JOB
        except Exception:
            log_error("A job in the queue %s could not be read", queue)
            payload, job = NO_PAYLOAD, NO_JOB
        run = self.runs[slot] = Run(claim, raw, queue, shard, payload, job, self._host, slot)
        return run

    def _next(self, run: Run) -> Run | None:
        """Report a run's end, and give its slot the next job."""
        self.finished.append(run)
        if self._wake_on is _ANY_END:
            self._notify()
        return self._take(run.slot)

    def _release(self, slot: int) -> None:
        self._free.append(slot)
        if self.ready:
            self.wake()  # A job came just now, and the exchange saw no free slot.
        elif self._wake_on is not WakeOn.NOTHING:
            self._notify()

    def _notify(self) -> None:
        self._wake_on = WakeOn.NOTHING
        try:
            self._wake_fetcher()
        except Exception:
            log_error("The exchange could not be woken, and will find the job's end by itself")

    def _hand_over(self, run: Run) -> None:
        """Start a job on the event loop or on a thread. If neither can be had, it waits again."""
        try:
            if run.job.is_async:
                self.awaiting_loop[run.claim] = run
                self._loop.call_soon(self._enter_loop, run)
            else:
                self._idle_thread().put(run)
        except Exception:
            if not run.job.is_async or self.awaiting_loop.pop(run.claim, None) is not None:
                self._postpone(run)

    def _postpone(self, run: Run) -> None:
        """Free the slot of a job that cannot start. The exchange soon returns it to its queue."""
        self._claims[run.slot], self.runs[run.slot] = 0, None
        self.ready.appendleft((run.claim, run.raw, run.queue, run.shard))
        self._free.append(run.slot)
        now = self.start_failed_at = monotonic()
        if now >= self._log_shortage_at:
            self._log_shortage_at = now + _SHORTAGE_LOG_EVERY
            log_error("No thread or event loop can be started, so fewer jobs run until one can")

    def _idle_thread(self) -> "SimpleQueue[Run | None]":
        try:
            return self._idle_threads.pop()
        except IndexError:
            pass
        return self._start_thread()

    def _start_thread(self) -> "SimpleQueue[Run | None]":
        inbox: SimpleQueue[Run | None] = SimpleQueue()
        WorkerThread("sidework-job", self._serve, inbox).start()
        return inbox

    def _serve(self, inbox: "SimpleQueue[Run | None]") -> None:
        execute, advance = self._executor.run, self._next
        with suppress(Interrupted):  # It came just too late for its job.
            while not self._closed and (run := inbox.get()) is not None:
                slot = run.slot
                self._shared.threads[slot] = threading.get_ident()
                self.wake()
                while run is not None and not run.job.is_async:
                    try:
                        Context().run(execute, run)
                    except SlotTaken:
                        return
                    except BaseException:
                        self._fail_internally(run)
                    run = advance(run)
                self._shared.threads[slot] = 0
                self._idle_threads.append(inbox)
                self._continue(slot, run)

    def _continue(self, slot: int, following: Run | None) -> None:
        if following is None:
            self._release(slot)
        else:
            self._hand_over(following)

    def _fail_internally(self, run: Run) -> None:
        self._shared.deadlines[run.slot] = 0
        fail_internally(run)

    def _pass_overdue_hooks(self) -> None:
        """Move each slot whose thread hangs in a hook to a new thread."""
        self._overdue += self._executor.hooks.take_overdue()
        with suppress(IndexError):
            while True:
                failure = self._overdue.popleft()
                try:
                    WorkerThread("sidework-hook", self._finish_hooks, failure).start()
                except Exception:
                    self._overdue.append(failure)
                    return

    def _finish_hooks(self, failure: Failure) -> None:
        with suppress(SlotTaken):
            self._executor.hooks.call(failure)
            self._shared.threads[failure.run.slot] = 0
            self._continue(failure.run.slot, self._next(failure.run))

    def _enter_loop(self, run: Run) -> None:
        if run.claim in self.awaiting_loop:
            self._start_task(run)
        self.wake(on_loop=True)

    def _start_task(self, run: Run) -> None:
        """If this raises, the job is still in `awaiting_loop`, from which the exchange takes it."""
        # A task for each job, since libraries keep state by task, as they do by context.
        self.tasks[run.slot] = self._loop.start_task(self._attend(run), Context())

    async def _attend(self, run: Run) -> None:
        if self.awaiting_loop.pop(run.claim, None) is None:
            return
        try:
            await self._executor.arun(run)
        except BaseException:
            self._fail_internally(run)
        following = self._next(run)
        if following is not None and following.job.is_async:
            self.awaiting_loop[following.claim] = following
            return self._start_task(following)
        self.tasks[run.slot] = None
        self._continue(run.slot, following)
