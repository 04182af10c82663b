"""`--health`: serves the probes' answers over HTTP."""

import socket
import socketserver
import threading
from http.server import BaseHTTPRequestHandler
from typing import Any

from ..core.errors import Error
from .probes import Probes


def serve(probes: Probes, host: str, port: int) -> None:
    """Answer on a thread, for as long as the process lives."""
    try:
        server = _Server(probes, host, port)
    except OSError as error:
        raise Error(f"--health cannot listen on {host}:{port}: {error}. Choose another.") from None
    threading.Thread(target=server.serve_forever, name="sidework-health", daemon=True).start()


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, probes: Probes, host: str, port: int) -> None:
        self.checks = {"/live": probes.live, "/ready": probes.ready}
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)

    def process_request(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request(request, client_address)
        except RuntimeError:  # Jobs have used up the container's threads.
            self.process_request_thread(request, client_address)

    def handle_error(self, request: Any, client_address: Any) -> None:
        pass  # A prober that hangs up early.


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 5

    def do_GET(self) -> None:
        if check := self.server.checks.get(self.path.partition("?")[0]):
            code, text = (200, b"ok\n") if check() else (503, b"no\n")
        else:
            code, text = 404, b"try /live or /ready\n"
        self.send_response(code)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(text)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        pass
