"""Around each job, what Django does around each request, with connections kept between jobs."""

import asyncio
import threading
from collections.abc import Callable, Generator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context as Variables
from typing import Any
from weakref import WeakKeyDictionary

from asgiref.sync import SyncToAsync, ThreadSensitiveContext
from django.core.cache import caches
from django.db import connections

from ...context import Context
from ...core.logs import log
from ...core.run import CURRENT, Run, WorkerInfo
from ...core.threads import RESET_THREAD, WorkerThread


def fresh_connections(job: Context) -> Generator[None, Any, None]:
    """Middleware that gives a job working connections, and lets no transaction outlast it."""
    run = job._run
    slot = _slot_of(run)
    slot.begin_job()
    RESET_THREAD.set(_reset_job_thread)
    if not run.job.is_async:
        _reset_job_thread()
    try:
        yield
    finally:
        slot.end_job()
        if not run.job.is_async:
            _reset_job_thread()


def close_kept_connections() -> None:
    """A shutdown hook that ends the threads on which async jobs have made their queries."""
    for slots in list(_slots.values()):
        for slot in list(slots.values()):
            if not slot.in_job:
                slot.end_thread()


def _reset_job_thread() -> None:
    # Under the test helpers, a sync job runs on the test's thread and in its transaction.
    _reset_connections(isinstance(threading.current_thread(), WorkerThread))


def _reset_connections(owns_thread: bool = True) -> None:
    for connection in connections.all(initialized_only=True):
        if owns_thread:
            _roll_back(connection)
        if connection.connection is not None and not connection.in_atomic_block:
            # A worker may have been idle for hours, so a kept connection is tried before its use.
            connection.health_check_enabled = True
            connection.close_if_unusable_or_obsolete()


def _roll_back(connection: Any) -> None:
    """End a transaction that was left open, be it by `atomic` or by a plain BEGIN."""
    if connection.in_atomic_block:
        log.warning("A transaction on %r was left open, and is rolled back", connection.alias)
        connection.in_atomic_block = connection.needs_rollback = False
        connection.atomic_blocks, connection.savepoint_ids, connection.run_on_commit = [], [], []
        if connection.closed_in_transaction:
            connection.connection = None
    if (driver := connection.connection) is None:
        return
    try:
        driver.rollback()
        # psycopg2 rolls back only the transactions that it has begun itself.
        ended = not getattr(getattr(driver, "info", None), "transaction_status", 0)
        if ended and connection.autocommit != connection.settings_dict["AUTOCOMMIT"]:
            connection.set_autocommit(connection.settings_dict["AUTOCOMMIT"])
    except Exception:
        ended = False
    connection.run_on_commit = []
    if not ended:
        with suppress(Exception):
            connection.close()


class _Caches:
    """Cache backends by alias. Django would make new ones, and connect anew, in each context."""

    def __init__(self) -> None:
        self._settings: Any = None
        self._backends: dict[str, Any] = {}

    def get(self, alias: str) -> Any:
        if self._settings is not caches.settings:  # A test has overridden them.
            self._settings, self._backends = caches.settings, {}
        if alias not in self._backends:
            self._backends[alias] = _new_cache(alias)
        return self._backends[alias]


class _ThreadCaches(_Caches, threading.local):
    """The cache backends of each thread."""


class _Slot(Executor):
    """What a slot keeps for async code: its cache backends, and the thread for `sync_to_async`.

    A job and then its hooks have it to themselves, as a request has its thread under ASGI.
    """

    def __init__(self) -> None:
        self.caches, self.in_job = _Caches(), False
        self._thread: ThreadPoolExecutor | None = None
        self._context: ThreadSensitiveContext | None = None
        self._used = False  # Whether this job has made a call.
        self._unfinished: set[Future[Any]] = set()

    def begin_job(self) -> None:
        executors = SyncToAsync.context_to_thread_executor
        if self._context is not None:
            executors.pop(self._context, None)  # For tasks that outlive the job before.
        self._leave_busy_thread()
        self._context, self._used, self.in_job = ThreadSensitiveContext(), False, True
        executors[self._context] = self
        SyncToAsync.thread_sensitive_context.set(self._context)

    def end_job(self) -> None:
        self.in_job = False
        self._leave_busy_thread()
        if self._used and self._thread is not None:
            self._thread.submit(_reset_connections)

    def end_thread(self) -> None:
        thread, self._thread = self._thread, None
        if thread is not None:
            thread.submit(connections.close_all)
            thread.shutdown(wait=False)

    def _leave_busy_thread(self) -> None:
        """Do not wait behind a call that its caller has given up on."""
        if self._unfinished and not all(call.done() for call in self._unfinished.copy()):
            self.end_thread()
            self.caches, self._unfinished = _Caches(), set()

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Future[Any]":
        if (thread := self._thread) is None:
            thread = ThreadPoolExecutor(1, "sidework-django")
        if not self._used or thread is not self._thread:
            Variables().run(thread.submit, _reset_connections)  # This may start the thread.
        self._thread = thread
        self._used = True
        call = thread.submit(fn, *args, **kwargs)
        self._unfinished.add(call)
        call.add_done_callback(self._unfinished.discard)
        if not self.in_job:  # It is a hook's, and no middleware ends after it.
            thread.submit(_reset_connections)
        return call


def _slot_of(run: Run) -> _Slot:
    if (slots := _slots.get(run.worker)) is None:
        slots = _slots.setdefault(run.worker, {})
    if (slot := slots.get(run.slot)) is None:
        slot = slots[run.slot] = _Slot()
    return slot


def _kept_cache(alias: str) -> Any:
    """Stands in for `caches.create_connection`, which it leaves as it is outside a worker."""
    run = CURRENT.get()
    if asyncio._get_running_loop() is not None:
        return _new_cache(alias) if run is None else _slot_of(run).caches.get(alias)
    if run is None and not isinstance(threading.current_thread(), WorkerThread):
        return _new_cache(alias)
    return _thread_caches.get(alias)


_slots: WeakKeyDictionary[WorkerInfo, dict[int, _Slot]] = WeakKeyDictionary()
_thread_caches = _ThreadCaches()
_new_cache = caches.create_connection
caches.create_connection = _kept_cache  # type: ignore[method-assign]
