"""The backend for Django's tasks API.

Each task becomes a job of the project's App, and is named after its module and function.
"""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

import msgspec
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone
from django.utils.module_loading import import_string

from ...core.definition import Definition
from ...core.errors import ArgumentError, suggest
from ...core.options import queue_name
from ...core.payload import Fields
from ...enqueue.call import Call
from ...enqueue.template import JobTemplate
from ...features import option_parser
from ...storage.features import results
from .api import BaseTaskBackend, base, exceptions, signals
from .project import get_app
from .task_jobs import job_function
from .task_results import (
    HISTORY_KEY,
    EnqueuedTask,
    History,
    Task,
    TaskResult,
    TaskStatus,
    as_enqueued,
)
from .transactions import after_commits

# Django's tasks API has no retries, so a task gets none unless the project asks for them.
_DEFAULTS = {"retry": 0, "keep_result": 3600}
_OPTIONS = ("retry", "backoff", "timeout", "expires", "keep_result")
# By the job's stored state. In any other state, a task is READY.
_STATUSES = {
    b"running": TaskStatus.RUNNING,
    b"succeeded": TaskStatus.SUCCESSFUL,
    b"dead": TaskStatus.FAILED,
    b"discarded": TaskStatus.FAILED,
    b"cancelled": TaskStatus.FAILED,
    b"deleted": TaskStatus.FAILED,
    b"expired": TaskStatus.FAILED,
}


class Backend(BaseTaskBackend):
    """A backend for Django's tasks API, which runs each task as a sidework job.

    Name it in the `TASKS` setting as `"sidework.contrib.django.Backend"`. Its `OPTIONS` may set
    `retry`, `backoff`, `timeout`, `expires` and `keep_result`, which mean the same as in
    `@app.job`. By default, a task is not retried and its result is kept for an hour.
    """

    supports_defer = True
    supports_async_task = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        queues = params.get("QUEUES")
        if isinstance(queues, str):
            raise ImproperlyConfigured(f"TASKS[{alias!r}]: QUEUES must be a list: [{queues!r}].")
        if not isinstance(params.get("OPTIONS", {}), dict):
            raise ImproperlyConfigured(f"TASKS[{alias!r}]: OPTIONS must be a dict.")
        super().__init__(alias, params)
        self._options: Any = _DEFAULTS | self.options
        try:
            _check_option_names(self._options)
            option_parser().for_job(self._options)
            self._queues = [queue_name("A queue", queue) for queue in sorted(self.queues)]
        except ArgumentError as error:
            raise ImproperlyConfigured(f"TASKS[{alias!r}]: {error}") from None
        self.supports_get_result = self._options["keep_result"] is not None

    def validate_task(self, task: Task) -> None:
        """Validate a task and register its job. Django calls this as each task is defined."""
        super().validate_task(task)
        self._define(task)

    def enqueue(self, task: Task, args: Sequence[Any], kwargs: Mapping[str, Any]) -> TaskResult:
        """Enqueue a task. In a transaction, `task_enqueued` is sent after the commit."""
        super().validate_task(task)
        definition = self._define(task)
        enqueued = EnqueuedTask(
            task=task, id="", args=args, kwargs=kwargs, enqueued_at=time.time(), history=History()
        )
        try:
            result = enqueued.result(TaskStatus.READY)
        except TypeError:
            # Django rejected an argument. Prefer sidework's error, which names it and has a hint.
            definition.signature.dump(tuple(args), kwargs)
            raise
        call: Call[Any] = Call(self._template(definition, task), tuple(result.args), result.kwargs)
        handle = call.enqueue()
        object.__setattr__(result, "id", handle.id)
        send_signal = partial(signals.task_enqueued.send, type(self), task_result=result)
        if handle._enqueue_status == "uncommitted":
            after_commits(send_signal)
        else:
            send_signal()
        return result

    def get_result(self, result_id: str) -> TaskResult:
        """Return a task's current result. Raises TaskResultDoesNotExist if none is stored."""
        if not self.supports_get_result:
            return super().get_result(result_id)
        app = get_app()
        record = {}
        with suppress(ArgumentError):  # The id is malformed.
            record = app.producer.store.run(app.handle(result_id)._query(results.read_all))
        fields = Fields(record.get("payload", b"{}"))
        definition = app.definitions.get(fields.get("class", str, ""))
        if definition is None or not hasattr(definition.fn, "task"):
            raise exceptions.TaskResultDoesNotExist(result_id)

        status = _STATUSES.get(record["state"], TaskStatus.READY)
        history = _stored_history(record, fields, status)
        enqueued = EnqueuedTask(
            task=as_enqueued(definition.fn.task, fields.get("queue", str), history),
            id=result_id,
            args=fields.get("args", list),
            kwargs=fields.get("kwargs", dict, {}),
            enqueued_at=fields.moment("created_at"),
            history=history,
        )
        if status is TaskStatus.SUCCESSFUL:
            return enqueued.result(status, results.decode_result(record, result_id, definition))
        return enqueued.result(status)

    def register_tasks(self, modules: Sequence[ModuleType]) -> None:
        """Register this backend's queues, and a job for every task in the modules.

        This includes the tasks of other backends, since `.using(backend=...)` can send them here.
        """
        get_app().queues.update(dict.fromkeys(self._queues))
        for module in modules:
            for value in list(vars(module).values()):
                # isinstance() would evaluate lazy objects.
                if issubclass(type(value), base.Task):
                    self._define(value)

    def _define(self, task: Task) -> Definition:
        """Return the job that runs the task with this backend's options, registering it if needed.

        A worker reads some options from the job's definition. So each backend that differs in those
        options has its own job for the task, named `module.function@alias`.
        """
        definitions = get_app().definitions
        name = task.module_path
        known = _task_of(definitions.get(name))
        if known is None or known.func is not task.func:
            self._register(task, name)
            for backend in configured_backends():
                if backend._differs_from(self):
                    backend._register(task, f"{name}@{backend.alias}")
        return definitions.get(f"{name}@{self.alias}", definitions[name])

    def _register(self, task: Task, name: str) -> None:
        app = get_app()
        if _task_of(app.definitions.get(name)) is not None:
            del app.definitions[name]  # Its module has been reloaded.
        app.job(job_function(task, type(self)), name=name, queue=task.queue_name, **self._options)

    def _differs_from(self, other: "Backend") -> bool:
        """Return whether a job defined with the other's options would ignore one of ours."""
        ours, theirs = self._options, other._options
        if ours.get("timeout") != theirs.get("timeout"):
            return True
        if ours["retry"] and ours.get("backoff") != theirs.get("backoff"):
            return True
        return bool(theirs["keep_result"] and not ours["keep_result"])

    def _template(self, definition: Definition, task: Task) -> JobTemplate:
        """Return the template for an enqueue, with this backend's and the task's options."""
        given = {name: self._options.get(name) for name in ("retry", "expires", "keep_result")}
        at = task.run_after
        if at is not None:
            given["at"] = at if timezone.is_aware(at) else timezone.make_aware(at)
        if task.backend != definition.fn.task.backend:  # type: ignore[attr-defined]
            given["meta"] = {HISTORY_KEY: {"backend": task.backend}}
        given["queue"] = task.queue_name
        producer = get_app().producer
        options = producer.option_parser.for_enqueue(given, definition.options)
        template = JobTemplate(producer, definition.signature, options)
        return template.tied(described=True) if self.supports_get_result else template


def configured_backends() -> list[Backend]:
    """Return an instance of each backend in TASKS that is `Backend` or a subclass of it."""
    backends = []
    for alias, params in getattr(settings, "TASKS", {}).items():
        backend_class = import_string(params["BACKEND"])
        if issubclass(backend_class, Backend):
            backends.append(backend_class(alias, params))
    return backends


def _check_option_names(options: Mapping[str, Any]) -> None:
    for name in options:
        if name not in _OPTIONS:
            raise ArgumentError(f"There is no option {name!r} here. {suggest(name, _OPTIONS)}")


def _task_of(definition: Definition | None) -> "Task | None":
    """Return the task that a job runs, or None if it is an ordinary job."""
    return None if definition is None else getattr(definition.fn, "task", None)


def _stored_history(record: Mapping[str, bytes], fields: Fields, status: TaskStatus) -> History:
    """Read a task's history from its stored result, or else from its payload's meta."""
    if record.get("history"):
        history = msgspec.json.decode(record["history"], type=History)
    else:
        history = msgspec.convert(fields.get("meta", dict, {}).get(HISTORY_KEY, {}), History)
    if status is TaskStatus.FAILED and not (history.finished and record.get("error_class")):
        # The task recorded no error itself: it was cancelled, expired, or killed its worker.
        message = record.get("error_message") or record["state"]
        history.errors.append(("sidework.JobFailed", message.decode()))
    return history
