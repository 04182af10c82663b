"""Pointing an app somewhere else for the length of a test: at memory, or at another server."""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any, NoReturn

from ...app import App
from ...core.errors import ArgumentError, Error
from ...storage.plans import ExternalCall, Plan, Shared, T
from ...storage.store import Store
from .jobs import Memory
from .verbs import Verbs

_NEEDS_SERVER = (
    "This needs a real server, and the test is recording jobs in memory. "
    "A test of workers or app.admin needs a real Redis: "
    "use the sidework_server or sidework_worker fixture, or sidework.testing.Server."
)


def checked_app(app: object) -> App:
    if not isinstance(app, App):
        raise ArgumentError(f"Expected a sidework App, not a {type(app).__name__}.")
    return app


@contextmanager
def redirected(app: App, store: Store) -> Iterator[None]:
    """The app's store takes on the other's state, since jobs, handles and `app.admin` already hold it."""
    own = app.producer.store
    before, own.__dict__ = own.__dict__, store.__dict__
    try:
        yield
    finally:
        own.__dict__ = before


@contextmanager
def admin_refused(app: App) -> Iterator[None]:
    """Refuse every call of `app.admin`. A few use only verbs that have doubles, and would work."""

    def refuse(plan: Plan[Any]) -> NoReturn:
        raise Error(_NEEDS_SERVER)

    before = app.admin._store
    app.admin._store = copy(before)
    vars(app.admin._store).update(run=refuse, arun=refuse)
    try:
        yield
    finally:
        app.admin._store = before


class FakeStore:
    """A store whose verbs are done in memory. Whatever else would reach Redis is refused."""

    def __init__(self, memory: Memory) -> None:
        self.store = Store("unix:///sidework.testing.Jobs/has/no/server")
        self.verbs = Verbs(self.store.keys, memory)
        self._drivers = copy(self.store)
        vars(self.store).update(run=self.run, arun=self.arun, pusher=self.verbs)

    def run(self, plan: Plan[T]) -> T:
        return self._drivers.run(self._errands(plan))

    async def arun(self, plan: Plan[T]) -> T:
        return await self._drivers.arun(self._errands(plan))

    def _errands(self, plan: Plan[T]) -> Generator[ExternalCall, Any, T]:
        """The plan, with only its I/O to other systems left for a driver."""
        resume: Callable[[Any], Any] = plan.send
        reply = None
        while True:
            try:
                request = resume(reply)
            except StopIteration as done:
                return done.value  # type: ignore[no-any-return]
            if not isinstance(request, ExternalCall | Shared):
                plan.close()  # Not thrown in, where the plan could take it for an outage.
                raise Error(_NEEDS_SERVER)
            try:
                if isinstance(request, ExternalCall):
                    resume, reply = plan.send, (yield request)
                else:
                    resume, reply = plan.send, self.run(request.plan([request.item]))[0]
            except Exception as error:
                resume, reply = plan.throw, error
