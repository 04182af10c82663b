"""Runs one recorded job through the worker's executor, and records the outcome."""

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
from ..features.resumable.cursors import LoopPosition
from ..features.resumable.progress import SavedProgress
from ..ipc.shared_state import SharedState
from ..worker.event_loop import EventLoop
from ..worker.executor import NO_JOB, Executor
from .commits import OutboxCommits
from .fake.jobs import FakeJobs
from .record import Record

_claim_numbers = count(1)
_TIMEOUT_CHECK_INTERVAL = 0.01


class Attempt:
    """One run of a recorded job.

    With `interrupt_after`, the job's worker goes quiet after that many items or checkpoints.
    """

    def __init__(
        self,
        app: App,
        jobs: FakeJobs,
        commits: OutboxCommits,
        record: Record,
        interrupt_after: int | None,
    ) -> None:
        self._commits = commits
        self._record = record
        self._items_left = interrupt_after

        worker = WorkerInfo("sidework.testing", app.producer)
        worker.clock_offset += jobs.clock_offset
        claim = next(_claim_numbers)
        job = record.definition or NO_JOB
        keys = worker.store.keys
        self.run = Run(claim, record.raw, record.queue, keys, record.parse(), job, worker)
        jobs.running[record.id] = self.run

        # The outcome is captured by middleware and a hook, which only this copy of the app has.
        self._app = copy(app)
        self._app.middleware = [self._record_result, *app.middleware]
        self._app.hooks = app.hooks | {"error": [self._record_error, *app.hooks["error"]]}
        record.error = None

    def execute(self, loop: EventLoop) -> None:
        """Run the job to its end.

        A sync job runs on this thread, so it is inside the test's database transaction, if any.
        """
        executor = Executor(self._app, SharedState(1), loop)
        if self.run.job.is_async:
            contextvars.Context().run(loop.resolve, executor.arun(self.run))
        else:
            with self._enforcing_timeout():
                contextvars.Context().run(executor.run, self.run)

        move = self.run.move
        if move is None or move.state != "waiting":
            self._record.runs += 1
        if move is not None and move.state == "retrying" and not move.failed:
            # Only a job that the app does not know is retried without having failed.
            self._record.error = UnknownJob(Fields(move.raw).get("error_message"))

    def _record_result(self, _: Context) -> Generator[None, Any, None]:
        if self._items_left is not None:
            self._count_items(SavedProgress.of(self.run))
        with self._commits.around_job():
            self._record.result = yield

    def _record_error(self, _: Context, error: BaseException) -> None:
        self._record.error = error

    def _count_items(self, progress: SavedProgress) -> None:
        """Wrap `progress.advance`, so that the worker goes quiet after the last allowed item."""
        advance = progress.advance

        def advance_and_count(path: str, position: LoopPosition) -> None:
            advance(path, position)
            if self._items_left and not position.finished:
                self._items_left -= 1
                self.run.worker.stopping = self._items_left == 0

        vars(progress)["advance"] = advance_and_count

    @contextmanager
    def _enforcing_timeout(self) -> Iterator[None]:
        """Check a sync job's timeout from another thread, as a worker does."""
        run = self.run
        ended = threading.Event()

        def check_until_ended() -> None:
            while not ended.wait(_TIMEOUT_CHECK_INTERVAL):
                if run.timeout is not None:
                    run.timeout.expire_if_due(monotonic())

        if run.job.options.timeout is not None:
            threading.Thread(target=check_until_ended, name="sidework-timeout", daemon=True).start()
        try:
            yield
        finally:
            ended.set()
