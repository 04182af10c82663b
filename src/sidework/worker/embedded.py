"""`Worker`: a worker that runs inside the user's own program."""

import signal
import threading
from concurrent.futures import Future
from typing import Any, Self, Unpack

from ..app import App
from ..core.errors import ArgumentError, Error
from ..core.run import CURRENT, Run
from ..core.settings import Settings, WorkerOptions
from ..core.threads import ThreadPool, WorkerThread
from ..ipc.commands import WorkerCommand
from ..ipc.messages import Event
from .event_loop import EventLoop
from .guards.monkey_patching import refuse_monkey_patching
from .launcher import Launcher, Runtime

_SIGNALS = {
    "SIGTERM": WorkerCommand.STOP,
    "SIGINT": WorkerCommand.STOP,
    "SIGTSTP": WorkerCommand.QUIET,
    "SIGQUIT": WorkerCommand.DRAIN,
    "SIGTTIN": WorkerCommand.DUMP_STACKS,
}


class Worker:
    """A worker that runs an app's jobs in this process, without a supervisor.

    Use `with Worker(app):` to run it in the background, or `async with Worker(app):` to also run
    async jobs on your own event loop. Use `run()` or `arun()` to wait until it stops. A worker
    runs only once.

    It takes these options, and raises `ArgumentError` if one is unknown or invalid:

    - `queues`: queue names in strict order, or weights by name. The default is all the app's.
    - `concurrency`: how many jobs run at once. The default is 10.
    - `timeout`: the seconds that running jobs get to finish at shutdown. The default is 25.
    - `tag`: a label that the dashboard shows beside the worker.
    - `burst`: whether to stop as soon as there is no job to run.
    - `idle_exit`: the seconds without a job after which to stop.
    """

    def __init__(self, app: App, **options: Unpack[WorkerOptions]) -> None:
        if not isinstance(app, App):
            raise ArgumentError(
                "Worker takes an App, the object that sidework.App() returns, "
                f"not {type(app).__name__}."
            )
        self._runtime = _EmbeddedRuntime(app, Settings.of(options))

    def run(self) -> None:
        """Run jobs until the worker is stopped.

        On the main thread, it handles the signals TERM, INT, TSTP, QUIT and TTIN while it runs.
        """
        previous_handlers = {}
        if threading.current_thread() is threading.main_thread():
            for name in _SIGNALS:
                number = signal.Signals[name]
                previous_handlers[number] = signal.signal(number, self._on_signal)
        try:
            self._runtime.start()
            self._runtime.join()
        finally:
            for number, handler in previous_handlers.items():
                signal.signal(number, handler)

    async def arun(self) -> None:
        """Run jobs until stopped or cancelled, with async jobs and hooks on the running loop."""
        import asyncio

        async with self:
            await asyncio.wait([asyncio.wrap_future(self._runtime.ended)])

    def start(self) -> None:
        """Start the worker in the background, and return once it is ready.

        If it cannot start, this raises the reason, such as `Unavailable` or a startup hook's error.
        """
        self._runtime.start()

    def quiet(self) -> None:
        """Take no more jobs, and let the running ones finish."""
        self._runtime.send(WorkerCommand.QUIET)

    def stop(self) -> None:
        """Wait up to `timeout` for the running jobs, requeue those that remain, and return.

        When one of this worker's own jobs calls it, it returns at once, so that the job can finish.
        """
        self._runtime.send(WorkerCommand.STOP)
        self._runtime.join()

    async def astart(self) -> None:
        """Start the worker as `start` does, with async jobs and hooks on the running event loop."""
        import asyncio

        refuse_monkey_patching()
        self._runtime.loop = EventLoop(asyncio.get_running_loop())
        threads = ThreadPool("sidework-start", 1)  # The loop's default executor may be full.
        try:
            await asyncio.wrap_future(threads.submit(self.start))
        except asyncio.CancelledError:
            await self.astop()
            raise
        finally:
            threads.shutdown()

    async def astop(self) -> None:
        """Stop the worker as `stop` does, without blocking the event loop."""
        import asyncio

        self._runtime.send(WorkerCommand.STOP)
        if self._runtime.can_wait():
            await asyncio.wait([asyncio.wrap_future(self._runtime.ended)])
        self._runtime.raise_failure()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exc_info: Any) -> None:
        self.stop()

    async def __aenter__(self) -> Self:
        await self.astart()
        return self

    async def __aexit__(self, *exc_info: Any) -> None:
        await self.astop()

    def _on_signal(self, number: int, frame: object) -> None:
        self._runtime.send(_SIGNALS[signal.Signals(number).name])


class _EmbeddedRuntime(Runtime):
    """Runs a launcher on a background thread.

    It cannot start a process for quarantined jobs, so it runs them in a second, isolated launcher.
    """

    def __init__(self, app: App, settings: Settings) -> None:
        self.runs_hooks = not settings.isolated
        self.loop: EventLoop | None = None  # Replaces the launcher's own, if it is set.
        self.ended: Future[None] = Future()
        self._app = app
        self._settings = settings
        self._launcher: Launcher | None = None
        self._commands: list[WorkerCommand] = []  # All so far, for a launcher that starts later.
        self._isolated: _EmbeddedRuntime | None = None
        self._ready_or_ended = threading.Event()
        self._failure: BaseException | None = None

    def start(self) -> None:
        """Start the launcher and wait until it is ready. Raises what kept it from starting."""
        self._start_thread()
        try:
            self._ready_or_ended.wait()
        except BaseException:  # After Ctrl-C, nobody else would stop it.
            self.send(WorkerCommand.STOP)
            raise
        if self.ended.done():
            self.join()

    def send(self, command: WorkerCommand) -> None:
        """Send a command to the launchers, including any that has yet to start."""
        self._commands.append(command)
        if self._launcher is not None:
            self._launcher.send(command)
        if self._isolated is not None:
            self._isolated.send(command)

    def join(self) -> None:
        """Wait for the worker to end, if the caller can, and raise its failure, if it had one."""
        if self.can_wait():
            self.ended.result()
        self.raise_failure()

    def can_wait(self) -> bool:
        """Return whether the worker has been started, and the caller is not one of its jobs."""
        if self._launcher is None:
            return False
        run = CURRENT.get()
        return run is None or not self._runs(run)

    def raise_failure(self) -> None:
        """Raise the error that ended the worker, if there is one that has not been raised yet."""
        if (failure := self._failure) is not None:
            self._failure = None
            raise failure

    def on_event(self, event: Event) -> None:
        assert self._launcher is not None
        if event is Event.READY:
            self._ready_or_ended.set()
        elif event is Event.JOBS_QUARANTINED:
            self._start_isolated(self._launcher)
        elif event is Event.ENDING and self._isolated is not None:
            if self._launcher.worker.stop_requested:  # The command may have come through Redis.
                self._isolated.send(WorkerCommand.STOP)
            self._isolated.ended.result()

    def _start_thread(self) -> None:
        if self._launcher is not None:
            raise Error("A Worker runs once. Make a new one to run again.")
        refuse_monkey_patching()
        self._app.producer.store.require_server()
        launcher = self._launcher = Launcher(self._app, self._settings, self)
        if self.loop is not None:
            launcher.loop = self.loop
        for command in self._commands:
            launcher.send(command)
        WorkerThread("sidework", self._run, launcher).start()

    def _start_isolated(self, launcher: Launcher) -> None:
        if self._isolated is None or self._isolated.ended.done():
            self._isolated = _EmbeddedRuntime(self._app, launcher.settings.for_isolated_worker())
            self._isolated._commands = self._commands[:]
            self._isolated.loop = EventLoop(launcher.loop.get())
            self._isolated._start_thread()

    def _runs(self, run: Run) -> bool:
        if self._launcher is not None and run.worker is self._launcher.worker:
            return True
        return self._isolated is not None and self._isolated._runs(run)

    def _run(self, launcher: Launcher) -> None:
        try:
            launcher.run()
        except BaseException as error:
            self._failure = error
        finally:
            self.ended.set_result(None)
            self._ready_or_ended.set()
