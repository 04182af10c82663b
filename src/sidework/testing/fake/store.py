"""A store that never connects to Redis, and refuses whatever has no fake."""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any, NoReturn

from ...app import App
from ...core.errors import Error
from ...storage.plans import ExternalCall, Plan, Shared, T
from ...storage.store import Store
from .jobs import FakeJobs
from .verbs import FakeVerbs

_NEEDS_SERVER = (
    "This test is recording jobs in memory, but a Worker or app.admin needs a real Redis. "
    "Use the sidework_server or sidework_worker fixture, or sidework.testing.Server."
)


@contextmanager
def admin_refused(app: App) -> Iterator[None]:
    """Make every call of `app.admin` raise, even the few that use only faked verbs."""

    def refuse(plan: Plan[Any]) -> NoReturn:
        raise Error(_NEEDS_SERVER)

    original = app.admin._store
    app.admin._store = copy(original)
    vars(app.admin._store).update(run=refuse, arun=refuse)
    try:
        yield
    finally:
        app.admin._store = original


class FakeStore:
    """Provides a `Store` whose verbs work in memory. Any other Redis request raises `Error`."""

    def __init__(self, jobs: FakeJobs) -> None:
        self.store = Store("unix:///sidework.testing.Jobs/has/no/server")
        self.verbs = FakeVerbs(self.store.keys, jobs)
        self._real_store = copy(self.store)  # Only its drivers are used.
        vars(self.store).update(
            run=self.run, arun=self.arun, require_server=self.require_server, pusher=self.verbs
        )

    def require_server(self) -> NoReturn:
        """Raise `Error`. This replaces `Store.require_server`."""
        raise Error(_NEEDS_SERVER)

    def run(self, plan: Plan[T]) -> T:
        """Run a plan. This replaces `Store.run`."""
        return self._real_store.run(self._external_calls(plan))

    async def arun(self, plan: Plan[T]) -> T:
        """Run a plan. This replaces `Store.arun`."""
        return await self._real_store.arun(self._external_calls(plan))

    def _external_calls(self, plan: Plan[T]) -> Generator[ExternalCall, Any, T]:
        """Wrap a plan, so that the driver sees only its calls to systems other than Redis."""
        resume: Callable[[Any], Any] = plan.send
        reply = None
        while True:
            try:
                request = resume(reply)
            except StopIteration as done:
                return done.value  # type: ignore[no-any-return]
            if not isinstance(request, ExternalCall | Shared):
                # The error is not thrown into the plan, which could mistake it for an outage.
                plan.close()
                raise Error(_NEEDS_SERVER)
            try:
                if isinstance(request, ExternalCall):
                    reply = yield request
                else:
                    (reply,) = self.run(request.plan([request.item]))
                resume = plan.send
            except Exception as error:
                resume, reply = plan.throw, error
