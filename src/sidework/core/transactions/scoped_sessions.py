"""Gives each job its own session from a thread-local `scoped_session`, and closes it afterwards.

A worker's thread runs many jobs, so one job would otherwise commit what another had left in the
session. Importing this module changes SQLAlchemy's registry, for sidework's own threads only.
"""

import asyncio
import threading
from typing import Any

from sqlalchemy.orm import Session
from sqlalchemy.util import ScopedRegistry, ThreadLocalRegistry

from ..logs import log
from ..run import CURRENT, Run
from ..threads import WorkerThread
from .sqlalchemy import open_in

# The slot that holds the `threading.local`. Before SQLAlchemy 2 it is in the instance's dict.
_SLOT = vars(ScopedRegistry).get("registry")


class _Scope:
    """Stands in for the registry's `threading.local`, for one job on one thread."""

    value: Any  # The session, which the registry sets and deletes.

    def __init__(self, run: Run, key: object) -> None:
        self._run, self._key = run, key
        self._users: set[Any] = set()  # The unfinished tasks and pool calls that have asked for it.
        self._has_ended = bool(run.elapsed)

    def add_user(self, user: Any) -> None:
        if user is not None and user not in self._users:
            self._users.add(user)
            user.add_done_callback(self._remove_user)

    def end(self) -> None:
        """Close the session now, or once the tasks and calls that outlive the job have ended."""
        self._has_ended = True
        if (task := _current_task()) is not None:
            task.remove_done_callback(self._remove_user)
        self._remove_user(task)

    def _remove_user(self, user: Any) -> None:
        self._users.discard(user)
        if self._has_ended and not self._users:
            if scopes := self._run.sessions:
                scopes.pop(self._key, None)
            self._close(vars(self).pop("value", None))

    def _close(self, session: Any) -> None:
        if not isinstance(session, Session):
            return
        run = self._run
        try:
            unfinished = len(open_in(run))
            session.close()
        except Exception:
            log.exception("The SQLAlchemy session of %s could not be closed", run.label)
            return
        has_succeeded = run.move is None or run.move.state == "succeeded"
        if has_succeeded and len(open_in(run)) < unfinished:
            log.warning("%s did not commit its SQLAlchemy session, so it is rolled back", run.label)


def _current_task() -> Any:
    return asyncio.current_task() if asyncio._get_running_loop() else None


def _thread_local(registry: Any) -> Any:
    return _SLOT.__get__(registry) if _SLOT else vars(registry)["registry"]


def _set_thread_local(registry: Any, value: Any) -> None:
    if _SLOT:
        _SLOT.__set__(registry, value)
    else:
        vars(registry)["registry"] = value


def _storage(registry: Any) -> Any:
    """Where the registry keeps the session of the code that is running."""
    thread = threading.current_thread()
    if not isinstance(thread, WorkerThread):
        return _thread_local(registry)
    call = thread.call
    run = CURRENT.get() or (call.caller if call else None)
    if run is None:
        return _thread_local(registry)
    if run.sessions is None:
        run.sessions = {}
    key = (registry, thread)
    if (scope := run.sessions.get(key)) is None:
        scope = run.sessions[key] = _Scope(run, key)
    scope.add_user(call or _current_task())
    return scope


ThreadLocalRegistry.registry = property(_storage, _set_thread_local)
