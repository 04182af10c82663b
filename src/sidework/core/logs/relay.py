"""Calls the app's log handlers on a thread, so that a blocked handler cannot stop a worker."""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import partial
from time import monotonic

from .buffer import LogBuffer
from .loggers import DROPPED_MESSAGE, is_error_in_job, job_log, log
from .output import is_only_handler

_MAX_RECORDS = 10_000  # With more records waiting, new ones are dropped.
_SLOW_DOWN_ABOVE = 1000  # With more records waiting, jobs wait for the handlers.
_GIVE_UP_AFTER = 3.0  # Seconds in one call, after which an ending worker leaves a handler behind.


@contextmanager
def relayed(time_left: Callable[[], float]) -> Iterator[None]:
    """Within this block, no handler of the app's can block a thread that logs for sidework.

    At its end, the handlers get `time_left()` seconds for the records that are still waiting.
    """
    _relay.open()
    try:
        yield
    finally:
        _relay.close(time_left())


def handlers_block() -> bool:
    """Return whether the app's handlers were blocked when the worker ended."""
    return _relay.blocked


class _HandlerCalls(LogBuffer[Callable[[], object]]):
    """A buffer of calls, each of which passes one record to the app's handlers."""

    def __init__(self) -> None:
        super().__init__("sidework-log-handlers", limit=_MAX_RECORDS)
        self._left_in_batch = 0

    @property
    def waiting(self) -> int:
        """How many records have not been handled yet."""
        return len(self.items) + self._left_in_batch

    def _deliver(self, items: list[Callable[[], object]]) -> None:
        self._left_in_batch = len(items)
        for call in items:
            self._busy_since = monotonic()
            with suppress(BaseException):  # A handler that raises must not end the thread.
                call()
            self._left_in_batch -= 1

    def _report_dropped(self, count: int) -> None:
        with suppress(BaseException):
            record = log.makeRecord(
                log.name, logging.WARNING, __file__, 0, DROPPED_MESSAGE, (count,), None
            )
            logging.Logger.callHandlers(log, record)


class _Relay:
    """Diverts sidework's records to a thread, while any worker runs in this process."""

    def __init__(self) -> None:
        self.calls: _HandlerCalls | None = None
        self.blocked = False  # Whether the last worker to end left records unhandled.
        self._workers = 0
        self._lock = threading.Lock()

    def open(self) -> None:
        with self._lock:
            if self.calls is None:
                calls = _HandlerCalls()
                calls.start()
                self.calls = calls
                for logger in (log, job_log):
                    divert = partial(self._call_handlers, logger)
                    logger.callHandlers = divert  # type: ignore[method-assign]
            self._workers += 1

    def close(self, timeout: float) -> None:
        if self.calls is not None:
            self.blocked = not self.calls.wait(timeout, blocked_after=_GIVE_UP_AFTER)
        with self._lock:
            self._workers -= 1
            if not self._workers and self.calls is not None:
                calls, self.calls = self.calls, None
                calls.close()

    def _call_handlers(self, logger: logging.Logger, record: logging.LogRecord) -> None:
        calls = self.calls
        if calls is None or is_only_handler():
            logging.Logger.callHandlers(logger, record)
            return
        # Handlers and their filters see the context variables of the code that logged.
        call = partial(copy_context().run, logging.Logger.callHandlers, logger, record)
        calls.add(call, size=1)
        if is_error_in_job(record) or (logger is job_log and calls.waiting > _SLOW_DOWN_ABOVE):
            calls.wait()
        else:
            calls.flush()


def _after_fork() -> None:
    global _relay
    _relay.calls = None
    _relay = _Relay()


_relay = _Relay()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
