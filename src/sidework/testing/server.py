"""`Server`, which starts a real server for one test."""

import asyncio
from contextlib import ExitStack
from typing import Self, Unpack

from ..app import App
from ..core.errors import ArgumentError
from ..core.settings import WorkerOptions
from ..devserver.server import LocalServer
from ..storage.store import Store
from ..worker.embedded import Worker
from .redirect import checked_app, redirected


class Server:
    """Starts an empty server for a test, and points the app at it.

    Inside `with Server(app) as server:`, the app uses this server, whatever URL it was given. The
    `sidework_server` fixture provides one.
    """

    url: str
    """The server's URL."""

    def __init__(self, app: App) -> None:
        self._app = checked_app(app)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            # Redis exits only on a tick of its timer, so a fast timer shortens each test.
            self.url = stack.enter_context(LocalServer("--hz", "100")).url
            stack.enter_context(redirected(self._app, Store(self.url)))
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._exit.close()

    def drain(self, **options: Unpack[WorkerOptions]) -> None:
        """Run a worker until no job is ready to run. The options are those of `Worker`."""
        with self._burst_worker(options) as worker:
            worker._runtime.join()

    async def adrain(self, **options: Unpack[WorkerOptions]) -> None:
        """The async version of `drain`. Async jobs and hooks run on the running event loop."""
        async with self._burst_worker(options) as worker:
            await asyncio.to_thread(worker._runtime.join)

    def _burst_worker(self, options: WorkerOptions) -> Worker:
        if not options.get("burst", True):
            raise ArgumentError("drain always ends. For burst=False, use `with Worker(app):`.")
        burst: WorkerOptions = {**options, "burst": True}
        return Worker(self._app, **burst)
