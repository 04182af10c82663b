"""`sidework web`: serves the dashboard."""

import signal
import sys
from contextlib import suppress

import click

from ..core.errors import Error
from ..ipc.processes import set_title
from .common import connect, url_option

PORT = 7400


@click.command(context_settings={"auto_envvar_prefix": "SIDEWORK_WEB", "show_default": True})
@click.option(
    "--host",
    default="127.0.0.1",
    help="The address to listen on. Any address other than loopback requires a password.",
)
@click.option(
    "--port", default=PORT, type=click.IntRange(0, 65535), help="The port; 0 picks a free one."
)
@click.option("--password", show_envvar=True, help="Require this password, with any user name.")
@click.option("--read-only", is_flag=True, help="Allow no changes.")
@click.option(
    "--allow-host",
    metavar="NAME",
    multiple=True,
    help="A Host header to accept when no password is set.",
)
@url_option
def web(
    host: str,
    port: int,
    password: str | None,
    read_only: bool,
    allow_host: tuple[str, ...],
    url: str | None,
) -> None:
    """Serve the dashboard, and /metrics for Prometheus."""
    if password:
        set_title("", "web")
    try:
        from ..web.server import DashboardServer
    except ImportError as error:  # It says which extra to install.
        raise Error(str(error)) from None

    server = DashboardServer(connect(url), host, port, password, read_only, allow_host)
    # uvicorn raises the signal again once it has stopped.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    click.echo(f"The dashboard is at {server.url}")
    with suppress(KeyboardInterrupt):
        server.run()
