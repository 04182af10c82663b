"""One of Django's tasks as a job: its signals, and the history that a TaskResult shows."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from traceback import format_exception
from typing import Any, TypeAlias

import msgspec
from django.conf import settings
from django.utils import timezone

from ...context import current
from ...core.errors import JobTimeout
from ...core.payload import Fields
from ...core.snooze import Snooze
from ...serialization.types import encode
from .api import base, normalize_json, signals

META = "django_task"  # In a job's meta: its backend, if that is not the task's own, and after a failure its history.
_TRACEBACK = 8000  # Characters. A job carries that of each attempt.

Task: TypeAlias = "base.Task[..., Any]"  # Django's own classes are not generic.
Result: TypeAlias = "base.TaskResult[Any]"
Status = base.TaskResultStatus


class History(msgspec.Struct, omit_defaults=True):
    """Times are epoch seconds."""

    backend: str | None = None
    started: float | None = None
    attempted: float | None = None
    finished: float | None = None
    workers: list[str] = []
    errors: list[tuple[str, str]] = []


def result_of(
    task: Task,
    id: str,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    enqueued: float | None,
    history: History,
    status: Status,
    value: Any = None,
) -> Result:
    result: Result = base.TaskResult(
        task=task,
        id=id,
        status=status,
        enqueued_at=_moment(enqueued),
        started_at=_moment(history.started),
        last_attempted_at=_moment(history.attempted),
        finished_at=_moment(history.finished)
        if status in (Status.SUCCESSFUL, Status.FAILED)
        else None,
        args=list(args),
        kwargs=dict(kwargs),
        backend=task.backend,
        errors=[
            base.TaskError(exception_class_path=path, traceback=text)
            for path, text in history.errors
        ],
        worker_ids=list(history.workers),
    )
    object.__setattr__(result, "_return_value", value)
    return result


def as_enqueued(task: Task, queue: str, history: History) -> Task:
    """The task with the queue and the backend that this job was given."""
    backend = history.backend or task.backend
    return (
        task
        if (queue, backend) == (task.queue_name, task.backend)
        else replace(task, queue_name=queue, backend=backend)
    )


def job_function(task: Task, sender: type) -> Callable[..., Any]:
    """What a worker calls. It takes the task's parameters, less the context and the annotations."""

    def call(*args: Any, **kwargs: Any) -> Any:
        attempt = _Attempt(task, args, kwargs)
        try:
            signals.task_started.send(sender, task_result=attempt.started)
            value = attempt.returned(attempt.call())
        except BaseException as error:
            if failed := attempt.failed(error):
                signals.task_finished.send_robust(sender, task_result=failed)
            raise
        signals.task_finished.send_robust(
            sender, task_result=attempt.ended(Status.SUCCESSFUL, value)
        )
        return value

    async def acall(*args: Any, **kwargs: Any) -> Any:
        attempt = _Attempt(task, args, kwargs)
        try:
            await signals.task_started.asend(sender, task_result=attempt.started)
            value = attempt.returned(await attempt.call())
        except BaseException as error:
            if failed := attempt.failed(error):
                await signals.task_finished.asend_robust(sender, task_result=failed)
            raise
        await signals.task_finished.asend_robust(
            sender, task_result=attempt.ended(Status.SUCCESSFUL, value)
        )
        return value

    fn = acall if inspect.iscoroutinefunction(task.func) else call
    parameters = list(inspect.signature(task.func).parameters.values())[task.takes_context :]
    signature = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    vars(fn).update(__signature__=signature, task=task)
    return fn


class _Attempt:
    def __init__(self, task: Task, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._job = job = current()
        self._run = run = job._run
        self._history = history = msgspec.convert(job.meta.get(META, {}), History)
        history.attempted, history.finished = run.worker.now(), None
        history.started = history.started or history.attempted
        history.workers.append(run.worker.identity)
        task, enqueued = as_enqueued(task, job.queue, history), Fields(run.raw).moment("created_at")
        self._result = partial(result_of, task, job.id, args, kwargs, enqueued, history)
        self.started = self._noted(Status.RUNNING)

    def call(self) -> Any:
        result = self.started
        context = [base.TaskContext(task_result=result)] if result.task.takes_context else []
        return result.task.func(*context, *result.args, **result.kwargs)

    def returned(self, value: Any) -> Any:
        """As JSON has it, where keys are strings."""
        return value if value is None else msgspec.json.decode(encode(normalize_json(value)))

    def ended(self, status: Status, value: Any = None) -> Result:
        self._history.finished = self._run.worker.now()
        return self._noted(status, value)

    def failed(self, error: BaseException) -> "Result | None":
        """None if the task has not failed, but was put off or interrupted."""
        if isinstance(error, Snooze) or self._run.stop_reason not in (None, "timeout"):
            return None
        kind = JobTimeout if self._run.stop_reason else type(error)
        text = (
            "".join(format_exception(error))[-_TRACEBACK:]
            .encode(errors="backslashreplace")
            .decode()
        )
        self._history.errors.append((f"{kind.__module__}.{kind.__qualname__}", text))
        result = self.ended(Status.FAILED)
        self._job.meta[META] = msgspec.json.decode(msgspec.json.encode(self._history))
        return result

    def _noted(self, status: Status, value: Any = None) -> Result:
        if keeper := (self._run.feature_states or {}).get("result"):
            keeper.history = msgspec.json.encode(self._history).decode()
        return self._result(status, value)


def _moment(seconds: float | None) -> datetime | None:
    if seconds is None:
        return None
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment if settings.USE_TZ else timezone.make_naive(moment)
