"""Opens a session for each job from a thread-local `scoped_session`, and closes it afterwards.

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
from .sqlalchemy import open_transactions

# The slot that holds the `threading.local`. Before SQLAlchemy 2 it is in the instance's dict.
_REGISTRY_SLOT = vars(ScopedRegistry).get("registry")


class _SessionHolder:
    """Holds the session of one job on one thread, in place of the registry's `threading.local`."""

    value: Any  # The session, which the registry sets and deletes.

    def __init__(self, run: Run, key: object) -> None:
        self._run = run
        self._key = key
        self._users: set[Any] = set()  # The unfinished tasks and pool calls that have asked for it.
        self._has_ended = bool(run.elapsed)

    def add_user(self, user: Any) -> None:
        """Keep the session open until this task or thread-pool call has ended."""
        if user is not None and user not in self._users:
            self._users.add(user)
            user.add_done_callback(self._remove_user)

    def end(self) -> None:
        """Close the session now, or once the tasks and calls that outlive the job have ended."""
        self._has_ended = True
        task = _current_task()
        if task is not None:
            task.remove_done_callback(self._remove_user)
        self._remove_user(task)

    def _remove_user(self, user: Any) -> None:
        self._users.discard(user)
        if self._has_ended and not self._users:
            if holders := self._run.sessions:
                holders.pop(self._key, None)
            self._close(vars(self).pop("value", None))

    def _close(self, session: Any) -> None:
        if not isinstance(session, Session):
            return
        run = self._run
        try:
            open_before = len(open_transactions(run))
            session.close()
        except Exception:
            log.exception("The SQLAlchemy session of %s could not be closed", run.label)
            return
        has_succeeded = run.move is None or run.move.state == "succeeded"
        if has_succeeded and len(open_transactions(run)) < open_before:
            log.warning("%s did not commit its SQLAlchemy session, so it is rolled back", run.label)


def _current_task() -> Any:
    return asyncio.current_task() if asyncio._get_running_loop() else None


def _thread_local(registry: Any) -> Any:
    return _REGISTRY_SLOT.__get__(registry) if _REGISTRY_SLOT else vars(registry)["registry"]


def _set_thread_local(registry: Any, value: Any) -> None:
    if _REGISTRY_SLOT:
        _REGISTRY_SLOT.__set__(registry, value)
    else:
        vars(registry)["registry"] = value


def _current_holder(registry: Any) -> Any:
    """Return the object in which the registry is to keep the calling code's session."""
    thread = threading.current_thread()
    if not isinstance(thread, WorkerThread):
        return _thread_local(registry)
    call = thread.call
    run = CURRENT.get()
    if run is None and call:
        run = call.caller
    if run is None:
        return _thread_local(registry)
    if run.sessions is None:
        run.sessions = {}
    key = (registry, thread)
    holder = run.sessions.get(key)
    if holder is None:
        holder = run.sessions[key] = _SessionHolder(run, key)
    holder.add_user(call or _current_task())
    return holder


ThreadLocalRegistry.registry = property(_current_holder, _set_thread_local)
