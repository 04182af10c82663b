"""Calls the startup, quiet and shutdown hooks, each in an empty context."""

import threading
from collections.abc import Mapping
from contextvars import Context
from queue import SimpleQueue
from typing import Literal

from ..core.callables import name_of
from ..core.hooks import Hook, check_result
from .event_loop import EventLoop
from .job_logger import log_error


class LifecycleHooks:
    """Calls an app's startup, quiet and shutdown hooks.

    The quiet and shutdown hooks run on a thread, so that one that hangs delays no deadline. The
    thread starts at boot, because jobs may have used up the threads by the time it is needed.
    """

    def __init__(self, hooks: Mapping[str, list[Hook]], loop: EventLoop) -> None:
        self._hooks = hooks
        self._loop = loop
        self._events: SimpleQueue[str | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="sidework-hooks", daemon=True)

    def start(self) -> None:
        """Call the startup hooks on this thread. Raises what they raise."""
        for hook in self._hooks.get("startup", ()):
            Context().run(self._call, hook)
        if self._hooks:  # Even with no hook for it yet, since a job may register one.
            self._thread.start()

    def fire(self, event: Literal["quiet", "shutdown"]) -> None:
        """Queue an event's hooks behind those of earlier events, and return at once."""
        self._events.put(event)

    def finish(self, timeout: float) -> bool:
        """Wait for the hooks that were fired. Returns whether they have all ended."""
        self._events.put(None)
        if self._thread.is_alive():
            self._thread.join(timeout)
        return not self._thread.is_alive()

    def _serve(self) -> None:
        while (event := self._events.get()) is not None:
            for hook in self._hooks[event]:
                try:
                    Context().run(self._call, hook)
                except BaseException:
                    log_error("The hook %s failed", name_of(hook))

    def _call(self, hook: Hook) -> None:
        check_result(hook, self._loop.resolve(hook()))
