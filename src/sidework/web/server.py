"""Serves the dashboard on its own port, for `sidework web` and `sidework dev`."""

import ipaddress
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ..admin import Admin
from ..core.errors import ArgumentError, Error, extra
from . import asgi

with extra("web", "The dashboard"):
    import uvicorn
    from starlette.middleware.trustedhost import TrustedHostMiddleware


class DashboardServer:
    """An HTTP server for the dashboard. The constructor binds the port.

    Without a password, it listens only on a loopback address, and accepts only the host names
    `localhost`, that address and `names`.
    """

    def __init__(
        self,
        admin: Admin,
        host: str,
        port: int,
        password: str | None = None,
        read_only: bool = False,
        names: Sequence[str] = (),
    ) -> None:
        try:
            addresses = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM)
            family, *_, address = min(addresses)  # IPv4 sorts first.
            if password is None and not ipaddress.ip_address(address[0]).is_loopback:
                raise ArgumentError(
                    f"On {host}, other machines could see and delete jobs. "
                    "Set SIDEWORK_WEB_PASSWORD, or leave --host out."
                )
            app = asgi(admin, auth=lambda _: True, password=password, read_only=read_only)
            self._socket = socket.create_server(address, family=family)
        except (OSError, UnicodeError) as error:
            raise Error(f"Cannot listen on {host}, port {port}: {error}. Choose another.") from None
        shown = f"[{address[0]}]" if family == socket.AF_INET6 else str(address[0])
        self.url = f"http://{shown}:{self._socket.getsockname()[1]}/"
        if password is None:
            # Any site can point its own name at this machine, and would then be same-origin.
            app = TrustedHostMiddleware(app, ["localhost", shown, *names], www_redirect=False)
        config = uvicorn.Config(
            app, log_level="warning", lifespan="off", ws="none", timeout_graceful_shutdown=2
        )
        self._server = uvicorn.Server(config)

    def run(self) -> None:
        """Serve until TERM or INT."""
        self._server.run([self._socket])

    @contextmanager
    def in_background(self) -> Iterator[None]:
        """Serve in a thread for the duration of a `with` block."""
        thread = threading.Thread(target=self.run, name="sidework-web", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._server.should_exit = True
            thread.join()
