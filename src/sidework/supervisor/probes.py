"""Whether the pool is live and ready, and `--health`, which serves the answers over HTTP."""

import socket
import threading
from time import monotonic
from typing import Any

from ..core.board import CONNECTED, EXCHANGED, WATCHED
from ..core.errors import Error
from .child import Child
from .pool import Pool

_STALLED = 10.0  # Longer than any one call to Redis can take to fail.


class Probes:
    """Answers from shared memory, so a probe costs no call to Redis and does not wait for a worker."""

    def __init__(self, pool: Pool, address: tuple[str, int] | None) -> None:
        self._pool = pool
        if address is not None:
            self._serve(address)

    def live(self) -> bool:
        """False if a worker has stalled in a way that only a restart can cure."""
        return not any(child.ready and _stalled(child) for child in list(self._pool.children.values()))

    def ready(self) -> bool:
        """Whether some worker is connected and taking jobs, or will when it has a free slot."""
        return self._pool.state == "working" and any(
            child.ready and child.seated and not (child.quiet or child.frozen) and child.board.status[CONNECTED]
            for child in list(self._pool.children.values())
        )

    def _serve(self, address: tuple[str, int]) -> None:
        import socketserver
        from http.server import BaseHTTPRequestHandler

        checks = {"/live": self.live, "/ready": self.ready}

        class Handler(BaseHTTPRequestHandler):
            timeout = 5

            def do_GET(self) -> None:
                check = checks.get(self.path.partition("?")[0])
                code, text = (
                    (404, b"try /live or /ready\n") if not check else (200, b"ok\n") if check() else (503, b"no\n")
                )
                self.send_response(code)
                self.send_header("Content-Type", "text/plain")
                self.send_header("Content-Length", str(len(text)))
                self.end_headers()
                if self.command == "GET":
                    self.wfile.write(text)

            do_HEAD = do_GET

            def log_message(self, format: str, *args: Any) -> None:
                pass

        class Server(socketserver.ThreadingTCPServer):
            address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
            allow_reuse_address = daemon_threads = True

            def handle_error(self, request: Any, client_address: Any) -> None:
                pass  # A prober that hangs up early.

        try:
            server = Server(address, Handler)
        except OSError as error:
            raise Error(f"--health cannot listen on {address[0]}:{address[1]}: {error}. Choose another.") from None
        threading.Thread(target=server.serve_forever, name="sidework-health", daemon=True).start()


def _stalled(child: Child) -> bool:
    status, long_ago = child.board.status, monotonic() - _STALLED
    if child.quiet or max(status[EXCHANGED], child.started, child.thawed * (not child.frozen)) > long_ago:
        return False
    # A job that holds the GIL stops all the worker's threads. That is no fault: a restart would only repeat it.
    return child.frozen or status[WATCHED] > status[EXCHANGED] + _STALLED / 2 or not child.board.running()
