"""A worker inside a program of the user's."""

import signal
import threading
from concurrent.futures import Future
from typing import Any, Self, Unpack

from ..app import App
from ..core.errors import ArgumentError, Error
from ..core.run import CURRENT
from ..core.settings import Settings, WorkerOptions
from ..core.threads import ThreadPool, WorkerThread
from .event_loop import EventLoop
from .launcher import Launcher, Runtime
from .patching import refuse_monkey_patching

_SIGNALS = {
    "SIGTERM": "stop",
    "SIGINT": "stop",
    "SIGTSTP": "quiet",
    "SIGQUIT": "drain",
    "SIGTTIN": "dump",
}


class Worker:
    """Runs an app's jobs in this process, as `sidework run` does but with no supervisor.

    Use `with Worker(app):` to run it in the background, `async with Worker(app):` to also have async jobs
    run on your own event loop, or `run()` or `arun()` to wait for its end. The options are `queues` (names, or
    weights by name), `concurrency`, `timeout` (seconds to finish at shutdown), `tag`, `burst` and `idle_exit`.
    """

    def __init__(self, app: App, **options: Unpack[WorkerOptions]) -> None:
        if not isinstance(app, App):
            raise ArgumentError(
                f"Worker takes an App, the object that sidework.App() gives, not a {type(app).__name__}."
            )
        self._background = _Background(app, Settings.of(options))

    def run(self) -> None:
        """Work until stopped. On the main thread, it obeys TERM, INT, TSTP, QUIT and TTIN meanwhile."""
        order = self._background.order
        on_main = threading.current_thread() is threading.main_thread()
        handlers = {
            getattr(signal, name): signal.signal(
                getattr(signal, name), lambda *_, word=word: order(word)
            )
            for name, word in _SIGNALS.items()
            if on_main
        }
        try:
            self._background.start()
            self._background.join()
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    async def arun(self) -> None:
        """Work until stopped or cancelled, with async jobs and hooks on the running event loop."""
        import asyncio

        async with self:
            await asyncio.wait([asyncio.wrap_future(self._background.ended)])

    def start(self) -> None:
        """Start in the background. Returns once the worker is ready, or raises what kept it from that."""
        self._background.start()

    def quiet(self) -> None:
        """Take no more jobs, and let those that are running finish."""
        self._background.order("quiet")

    def stop(self) -> None:
        """Wait up to `timeout` for the running jobs, put back the rest, and return.

        Called by one of this worker's own jobs, it returns at once, so that the job can finish.
        """
        self._background.order("stop")
        self._background.join()

    async def astart(self) -> None:
        """`start`, with async jobs and hooks on the running event loop."""
        import asyncio

        refuse_monkey_patching()
        self._background.loop = EventLoop(asyncio.get_running_loop())
        threads = ThreadPool("sidework-start", 1)  # The loop's default executor may be full.
        try:
            await asyncio.wrap_future(threads.submit(self.start))
        except asyncio.CancelledError:
            await self.astop()
            raise
        finally:
            threads.shutdown()

    async def astop(self) -> None:
        """`stop`, for async code."""
        import asyncio

        self._background.order("stop")
        if self._background.is_awaitable():
            await asyncio.wait([asyncio.wrap_future(self._background.ended)])
        self._background.raise_failure()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *failure: Any) -> None:
        self.stop()

    async def __aenter__(self) -> Self:
        await self.astart()
        return self

    async def __aexit__(self, *failure: Any) -> None:
        await self.astop()


class _Background(Runtime):
    """An engine on a thread. With no process to spare, suspects run one at a time in a second engine."""

    def __init__(self, app: App, settings: Settings) -> None:
        self._app, self._settings, self.runs_hooks = app, settings, not settings.alone
        self.loop: EventLoop | None = None
        self._engine: Launcher | None = None
        self._orders: list[str] = []
        self._isolation: _Background | None = None
        self._settled = threading.Event()
        self.ended: Future[None] = Future()
        self._failure: BaseException | None = None

    def start(self) -> None:
        if self._engine is not None:
            raise Error("A Worker runs once. Make a new one to run again.")
        refuse_monkey_patching()
        engine = self._engine = Launcher(self._app, self._settings, self)
        engine.loop = self.loop or engine.loop
        for order in self._orders:
            engine.order(order)
        WorkerThread("sidework", self._run, engine).start()
        try:
            self._settled.wait()
        except BaseException:  # Ctrl-C: nobody is left to stop it.
            self.order("stop")
            raise
        if self.ended.done():
            self.join()

    def order(self, order: str) -> None:
        self._orders.append(order)  # For an engine that is yet to start.
        if self._engine is not None:
            self._engine.order(order)
        if self._isolation is not None:
            self._isolation.order(order)

    def join(self) -> None:
        if self.is_awaitable():
            self.ended.result()
        self.raise_failure()

    def is_awaitable(self) -> bool:
        """Whether the caller can wait for the end: it has started, and the caller is not its job."""
        return self._engine is not None and not self._runs_caller()

    def raise_failure(self) -> None:
        if (failure := self._failure) is not None:
            self._failure = None
            raise failure

    def notice(self, event: str) -> None:
        if event == "ready":
            self._settled.set()
        elif event == "suspects" and self._engine:
            self._isolate(self._engine)
        elif event == "ending" and self._isolation is not None:
            if self._engine and self._engine.host.excused:  # The order may have come through Redis.
                self._isolation.order("stop")
            self._isolation.ended.result()

    def _isolate(self, engine: Launcher) -> None:
        if self._isolation is None or self._isolation.ended.done():
            self._isolation = _Background(self._app, engine.settings.for_suspects())
            self._isolation._orders = self._orders[:]
            self._isolation.loop = EventLoop(engine.loop.get())
            self._isolation._settled.set()
            self._isolation.start()

    def _runs_caller(self) -> bool:
        run = CURRENT.get()
        engines = (self._engine, self._isolation and self._isolation._engine)
        return run is not None and any(engine and engine.host is run.worker for engine in engines)

    def _run(self, engine: Launcher) -> None:
        try:
            engine.run()
        except BaseException as error:
            self._failure = error
        finally:
            self.ended.set_result(None)
            self._settled.set()
