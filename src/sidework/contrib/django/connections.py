"""Around each job, what Django does around each request."""

from collections.abc import Generator
from typing import Any

from asgiref.sync import SyncToAsync, ThreadSensitiveContext
from django.db import connections

from ...context import Context


def fresh_connections(job: Context) -> Generator[None, Any, None]:
    if job._run.job.is_async:
        yield from _on_a_thread_of_its_own()
        return
    _close_stale()
    try:
        yield
    finally:
        _close_stale()


def _close_stale() -> None:
    for connection in connections.all(initialized_only=True):
        if connection.connection is not None and not connection.in_atomic_block:  # As it is under TestCase.
            # A worker may have been idle for hours, so a connection that it kept is tried before it is trusted.
            connection.health_check_enabled = True
            connection.close_if_unusable_or_obsolete()


def _on_a_thread_of_its_own() -> Generator[None, Any, None]:
    """As under ASGI, if the job makes a query. Middleware cannot await, so this cannot be an `async with`."""
    context = ThreadSensitiveContext()
    token = SyncToAsync.thread_sensitive_context.set(context)
    try:
        yield
    finally:
        SyncToAsync.thread_sensitive_context.reset(token)
        if thread := SyncToAsync.context_to_thread_executor.pop(context, None):
            thread.submit(connections.close_all)
            thread.shutdown(wait=False)
