"""Runs sync jobs, each on a thread."""

import math
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from contextvars import Context
from queue import SimpleQueue
from time import monotonic
from types import FrameType

from ...core.definition import Definition
from ...core.errors import Interrupted
from ...core.run import Run
from ...core.threads import WorkerThread
from ...ipc.shared_state import SharedState
from ..event_loop import EventLoop
from ..executor import Executor
from ..failure_hooks import Failure, SlotTaken
from ..stacks import Stack, thread_frames
from ..timeouts import raise_in_thread
from .base import Runner, Slots

# An idle thread waits on its inbox for a job, or for None, which ends the thread.
_JobInbox = SimpleQueue[Run | None]


class ThreadRunner(Runner):
    """Starts threads as they are needed and reuses them. A thread runs its slot's next job too."""

    def __init__(
        self, slots: Slots, executor: Executor, shared: SharedState, loop: EventLoop
    ) -> None:
        super().__init__(slots, executor, shared, loop)
        self._closed = False
        self._overdue: deque[Failure] = deque()  # Each needs a new thread for its other hooks.
        # One thread starts now, so that jobs can still run if no more can be started later.
        self._idle_threads = [self._start_thread()]

    def accepts(self, job: Definition) -> bool:
        return not job.is_async

    def start(self, run: Run) -> None:
        self._idle_thread().put(run)

    def cancel(self, run: Run) -> None:
        """Do nothing: a sync job stops when it next checks `run.stop_reason`."""

    def interrupt(self, run: Run) -> None:
        raise_in_thread(self._shared.threads[run.slot], Interrupted)

    def check(self, runs: list[Run]) -> None:
        now = monotonic()
        for run in runs:
            if run.timeout is not None:
                run.timeout.expire_if_due(now)
        self._continue_hooks(self._executor.hooks.take_overdue(now))

    def skip_current_hooks(self, runs: list[Run]) -> None:
        self._continue_hooks(self._executor.hooks.take_overdue(math.inf))

    def frames(self, run: Run) -> list[FrameType]:
        return thread_frames(self._shared.threads[run.slot])

    def stacks(self, runs: list[Run]) -> Iterator[Stack]:
        """Yield the stack of every thread in the process, whether it runs a job or not."""
        run_of = {self._shared.threads[run.slot]: run for run in runs}
        names = {thread.ident: thread.name for thread in threading.enumerate()}
        for ident in sys._current_frames():
            name = names.get(ident, ident)
            yield Stack(f"Thread {name}", run_of.get(ident), thread_frames(ident))

    def close(self) -> None:
        self._closed = True
        for inbox in self._idle_threads[:]:
            inbox.put(None)

    def _idle_thread(self) -> _JobInbox:
        try:
            return self._idle_threads.pop()
        except IndexError:
            pass
        return self._start_thread()

    def _start_thread(self) -> _JobInbox:
        inbox = _JobInbox()
        WorkerThread("sidework-job", self._serve, inbox).start()
        return inbox

    def _serve(self, inbox: _JobInbox) -> None:
        """Run jobs until the runner is closed. This is the body of each thread."""
        execute, refill = self._executor.run, self._slots.refill
        with suppress(Interrupted):  # An interruption can arrive just after its job has ended.
            while not self._closed and (run := inbox.get()) is not None:
                slot = run.slot
                self._shared.threads[slot] = threading.get_ident()
                self._slots.start_jobs()
                while run is not None and run.runner is self:
                    try:
                        Context().run(execute, run)
                    except SlotTaken:
                        return
                    except BaseException:
                        self._executor.fail_internally(run)
                    run = refill(slot, run)
                self._shared.threads[slot] = 0
                self._idle_threads.append(inbox)
                self._slots.leave(slot, run)

    def _continue_hooks(self, overdue: list[Failure]) -> None:
        """Move each slot whose thread hangs in a hook to a new thread."""
        self._overdue += overdue
        while self._overdue:
            try:
                WorkerThread("sidework-hook", self._finish_hooks, self._overdue[0]).start()
            except Exception:
                return  # The next check tries again.
            self._overdue.popleft()

    def _finish_hooks(self, failure: Failure) -> None:
        run = failure.run
        with suppress(SlotTaken):
            self._executor.hooks.call(failure)
            self._shared.threads[run.slot] = 0
            self._slots.leave(run.slot, self._slots.refill(run.slot, run))
