"""Commits for the jobs of a test whose own transaction never commits."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Protocol, Self

from ..app import App


class _OfOutbox(Protocol):
    """What an outbox's `under_test()` gives, if its commits have to be asked for."""

    def commit(self) -> None: ...

    def around_job(self) -> AbstractContextManager[None]: ...


class Commits:
    """Tells the app's outboxes that a test is running, and when it looks at its jobs."""

    def __init__(self, app: App) -> None:
        self._app, self._exit = app, ExitStack()
        self._of_outboxes: list[_OfOutbox] = []

    def __enter__(self) -> Self:
        for outbox in self._app.producer.outboxes:
            under_test = getattr(outbox, "under_test", None)
            if under_test and (commits := self._exit.enter_context(under_test())):
                self._of_outboxes.append(commits)
        return self

    def __exit__(self, *failure: object) -> None:
        self._of_outboxes = []
        self._exit.close()

    def commit(self) -> None:
        """Deliver the jobs that only the test's own transaction holds back."""
        for each in self._of_outboxes:
            each.commit()

    @contextmanager
    def around_job(self) -> Iterator[None]:
        """Run a job's commit hooks when it ends."""
        with ExitStack() as stack:
            for each in self._of_outboxes:
                stack.enter_context(each.around_job())
            yield
