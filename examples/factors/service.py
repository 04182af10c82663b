"""The HTTP service.

GET /compute_factors?number=…&post_back_url=… answers immediately. A worker POSTs the result later.
"""

import json
import os
import re
import sys
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import post_back
from jobs import compute_factors

from sidework import Unavailable


def accept(number: str, post_back_url: str) -> tuple[HTTPStatus, dict[str, str]]:
    """Validate a request and enqueue its job. Returns the response's status and body."""
    if not re.fullmatch(r"[1-9][0-9]{0,15}", number):
        message = "number must be a positive integer of up to 16 digits"
        return HTTPStatus.BAD_REQUEST, {"error": message}
    if not post_back.is_allowed(post_back_url):
        message = "post_back_url must be an HTTP URL on an allowed host"
        return HTTPStatus.BAD_REQUEST, {"error": message}
    try:
        handle = compute_factors.enqueue(int(number), post_back_url)
    except Unavailable:
        return HTTPStatus.SERVICE_UNAVAILABLE, {"error": "the job queue is unavailable; try again"}
    return HTTPStatus.ACCEPTED, {"job": handle.id}


class Handler(BaseHTTPRequestHandler):
    """Serves /compute_factors."""

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        if path == "/compute_factors":
            fields = dict(parse_qsl(query))
            self.answer(*accept(fields.get("number", ""), fields.get("post_back_url", "")))
        else:
            self.answer(HTTPStatus.NOT_FOUND, {"error": "try /compute_factors"})

    def answer(self, status: HTTPStatus, body: dict[str, str]) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode() + b"\n")


def main() -> None:
    if not post_back.ALLOWED_HOSTS:
        sys.exit("Set ALLOWED_HOSTS to the hosts that may receive results, such as 127.0.0.1:9000.")
    with ThreadingHTTPServer(("127.0.0.1", int(os.environ.get("PORT", 8000))), Handler) as server:
        print(f"Listening on 127.0.0.1:{server.server_port}", flush=True)
        with suppress(KeyboardInterrupt):
            server.serve_forever()


if __name__ == "__main__":
    main()
