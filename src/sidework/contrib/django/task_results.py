"""Builds the TaskResult objects of Django's tasks API from what a job stores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, TypeAlias

import msgspec
from django.conf import settings
from django.utils import timezone

from .api import base

# The key in a job's meta for its History. It is set only if the job was sent to another backend
# than its task's own, or after a failure.
HISTORY_KEY = "django_task"

# These are strings because Django's own classes are not generic at run time.
Task: TypeAlias = "base.Task[..., Any]"
TaskResult: TypeAlias = "base.TaskResult[Any]"
TaskStatus = base.TaskResultStatus


class History(msgspec.Struct, omit_defaults=True):
    """What has happened to a task so far. It is stored as JSON, with times in epoch seconds."""

    backend: str | None = None
    started: float | None = None
    attempted: float | None = None
    finished: float | None = None
    workers: list[str] = []
    errors: list[tuple[str, str]] = []  # The path of each exception's class, and its traceback.


@dataclass(kw_only=True)
class EnqueuedTask:
    """One enqueue of a task, with its arguments and its history."""

    task: Task
    id: str
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    enqueued_at: float | None
    history: History

    def result(self, status: TaskStatus, return_value: Any = None) -> TaskResult:
        """Return a TaskResult with this status and the history as it is now."""
        history = self.history
        has_finished = status in (TaskStatus.SUCCESSFUL, TaskStatus.FAILED)
        result: TaskResult = base.TaskResult(
            task=self.task,
            id=self.id,
            status=status,
            enqueued_at=_to_datetime(self.enqueued_at),
            started_at=_to_datetime(history.started),
            last_attempted_at=_to_datetime(history.attempted),
            finished_at=_to_datetime(history.finished) if has_finished else None,
            args=list(self.args),
            kwargs=dict(self.kwargs),
            backend=self.task.backend,
            errors=[
                base.TaskError(exception_class_path=path, traceback=traceback)
                for path, traceback in history.errors
            ],
            worker_ids=list(history.workers),
        )
        object.__setattr__(result, "_return_value", return_value)  # The class is frozen.
        return result


def as_enqueued(task: Task, queue: str, history: History) -> Task:
    """Return the task with the queue and the backend that its job was enqueued with."""
    backend = history.backend or task.backend
    if queue == task.queue_name and backend == task.backend:
        return task
    return replace(task, queue_name=queue, backend=backend)


def _to_datetime(seconds: float | None) -> datetime | None:
    if seconds is None:
        return None
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment if settings.USE_TZ else timezone.make_naive(moment)
