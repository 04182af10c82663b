"""Stands in for the commits that Django's TestCase never makes, while `Jobs` is recording."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

from django.db import connections

from ...core.logs import log
from ..outbox import Transaction
from .transactions import CommitHook, Connection, in_test_case, in_transaction, is_manual


class TestCommits:
    """Counts the end of the code's own outermost `atomic()` as a commit."""

    __test__ = False  # For pytest.

    def __init__(self) -> None:
        self._connections: dict[Connection, None] = {}
        self._manual: dict[Transaction, Connection] = {}
        self._captures = 0
        self._exit = ExitStack()

    def __enter__(self) -> Self:
        if testcases := sys.modules.get("django.test.testcases"):
            self._watch_captures(testcases.TestCase)
        return self

    def __exit__(self, *failure: object) -> None:
        self._exit.close()

    def watch(self, opened: list[Connection]) -> None:
        """Note the transactions of an enqueue. Jobs that were committed earlier go first."""
        self.commit()
        self._connections.update(dict.fromkeys(filter(in_test_case, opened)))

    def written(self, connection: Connection, transaction: Transaction) -> None:
        """Note a row. With autocommit off it waits for a sweep, and no worker sweeps here."""
        if is_manual(connection):
            self._manual[transaction] = connection

    def commit(self) -> None:
        """Deliver the jobs whose blocks have ended. In a capture, the test decides when."""
        if self._captures:
            return
        while hooks := self._due_hooks():
            for hook in hooks:
                hook()
        for transaction, connection in list(self._manual.items()):
            if not in_transaction(connection):
                del self._manual[transaction]
                transaction.committed()

    @contextmanager
    def around_job(self) -> Iterator[None]:
        """Run the commit hooks that a job registers, the project's own too, when the job ends."""
        opened = connections.all(initialized_only=True)
        starts = {each: len(each.run_on_commit) for each in opened if in_test_case(each)}
        try:
            yield
        finally:
            while due := [each for each, start in starts.items() if _has_hooks(each, start)]:
                _, hook, *robust = due[0].run_on_commit.pop(starts[due[0]])
                try:
                    hook()
                except Exception:
                    if not any(robust):
                        raise
                    log.exception("A robust commit hook failed")

    def _due_hooks(self) -> list[CommitHook]:
        ended = [each for each in self._connections if not in_transaction(each)]
        hooks = [entry[1] for connection in ended for entry in connection.run_on_commit]
        return [hook for hook in hooks if isinstance(hook, CommitHook) and hook.pending]

    def _watch_captures(self, test_case: Any) -> None:
        original = vars(test_case)["captureOnCommitCallbacks"]

        @contextmanager
        def capture(cls: type, /, **options: Any) -> Iterator[Any]:
            self.commit()
            self._captures += 1
            try:
                with original.__func__(cls, **options) as callbacks:
                    yield callbacks
            finally:
                self._captures -= 1

        test_case.captureOnCommitCallbacks = classmethod(capture)
        self._exit.callback(setattr, test_case, "captureOnCommitCallbacks", original)


def _has_hooks(connection: Connection, start: int) -> bool:
    return len(connection.run_on_commit) > start and not in_transaction(connection)
