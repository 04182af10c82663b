"""A backend for Django's tasks API. Each task is a job of the project's app, named by its module and function."""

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
from .attempts import META, History, Result, Status, Task, as_enqueued, job_function, result_of
from .project import get_app
from .transactions import after_commits

# A task is written for an API that has no retries, so it gets none unless the project asks.
_DEFAULTS = {"retry": 0, "keep_result": 3600}
_OPTIONS = ("retry", "backoff", "timeout", "expires", "keep_result")
_STATUSES = {b"running": Status.RUNNING, b"succeeded": Status.SUCCESSFUL}
_STATUSES |= dict.fromkeys(
    (b"dead", b"discarded", b"cancelled", b"deleted", b"expired"), Status.FAILED
)


class Backend(BaseTaskBackend):
    """Its OPTIONS are those of `@app.job`: retry, backoff, timeout, expires and keep_result."""

    supports_defer = True
    supports_async_task = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        if isinstance(queues := params.get("QUEUES"), str):
            raise ImproperlyConfigured(f"TASKS[{alias!r}]: QUEUES must be a list: [{queues!r}].")
        if not isinstance(params.get("OPTIONS", {}), dict):
            raise ImproperlyConfigured(f"TASKS[{alias!r}]: OPTIONS must be a dict.")
        super().__init__(alias, params)
        self._options: Any = _DEFAULTS | self.options
        try:
            for name in self._options.keys() - _OPTIONS:
                raise ArgumentError(f"There is no option {name!r} here. {suggest(name, _OPTIONS)}")
            option_parser().for_job(self._options)
            self._queues = [queue_name("A queue", queue) for queue in sorted(self.queues)]
        except ArgumentError as error:
            raise ImproperlyConfigured(f"TASKS[{alias!r}]: {error}") from None
        self.supports_get_result = self._options["keep_result"] is not None

    def validate_task(self, task: Task) -> None:
        """Django calls it as each task is defined, which is how workers come to know the task."""
        super().validate_task(task)
        self._define(task)

    def enqueue(self, task: Task, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Result:
        super().validate_task(task)
        definition = self._define(task)
        try:
            result = result_of(task, "", args, kwargs, time.time(), History(), Status.READY)
        except TypeError:
            definition.signature.dump(
                tuple(args), kwargs
            )  # Ours is the error that names the argument and the cure.
            raise
        call: Call[Any] = Call(self._target(definition, task), tuple(result.args), result.kwargs)
        handle = call.enqueue()
        object.__setattr__(result, "id", handle.id)
        announce = partial(signals.task_enqueued.send, type(self), task_result=result)
        if handle._enqueue_status == "uncommitted":
            after_commits(announce)
        else:
            announce()
        return result

    def get_result(self, result_id: str) -> Result:
        if not self.supports_get_result:
            return super().get_result(result_id)
        app, record = get_app(), {}
        with suppress(ArgumentError):
            record = app.producer.store.run(app.handle(result_id)._query(results.read_all))
        fields = Fields(record.get("payload", b"{}"))
        definition = app.definitions.get(fields.get("class", str, ""))
        if definition is None or not hasattr(definition.fn, "task"):
            raise exceptions.TaskResultDoesNotExist(result_id)
        noted = record.get("history") or msgspec.json.encode(
            fields.get("meta", dict, {}).get(META, {})
        )
        history, status = (
            msgspec.json.decode(noted, type=History),
            _STATUSES.get(record["state"], Status.READY),
        )
        if status is Status.FAILED and not (history.finished and record.get("error_class")):
            # The task did not end by itself: it was cancelled, had expired, or killed its worker.
            history.errors.append(
                ("sidework.JobFailed", (record.get("error_message") or record["state"]).decode())
            )
        task = as_enqueued(definition.fn.task, fields.get("queue", str), history)
        args, kwargs = fields.get("args", list), fields.get("kwargs", dict, {})
        value = (
            results.decode_result(record, result_id, definition)
            if status is Status.SUCCESSFUL
            else None
        )
        return result_of(
            task, result_id, args, kwargs, fields.moment("created_at"), history, status, value
        )

    def adopt(self, modules: Sequence[ModuleType]) -> None:
        """Define their tasks of other backends too, since `.using(backend=...)` can send any of them here."""
        get_app().queues.update(dict.fromkeys(self._queues))
        for task in [each for module in modules for each in vars(module).values()]:
            if issubclass(type(task), base.Task):
                self._define(task)

    def _define(self, task: Task) -> Definition:
        """The job that runs the task under this backend's options.

        A worker takes some options from the job's definition. So each backend that differs in those
        has a job of its own for the task, named `module.function@alias`.
        """
        definitions, name = get_app().definitions, task.module_path
        known = getattr(definitions[name].fn, "task", None) if name in definitions else None
        if known is None or known.func is not task.func:
            self._register(task, name)
            for backend in configured_backends():
                if backend._differs_from(self):
                    backend._register(task, f"{name}@{backend.alias}")
        return definitions.get(f"{name}@{self.alias}") or definitions[name]

    def _register(self, task: Task, name: str) -> None:
        app = get_app()
        if name in app.definitions and hasattr(app.definitions[name].fn, "task"):
            del app.definitions[name]  # Its module has been reloaded.
        app.job(job_function(task, type(self)), name=name, queue=task.queue_name, **self._options)

    def _differs_from(self, other: "Backend") -> bool:
        """Whether a job that is defined with the other's options would ignore one of ours."""
        ours, theirs = self._options, other._options
        return bool(
            ours.get("timeout") != theirs.get("timeout")
            or (ours["retry"] and ours.get("backoff") != theirs.get("backoff"))
            or (theirs["keep_result"] and not ours["keep_result"])
        )

    def _target(self, definition: Definition, task: Task) -> JobTemplate:
        given = {name: self._options.get(name) for name in ("retry", "expires", "keep_result")}
        if (at := task.run_after) is not None:
            given["at"] = at if timezone.is_aware(at) else timezone.make_aware(at)
        if task.backend != definition.fn.task.backend:  # type: ignore[attr-defined]
            given["meta"] = {META: {"backend": task.backend}}
        given["queue"] = task.queue_name
        producer = get_app().producer
        options = producer.option_parser.for_enqueue(given, definition.options)
        target = JobTemplate(producer, definition.signature, options)
        return target.tied(described=True) if self.supports_get_result else target


def configured_backends() -> list[Backend]:
    """The project's backends that are ours, or subclasses of it."""
    given = getattr(settings, "TASKS", {})
    classes = {alias: import_string(params["BACKEND"]) for alias, params in given.items()}
    ours = {alias: kind for alias, kind in classes.items() if issubclass(kind, Backend)}
    return [kind(alias, given[alias]) for alias, kind in ours.items()]
