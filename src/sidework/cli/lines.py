"""The JSON that `sidework enqueue` takes."""

from contextlib import suppress
from typing import Any

import msgspec

from ..admin.context import AdminContext
from ..app import App
from ..core.errors import ArgumentError, Error
from ..core.options import job_name
from ..core.payload import UNREADABLE
from ..enqueue.call import Call

_FORM = (
    """Write the arguments as a JSON array, such as '[1, "text"]', or as an object for keywords."""
)


class _Line(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    queue: str | None = None


class Calls:
    """Makes calls with those options. One that is given no queue goes to the one that its job names."""

    def __init__(self, app: App, options: dict[str, Any]) -> None:
        self._app, self._options = app, options
        self._queues: dict[str, str] = {}  # By job: those that were chosen here.

    def of(self, name: str | None, text: str | bytes) -> Call[Any]:
        try:
            given = msgspec.json.decode(text, type=list[Any] | dict[str, Any] if name else _Line)
        except UNREADABLE as error:
            form = (
                _FORM
                if name
                else 'Write each line as {"name": "jobs.send", "args": [1]}, or give NAME.'
            )
            raise ArgumentError(f"{error}. {form}") from None
        if not isinstance(given, _Line):
            given = (
                _Line(name or "", given)
                if isinstance(given, list)
                else _Line(name or "", kwargs=given)
            )
        queue = self._options.get("queue") if given.queue is None else given.queue
        options: dict[str, Any] = {
            **self._options,
            "queue": self._queue_of(given.name) if queue is None else queue,
        }
        return self._app.bind(given.name, given.args, given.kwargs, **options)

    def unserved(self) -> list[str]:
        """The queues that were chosen here, and from which no worker takes jobs just now."""
        with suppress(Error):  # The jobs are stored, so the command must not fail.
            served = (
                {each.name for each in self._app.admin.queues() if each.workers}
                if self._queues
                else set()
            )
            return sorted(set(self._queues.values()) - served)
        return []

    def _queue_of(self, name: str) -> str:
        if name not in self._queues:
            store = self._app.producer.store
            self._queues[name] = (
                store.run(AdminContext(store, None).queue_of(job_name("name", name))) or "default"
            )
        return self._queues[name]
