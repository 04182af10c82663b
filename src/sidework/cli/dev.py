"""The `sidework dev` command: `sidework run` with reloading, a dashboard and a Redis server."""

import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import click

from ..core.errors import Error
from .output import safe
from .run import refuse_windows, run
from .web import PORT

# Prints the app's Redis URL. It has a process of its own, since code that is imported here
# could never be reloaded.
_PRINT_URL = """
import os, sys
from sidework.worker.loading import load_app
os.write(int(sys.argv[2]), load_app(sys.argv[1]).producer.store.address.url.encode())
os._exit(0)
"""


@click.command(
    context_settings={"ignore_unknown_options": True},
    epilog="It also takes the flags of `sidework run`.",
)
@click.argument("arguments", metavar="MODULE:APP", nargs=-1, type=click.UNPROCESSED)
@click.option(
    "--watch",
    multiple=True,
    default=["."],
    envvar="SIDEWORK_WATCH",
    type=click.Path(exists=True),
    help="Where to look for changes to Python files; repeat for more.  [default: .]",
)
@click.option(
    "--web-port",
    envvar="SIDEWORK_WEB_PORT",
    type=click.IntRange(0, 65535),
    help=f"The dashboard's port.  [default: {PORT}, or else any that is free]",
)
@click.pass_context
def dev(
    context: click.Context, arguments: tuple[str, ...], watch: tuple[str, ...], web_port: int | None
) -> None:
    """Run a worker that reloads on a code change, the dashboard, and a server if there is none."""
    given = run.make_context("run", list(arguments), context.parent).params
    if given["daemon"]:
        raise Error(
            "sidework dev stays in the foreground. For the background, use sidework run -d."
        )
    refuse_windows()
    if importlib.util.find_spec("watchfiles") is None:
        raise Error("sidework dev needs watchfiles. Install sidework with its `dev` extra.")
    with ExitStack() as stack:
        _DevSession(given["app"], arguments, stack, web_port).run(watch)


class _DevSession:
    """One run of the command. `stack` closes the servers that it starts."""

    def __init__(
        self, app: str, arguments: tuple[str, ...], stack: ExitStack, web_port: int | None
    ) -> None:
        self._app = app
        self._arguments = arguments
        self._stack = stack
        self._web_port = web_port
        self._dashboard = stack.enter_context(ExitStack())
        self._dashboard_redis_url = ""  # The Redis URL that the dashboard shows.
        self._ending = threading.Event()
        self._supervisor: subprocess.Popen[bytes] | None = None
        self._url_reader: subprocess.Popen[bytes] | None = None

    def run(self, paths: tuple[str, ...]) -> None:
        """Run the app, and reload it when a file under `paths` changes, until told to stop."""
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
            signal.signal(number, self._on_signal)
        try:
            # Watching starts before the first import, so that no change is missed.
            for iteration, changed in enumerate(self._changes(paths)):
                if self._supervisor is not None and self._supervisor.poll() is not None:
                    if self._supervisor.returncode == 0:
                        return
                    self._supervisor = None
                    _notify("Waiting for a change to the code")
                if changed or iteration == 0:
                    self._load(changed)
        finally:
            if self._supervisor is not None:  # It needs the server to requeue its jobs.
                self._supervisor.terminate()
                self._supervisor.wait()

    def _changes(self, paths: tuple[str, ...]) -> Iterator[list[str]]:
        """Yield the changed files, or an empty list after a tenth of a second without any."""
        import watchfiles

        for changes in watchfiles.watch(
            *paths,
            watch_filter=watchfiles.PythonFilter(),
            stop_event=self._ending,
            rust_timeout=100,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        ):
            yield sorted({path for _, path in changes})

    def _load(self, changed: list[str]) -> None:
        for path in changed:
            # Python would reuse the bytecode if the file's size and second are unchanged.
            with suppress(OSError):
                Path(importlib.util.cache_from_source(path)).unlink()
        if changed:
            others = f" and {len(changed) - 1} more" if len(changed) > 1 else ""
            _notify(f"Reloading for {os.path.relpath(changed[0])}{others}")
        if self._supervisor is not None:
            # If the URL has changed, the new worker waits for the server that is started below.
            self._supervisor.send_signal(signal.SIGHUP)
        url = self._read_app_url()
        if url:
            self._provide_server(url)
        if self._supervisor is None and not self._ending.is_set():
            self._supervisor = subprocess.Popen(
                [sys.executable, "-P", "-m", "sidework", "run", *self._arguments]
            )
        if url and url != self._dashboard_redis_url:
            self._serve_dashboard(url)

    def _read_app_url(self) -> str:
        """Return the app's Redis URL, or "" if it does not load. The worker reports why."""
        with tempfile.TemporaryFile() as answer:
            argv = [sys.executable, "-P", "-c", _PRINT_URL, self._app, str(answer.fileno())]
            null = subprocess.DEVNULL
            self._url_reader = subprocess.Popen(
                argv, stdin=null, stdout=null, stderr=null, pass_fds=[answer.fileno()]
            )
            if self._ending.is_set():
                self._url_reader.kill()
            self._url_reader.wait()
            answer.seek(0)
            return answer.read().decode()

    def _provide_server(self, url: str) -> None:
        from ..devserver.server import stand_in_for
        from ..storage.client.url import Address

        address = Address(url)
        if server := stand_in_for(address):
            self._stack.enter_context(server)
            _notify(
                f"No Redis was running at {address}, so a private server was started there. "
                "Its data will be deleted when this command exits"
            )

    def _serve_dashboard(self, url: str) -> None:
        from ..admin import Admin

        try:
            from ..web.server import DashboardServer
        except ImportError as error:  # It says which extra to install.
            raise Error(str(error)) from None

        self._dashboard.close()
        port = PORT if self._web_port is None else self._web_port
        try:
            server = DashboardServer(Admin(url), "127.0.0.1", port)
        except Error:
            if self._web_port is not None:
                raise
            server = DashboardServer(Admin(url), "127.0.0.1", 0)
        self._dashboard.enter_context(server.in_background())
        self._dashboard_redis_url = url
        _notify(f"The dashboard is at {server.url} on this machine")

    def _on_signal(self, number: int, _: object) -> None:
        self._ending.set()
        if self._url_reader is not None:
            self._url_reader.kill()
        if self._supervisor is not None:  # A second Ctrl-C skips the wait.
            self._supervisor.send_signal(
                signal.SIGINT if number == signal.SIGINT else signal.SIGTERM
            )


def _notify(text: str) -> None:
    with suppress(OSError):
        click.secho(f"sidework dev: {safe(text)}.", err=True, bold=True)
