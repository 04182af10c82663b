"""Simulates commits for the jobs of a test whose own transaction never commits."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Protocol, Self

from ..app import App


class _CommitSimulator(Protocol):
    """What an outbox's `under_test()` yields if it must be told when to simulate a commit."""

    def commit(self) -> None: ...

    def around_job(self) -> AbstractContextManager[None]: ...


class OutboxCommits:
    """Puts the app's outboxes in test mode, and tells them when to simulate a commit."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._exit = ExitStack()
        self._simulators: list[_CommitSimulator] = []

    def __enter__(self) -> Self:
        for outbox in self._app.producer.outboxes:
            under_test = getattr(outbox, "under_test", None)
            if under_test is None:
                continue
            simulator = self._exit.enter_context(under_test())
            if simulator is not None:
                self._simulators.append(simulator)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._simulators = []
        self._exit.close()

    def commit(self) -> None:
        """Deliver the jobs that wait only for the test's own transaction."""
        for simulator in self._simulators:
            simulator.commit()

    @contextmanager
    def around_job(self) -> Iterator[None]:
        """Run a job's commit hooks when the job ends."""
        with ExitStack() as stack:
            for simulator in self._simulators:
                stack.enter_context(simulator.around_job())
            yield
