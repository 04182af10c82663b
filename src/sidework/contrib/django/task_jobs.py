"""Runs a Django task as a job: sends the task's signals, and records its history."""

import inspect
from collections.abc import Callable
from traceback import format_exception
from typing import Any

import msgspec

from ...context import current
from ...core.errors import JobTimeout
from ...core.payload import Fields
from ...core.snooze import Snooze
from ...serialization.types import encode
from .api import base, normalize_json, signals
from .task_results import (
    HISTORY_KEY,
    EnqueuedTask,
    History,
    Task,
    TaskResult,
    TaskStatus,
    as_enqueued,
)

_MAX_TRACEBACK_LENGTH = 8000  # In characters. A job carries the traceback of each failed attempt.


def job_function(task: Task, sender: type) -> Callable[..., Any]:
    """Return the function that a worker calls to run the task.

    It has the task's parameters, without the context and without annotations. Its `task` attribute
    is the task. `sender` is the backend class that sends the signals.
    """

    def call(*args: Any, **kwargs: Any) -> Any:
        attempt = _TaskAttempt(task, args, kwargs)
        try:
            signals.task_started.send(sender, task_result=attempt.running_result)
            value = _as_json(attempt.call_task())
        except BaseException as error:
            if failure := attempt.record_failure(error):
                signals.task_finished.send_robust(sender, task_result=failure)
            raise
        success = attempt.finish(TaskStatus.SUCCESSFUL, value)
        signals.task_finished.send_robust(sender, task_result=success)
        return value

    async def acall(*args: Any, **kwargs: Any) -> Any:
        attempt = _TaskAttempt(task, args, kwargs)
        try:
            await signals.task_started.asend(sender, task_result=attempt.running_result)
            value = _as_json(await attempt.call_task())
        except BaseException as error:
            if failure := attempt.record_failure(error):
                await signals.task_finished.asend_robust(sender, task_result=failure)
            raise
        success = attempt.finish(TaskStatus.SUCCESSFUL, value)
        await signals.task_finished.asend_robust(sender, task_result=success)
        return value

    fn = acall if inspect.iscoroutinefunction(task.func) else call
    parameters = list(inspect.signature(task.func).parameters.values())
    if task.takes_context:
        parameters = parameters[1:]
    signature = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    vars(fn).update(__signature__=signature, task=task)
    return fn


def _as_json(value: Any) -> Any:
    """Return the value as it will be read back from JSON, where every key is a string."""
    if value is None:
        return None
    return msgspec.json.decode(encode(normalize_json(value)))


class _TaskAttempt:
    """One attempt at a task, inside the job that is running now."""

    def __init__(self, task: Task, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        job = current()
        self._job = job
        self._run = job._run

        history = msgspec.convert(job.meta.get(HISTORY_KEY, {}), History)
        history.attempted = self._run.worker.now()
        history.finished = None
        if history.started is None:
            history.started = history.attempted
        history.workers.append(self._run.worker.identity)
        self._history = history

        self._enqueued = EnqueuedTask(
            task=as_enqueued(task, job.queue, history),
            id=job.id,
            args=args,
            kwargs=kwargs,
            enqueued_at=Fields(self._run.raw).moment("created_at"),
            history=history,
        )
        self._save_history()
        self.running_result = self._enqueued.result(TaskStatus.RUNNING)

    def call_task(self) -> Any:
        """Call the task's function. For an async task, this returns the coroutine."""
        result = self.running_result
        context = [base.TaskContext(task_result=result)] if result.task.takes_context else []
        return result.task.func(*context, *result.args, **result.kwargs)

    def finish(self, status: TaskStatus, return_value: Any = None) -> TaskResult:
        """Record the end of the attempt, and return its result."""
        self._history.finished = self._run.worker.now()
        self._save_history()
        return self._enqueued.result(status, return_value)

    def record_failure(self, error: BaseException) -> "TaskResult | None":
        """Record an error and return the result. Returns None for a snooze or an interruption."""
        stop_reason = self._run.stop_reason
        if isinstance(error, Snooze) or stop_reason not in (None, "timeout"):
            return None
        error_class = JobTimeout if stop_reason == "timeout" else type(error)
        class_path = f"{error_class.__module__}.{error_class.__qualname__}"
        traceback = "".join(format_exception(error))[-_MAX_TRACEBACK_LENGTH:]
        traceback = traceback.encode(errors="backslashreplace").decode()  # Escapes lone surrogates.
        self._history.errors.append((class_path, traceback))
        result = self.finish(TaskStatus.FAILED)
        # The next attempt reads the history from the job's meta.
        self._job.meta[HISTORY_KEY] = msgspec.json.decode(msgspec.json.encode(self._history))
        return result

    def _save_history(self) -> None:
        """Store the history with the job's result, if that is kept."""
        if recorder := (self._run.feature_states or {}).get("result"):
            recorder.history = msgspec.json.encode(self._history).decode()
