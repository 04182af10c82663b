"""Runs one job at a time through the worker's executor, and looks on."""

import contextvars
import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from copy import copy
from itertools import count
from time import monotonic
from typing import Any

from ..app import App
from ..context import Context
from ..core.errors import UnknownJob
from ..core.payload import Fields
from ..core.run import Run, WorkerInfo
from ..features.resumable.cursors import Position
from ..features.resumable.progress import SavedProgress
from ..ipc.shared_state import SharedState
from ..worker.event_loop import EventLoop
from ..worker.executor import NO_JOB, Executor
from .commits import Commits
from .fake.jobs import Memory
from .record import Record

_claims = count(1)


class Attempt:
    """One run of a job. With `interrupt_after`, its worker goes quiet at that item or checkpoint."""

    def __init__(
        self,
        app: App,
        memory: Memory,
        commits: Commits,
        record: Record,
        interrupt_after: int | None,
    ) -> None:
        self._commits = commits
        self._record, self._items_left = record, interrupt_after
        host = WorkerInfo("sidework.testing", app.producer)
        host.clock_offset += memory.skew
        job = record.definition or NO_JOB
        self.run = memory.running[record.id] = Run(
            next(_claims), record.raw, record.queue, host.store.keys, record.parse(), job, host
        )
        self._app = copy(app)
        self._app.middleware = [self._observe, *app.middleware]
        self._app.hooks = app.hooks | {"error": [self._observe_error, *app.hooks["error"]]}
        record.error = None

    def execute(self, loop: EventLoop) -> None:
        """A sync job runs on this thread, and so within the test's database transaction, if it has one."""
        executor = Executor(self._app, SharedState(1), loop)
        if self.run.job.is_async:
            contextvars.Context().run(loop.resolve, executor.arun(self.run))
        else:
            with self._alarm_watched():
                contextvars.Context().run(executor.run, self.run)
        if (move := self.run.move) is None or move.state != "waiting":
            self._record.runs += 1
        if move is not None and move.state == "retrying" and not move.failed:
            self._record.error = UnknownJob(Fields(move.raw).get("error_message"))

    def _observe(self, _: Context) -> Generator[None, Any, None]:
        if self._items_left is not None:
            self._count_items(SavedProgress.of(self.run))
        with self._commits.around_job():
            self._record.result = yield

    def _observe_error(self, _: Context, error: BaseException) -> None:
        self._record.error = error

    def _count_items(self, journal: SavedProgress) -> None:
        advance = journal.advance

        def counting(path: str, position: Position) -> None:
            advance(path, position)
            if self._items_left and not position[2]:  # The end of a loop is no item.
                self._items_left -= 1
                self.run.worker.stopping = not self._items_left

        vars(journal)["advance"] = counting

    @contextmanager
    def _alarm_watched(self) -> Iterator[None]:
        run, ended = self.run, threading.Event()

        def watch() -> None:
            while not ended.wait(0.01):
                if run.timeout is not None:
                    run.timeout.expire_if_due(monotonic())

        if run.job.options.timeout is not None:
            threading.Thread(target=watch, name="sidework-alarm", daemon=True).start()
        try:
            yield
        finally:
            ended.set()
