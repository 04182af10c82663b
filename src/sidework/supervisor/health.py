"""Serves the probes over HTTP, for `--health`."""

import socket
import socketserver
import threading
from http.server import BaseHTTPRequestHandler
from typing import Any

from ..core.errors import Error
from .probes import Probes


def serve(probes: Probes, host: str, port: int) -> None:
    """Serve /live and /ready on a thread, for as long as the process lives."""
    try:
        server = _Server(probes, host, port)
    except OSError as error:
        raise Error(f"--health cannot listen on {host}:{port}: {error}. Choose another.") from None
    threading.Thread(target=server.serve_forever, name="sidework-health", daemon=True).start()


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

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
        pass  # A client has closed its connection early.


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 5

    def do_GET(self) -> None:
        check = self.server.checks.get(self.path.partition("?")[0])
        if check is None:
            code, text = 404, b"try /live or /ready\n"
        elif check():
            code, text = 200, b"ok\n"
        else:
            code, text = 503, b"no\n"
        self.send_response(code)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(text)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        pass
