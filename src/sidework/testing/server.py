"""A real server of the test's own."""

import asyncio
from contextlib import ExitStack
from typing import Self, Unpack

from ..app import App
from ..core.errors import ArgumentError
from ..core.settings import WorkerOptions
from ..devserver.server import LocalServer
from ..storage.store import Store
from ..worker.embedded import Worker
from .fake.store import checked_app, redirected


class Server:
    """Within `with Server(app) as server:` the app uses a new, empty server, whatever URL it was given."""

    url: str

    def __init__(self, app: App) -> None:
        self._app = checked_app(app)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.url = stack.enter_context(
                LocalServer("--hz", "100")
            ).url  # It exits only on a tick.
            stack.enter_context(redirected(self._app, Store(self.url)))
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *failure: object) -> None:
        self._exit.close()

    def drain(self, **options: Unpack[WorkerOptions]) -> None:
        """Run a worker with these options until nothing is left that could run now."""
        with self._burst(options) as worker:
            worker._runtime.join()

    async def adrain(self, **options: Unpack[WorkerOptions]) -> None:
        """`drain`, with async jobs and hooks on the running event loop."""
        async with self._burst(options) as worker:
            await asyncio.to_thread(worker._runtime.join)

    def _burst(self, options: WorkerOptions) -> Worker:
        if not options.get("burst", True):
            raise ArgumentError("drain always ends. For burst=False, use `with Worker(app):`.")
        burst: WorkerOptions = {**options, "burst": True}
        return Worker(self._app, **burst)
