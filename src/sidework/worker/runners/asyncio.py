"""Runs async jobs, each as a task on the worker's event loop."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from contextvars import Context
from types import FrameType
from typing import TYPE_CHECKING

from ...core.definition import Definition
from ...core.run import Run
from ...ipc.shared_state import SharedState
from ..event_loop import EventLoop
from ..executor import Executor
from ..stacks import Stack, task_frames, thread_frames
from .base import Runner, Slots

if TYPE_CHECKING:
    from asyncio import Task  # A worker without async jobs never imports asyncio.


class AsyncioRunner(Runner):
    """Runs each job in a new task, because libraries keep state by task, as they do by context."""

    def __init__(
        self, slots: Slots, executor: Executor, shared: SharedState, loop: EventLoop
    ) -> None:
        super().__init__(slots, executor, shared, loop)
        self._tasks: list[Task[None] | None] = [None] * slots.size
        # The jobs that the loop has not begun, by claim. The thread that pops one owns it.
        self._unstarted: dict[int, Run] = {}

    def accepts(self, job: Definition) -> bool:
        return job.is_async

    def start(self, run: Run) -> None:
        self._unstarted[run.claim] = run
        try:
            self._loop.call_soon(self._start_on_loop, run)
        except Exception:
            if self._unstarted.pop(run.claim, None) is not None:  # Or it has been withdrawn.
                raise

    def cancel(self, run: Run) -> None:
        with suppress(RuntimeError, OSError):  # There is no loop, and so no task.
            self._loop.call_soon(self._cancel_task, run)

    def interrupt(self, run: Run) -> None:
        self.cancel(run)

    def check(self, runs: list[Run]) -> None:
        """Restart the tasks that were cancelled before they began.

        Code that cancels all the loop's tasks can hit one before it is able to catch that.
        """
        for run in runs:
            task = self._tasks[run.slot]
            if not run.started and task is not None and task.cancelled():
                with suppress(RuntimeError):  # The host program has closed its loop.
                    self._loop.call_soon(self._restart_task, run, task)

    def skip_current_hooks(self, runs: list[Run]) -> None:
        for run in runs:
            task = self._tasks[run.slot]
            if run.move is not None and task is not None:
                with suppress(RuntimeError):  # The host program has closed its loop.
                    self._loop.call_soon(task.cancel)

    def frames(self, run: Run) -> list[FrameType]:
        task = self._tasks[run.slot]
        if task is None or task is sys.modules["asyncio"].current_task(task.get_loop()):
            return thread_frames(self._shared.threads[run.slot])  # The job blocks the loop.
        return task_frames(task)

    def stacks(self, runs: list[Run]) -> Iterator[Stack]:
        """Yield the stack of every task on the loop, if any job runs there."""
        run_of = {self._tasks[run.slot]: run for run in runs}
        if any(run_of):
            for task in sys.modules["asyncio"].all_tasks(self._loop.get()):
                yield Stack(f"Task {task.get_name()}", run_of.get(task), task_frames(task))

    def oldest_unstarted(self) -> Run | None:
        if not self._unstarted:
            return None
        return self._unstarted.get(min(self._unstarted, default=0))

    def withdraw_unstarted(self) -> list[Run]:
        runs = []
        for claim in sorted(self._unstarted, reverse=True):
            if (run := self._unstarted.pop(claim, None)) is not None:
                self._tasks[run.slot] = None
                runs.append(run)
        return runs

    # The rest runs on the event loop.

    def _start_on_loop(self, first: Run) -> None:
        """Start a job, and then the async jobs that wait behind it, while slots are free."""
        if first.claim in self._unstarted:
            self._start_task(first)
        while (run := self._slots.take_job()) is not None:
            if run.runner is not self:
                self._slots.hand_over(run)
                return
            self._unstarted[run.claim] = run
            self._start_task(run)

    def _start_task(self, run: Run) -> None:
        """Create a job's task. If this raises, the job stays unstarted, and is withdrawn later."""
        self._tasks[run.slot] = self._loop.start_task(self._serve(run), Context())

    async def _serve(self, run: Run) -> None:
        """Run one job, and start the next of its slot. This is the body of each task."""
        if self._unstarted.pop(run.claim, None) is None:
            return  # It has been withdrawn.
        try:
            await self._executor.arun(run)
        except BaseException:
            self._executor.fail_internally(run)
        slot = run.slot
        following = self._slots.refill(slot, run)
        if following is not None and following.runner is self:
            self._unstarted[following.claim] = following
            # What `_start_task` does, without the cost of one more call for every job.
            self._tasks[slot] = self._loop.start_task(self._serve(following), Context())
        else:
            self._tasks[slot] = None
            self._slots.leave(slot, following)

    def _cancel_task(self, run: Run) -> None:
        # A task that has not begun would end without reporting. It sees `stop_reason` later.
        if not (self._slots.holds(run) and run.started and run.move is None):
            return
        if (task := self._tasks[run.slot]) is not None:
            run.stop_delivered = True
            task.cancel()

    def _restart_task(self, run: Run, cancelled: "Task[None]") -> None:
        if self._tasks[run.slot] is cancelled and self._slots.holds(run):
            self._start_task(run)
