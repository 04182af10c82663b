"""Simulates the commits that Django's TestCase never makes, while `Jobs` is recording."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

from django.db import connections

from ...core.logs import log
from ..outbox import OutboxTransaction
from .transactions import CommitHook, Connection, in_test_case, in_transaction, is_manual


class SimulatedCommits:
    """Treats the end of the outermost `atomic()` block inside a TestCase as a commit."""

    def __init__(self) -> None:
        self._connections: dict[Connection, None] = {}  # An ordered set.
        self._manual_transactions: dict[OutboxTransaction, Connection] = {}  # With autocommit off.
        self._open_captures = 0
        self._exit = ExitStack()

    def __enter__(self) -> Self:
        if testcases := sys.modules.get("django.test.testcases"):
            self._track_captures(testcases.TestCase)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._exit.close()

    def before_enqueue(self, opened: list[Connection]) -> None:
        """Deliver the jobs that were committed earlier, then track this enqueue's connections."""
        self.commit()
        self._connections.update(dict.fromkeys(filter(in_test_case, opened)))

    def after_write(self, connection: Connection, transaction: OutboxTransaction) -> None:
        """Track a transaction with autocommit off, whose rows only a worker would deliver."""
        if is_manual(connection):
            self._manual_transactions[transaction] = connection

    def commit(self) -> None:
        """Deliver the jobs whose `atomic()` blocks have ended.

        Inside `captureOnCommitCallbacks` this does nothing, since the test runs the hooks.
        """
        if self._open_captures:
            return
        while hooks := self._due_hooks():
            for hook in hooks:
                hook()
        for transaction, connection in list(self._manual_transactions.items()):
            if not in_transaction(connection):
                del self._manual_transactions[transaction]
                transaction.committed()

    @contextmanager
    def around_job(self) -> Iterator[None]:
        """When a job ends, run the commit hooks that it registered, including the project's own."""
        hook_counts = {
            connection: len(connection.run_on_commit)
            for connection in connections.all(initialized_only=True)
            if in_test_case(connection)
        }
        try:
            yield
        finally:
            while entry := _pop_new_hook(hook_counts):
                _, hook, *robust = entry
                try:
                    hook()
                except Exception:
                    if not any(robust):
                        raise
                    log.exception("A robust commit hook failed")

    def _due_hooks(self) -> list[CommitHook]:
        """Return sidework's uncalled hooks on the connections whose blocks have ended."""
        ended = [each for each in self._connections if not in_transaction(each)]
        hooks = [entry[1] for connection in ended for entry in connection.run_on_commit]
        return [hook for hook in hooks if isinstance(hook, CommitHook) and hook.pending]

    def _track_captures(self, test_case: Any) -> None:
        """Wrap `TestCase.captureOnCommitCallbacks`, to count the captures that are open."""
        original = vars(test_case)["captureOnCommitCallbacks"]

        @contextmanager
        def capture(cls: type, /, **options: Any) -> Iterator[Any]:
            self.commit()
            self._open_captures += 1
            try:
                with original.__func__(cls, **options) as callbacks:
                    yield callbacks
            finally:
                self._open_captures -= 1

        test_case.captureOnCommitCallbacks = classmethod(capture)
        self._exit.callback(setattr, test_case, "captureOnCommitCallbacks", original)


def _pop_new_hook(hook_counts: dict[Connection, int]) -> tuple[Any, ...] | None:
    """Remove and return a due hook that was registered after `hook_counts` were taken, if any."""
    for connection, count in hook_counts.items():
        if len(connection.run_on_commit) > count and not in_transaction(connection):
            return connection.run_on_commit.pop(count)
    return None
