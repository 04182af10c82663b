"""Manages database and cache connections around each job, as Django does around each request.

Connections are kept between jobs. A sync job uses those of its worker thread. An async job makes
its queries through `sync_to_async`, so each slot has a thread of its own for those calls.
"""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Generator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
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
    """Middleware that ensures a job has working connections, and rolls back what it leaves open."""
    run = job._run
    executor = _executor_for(run)
    executor.begin_job()
    RESET_THREAD.set(_reset_job_thread)
    if not run.job.is_async:
        _reset_job_thread()
    try:
        yield
    finally:
        executor.end_job()
        if not run.job.is_async:
            _reset_job_thread()


def close_kept_connections() -> None:
    """A shutdown hook that ends the threads on which async jobs have made their queries."""
    for by_slot in list(_executors.values()):
        for executor in list(by_slot.values()):
            if not executor.in_job:
                executor.end_thread()


def _reset_job_thread() -> None:
    # Under the test helpers, a sync job runs on the test's thread, whose transaction must stay.
    _reset_connections(roll_back=isinstance(threading.current_thread(), WorkerThread))


def _reset_connections(roll_back: bool = True) -> None:
    """Roll back this thread's open transactions, and close its broken or expired connections."""
    for connection in connections.all(initialized_only=True):
        if roll_back:
            _roll_back(connection)
        if connection.connection is not None and not connection.in_atomic_block:
            # A worker may have been idle for hours, so a kept connection is tested before its use.
            connection.health_check_enabled = True
            connection.close_if_unusable_or_obsolete()


def _roll_back(connection: Any) -> None:
    """Roll back a transaction that `atomic` or a plain BEGIN has left open.

    If that does not work, close the connection.
    """
    if connection.in_atomic_block:
        log.warning("A transaction on %r was left open, and is rolled back", connection.alias)
        connection.in_atomic_block = False
        connection.needs_rollback = False
        connection.atomic_blocks = []
        connection.savepoint_ids = []
        connection.run_on_commit = []
        if connection.closed_in_transaction:
            connection.connection = None
    driver = connection.connection
    if driver is None:
        return
    try:
        driver.rollback()
        # psycopg2 rolls back only the transactions that it has begun itself.
        info = getattr(driver, "info", None)
        ended = not getattr(info, "transaction_status", 0)
        if ended and connection.autocommit != connection.settings_dict["AUTOCOMMIT"]:
            connection.set_autocommit(connection.settings_dict["AUTOCOMMIT"])
    except Exception:
        ended = False
    connection.run_on_commit = []
    if not ended:
        with suppress(Exception):
            connection.close()


class _CacheBackends:
    """Cache backends by alias, kept between jobs.

    Each job runs in a new context, for which Django would create new backends and connect again.
    """

    def __init__(self) -> None:
        self._settings: Any = None
        self._backends: dict[str, Any] = {}

    def get(self, alias: str) -> Any:
        if self._settings is not caches.settings:  # A test has overridden them.
            self._settings = caches.settings
            self._backends = {}
        if alias not in self._backends:
            self._backends[alias] = _new_cache(alias)
        return self._backends[alias]


class _ThreadCacheBackends(_CacheBackends, threading.local):
    """The cache backends of each thread."""


class _SlotExecutor(Executor):
    """Runs the `sync_to_async` calls of one slot's async jobs, and keeps their cache backends.

    A job, and then its hooks, have the thread to themselves, as a request does under ASGI.
    """

    def __init__(self) -> None:
        self.caches = _CacheBackends()
        self.in_job = False
        self._thread: ThreadPoolExecutor | None = None
        self._context: ThreadSensitiveContext | None = None
        self._job_used_thread = False
        self._unfinished_calls: set[Future[Any]] = set()

    def begin_job(self) -> None:
        """Send the current context's `sync_to_async` calls to this executor."""
        executors = SyncToAsync.context_to_thread_executor
        if self._context is not None:
            # Tasks that outlive the previous job must not use this job's thread.
            executors.pop(self._context, None)
        self._abandon_thread_if_busy()
        self._context = ThreadSensitiveContext()
        self._job_used_thread = False
        self.in_job = True
        executors[self._context] = self
        SyncToAsync.thread_sensitive_context.set(self._context)

    def end_job(self) -> None:
        """Reset the thread's connections, if the job has used them."""
        self.in_job = False
        self._abandon_thread_if_busy()
        if self._job_used_thread and self._thread is not None:
            self._thread.submit(_reset_connections)

    def end_thread(self) -> None:
        """Close the thread's connections and end it, without waiting for either."""
        thread, self._thread = self._thread, None
        if thread is not None:
            thread.submit(connections.close_all)
            thread.shutdown(wait=False)

    def _abandon_thread_if_busy(self) -> None:
        """End the thread if it is still running a call whose caller has stopped waiting."""
        if self._unfinished_calls and not all(
            call.done() for call in self._unfinished_calls.copy()
        ):
            self.end_thread()
            self.caches = _CacheBackends()
            self._unfinished_calls = set()

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Future[Any]":
        """Run a call on the slot's thread. asgiref calls this."""
        thread = self._thread
        if thread is None:
            thread = ThreadPoolExecutor(1, "sidework-django")
        if not self._job_used_thread or thread is not self._thread:
            # This may start the thread, which must not inherit the job's context.
            contextvars.Context().run(thread.submit, _reset_connections)
        self._thread = thread
        self._job_used_thread = True
        call = thread.submit(fn, *args, **kwargs)
        self._unfinished_calls.add(call)
        call.add_done_callback(self._unfinished_calls.discard)
        if not self.in_job:  # The call is from a hook, so no middleware will clean up after it.
            thread.submit(_reset_connections)
        return call


def _executor_for(run: Run) -> _SlotExecutor:
    by_slot = _executors.get(run.worker)
    if by_slot is None:
        by_slot = _executors.setdefault(run.worker, {})
    if run.slot not in by_slot:
        by_slot[run.slot] = _SlotExecutor()
    return by_slot[run.slot]


def _kept_cache(alias: str) -> Any:
    """Replace `caches.create_connection`. Returns a kept backend in a worker, else a new one."""
    run = CURRENT.get()
    if asyncio._get_running_loop() is not None:
        return _new_cache(alias) if run is None else _executor_for(run).caches.get(alias)
    if run is None and not isinstance(threading.current_thread(), WorkerThread):
        return _new_cache(alias)
    return _thread_caches.get(alias)


_executors: WeakKeyDictionary[WorkerInfo, dict[int, _SlotExecutor]] = WeakKeyDictionary()
_thread_caches = _ThreadCacheBackends()
_new_cache = caches.create_connection
caches.create_connection = _kept_cache  # type: ignore[method-assign]
