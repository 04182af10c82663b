"""Serving the dashboard on a loopback port, and reading its pages."""

import html
import re
import socket
import threading
from contextlib import contextmanager
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server
from wsgiref.util import shift_path_info

import uvicorn
from starlette.applications import Starlette
from starlette.routing import Mount

from tests.support.project import SIDEWORK

PAGE_PATHS = (
    "",
    "performance",
    "busy",
    "queues",
    "queued",
    "waiting",
    "scheduled",
    "retries",
    "dead",
    "errors",
    "batches",
    "periodic",
    "limits",
)


def allow_anyone(request):
    """An `auth` function that lets every request in."""
    return True


def visible_text(response):
    """Returns the text of a page's main content, without its markup."""
    content = response.text.partition("<main")[2].partition(">")[2]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", content)).split())


def start_web_command(project, *flags, env=None):
    """Starts `sidework web`, and returns the command and its URL."""
    command = project.spawn(SIDEWORK, "web", "--port", "0", *flags, env=env).wait_for_log("/\n")
    return command, re.search(r"http://\S+", command.output)[0]


@contextmanager
def serve_asgi(dashboard, middleware=()):
    """Serves an ASGI dashboard, mounted in a Starlette app, and yields its URL."""
    host = Starlette(routes=[Mount("/ops/jobs", dashboard)], middleware=middleware)
    server = uvicorn.Server(
        uvicorn.Config(host, log_config=None, ws="none", timeout_graceful_shutdown=1)
    )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/ops/jobs/"
        finally:
            server.should_exit = True
            thread.join()


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True
    request_queue_size = 50


class _Handler(WSGIRequestHandler):
    def log_message(self, *args):
        pass


@contextmanager
def serve_wsgi(dashboard):
    """Serves a WSGI dashboard under a path prefix, and yields its URL."""

    def host(environ, start_response):
        if [shift_path_info(environ), shift_path_info(environ)] == ["ops", "jobs"]:
            return dashboard(environ, start_response)
        start_response("404 Not Found", [])
        return []

    with make_server("127.0.0.1", 0, host, _Server, _Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/ops/jobs/"
        finally:
            server.shutdown()
