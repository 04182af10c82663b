"""The dashboard as a Django view: `path("jobs/", include("sidework.contrib.django.urls"))`."""

from functools import cache
from io import BytesIO
from itertools import chain
from operator import itemgetter
from typing import Any
from wsgiref.types import WSGIApplication

from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.middleware.csrf import get_token
from django.urls import re_path

from ... import web
from ...app import App
from .project import get_app


def dashboard(request: HttpRequest, page: str = "") -> HttpResponseBase:
    """Check that the user is staff and has permission, then serve a page of the dashboard."""
    user: Any = request.user
    if not user.is_authenticated:
        return redirect_to_login(request.get_full_path())
    may_change = user.has_perm("sidework.use_dashboard")
    if not (user.is_staff and (may_change or user.has_perm("sidework.view_dashboard"))):
        raise PermissionDenied(
            "The jobs dashboard is for staff who have the permission sidework.view_dashboard."
        )
    environ = {
        **request.META,
        "SCRIPT_NAME": _wsgi_string(request.path.removesuffix(page).rstrip("/")),
        "PATH_INFO": _wsgi_string(f"/{page}"),
        "HTTP_HOST": request.get_host(),
        "CONTENT_LENGTH": str(len(request.body)),
        "wsgi.input": BytesIO(request.body),
        "wsgi.url_scheme": request.scheme,
        "sidework.access": True if may_change else "read",
        "sidework.csrf": {"csrfmiddlewaretoken": get_token(request)},
    }
    return _call_wsgi(_wsgi_dashboard(get_app()), environ)


@cache
def _wsgi_dashboard(app: App) -> WSGIApplication:
    return web.wsgi(app, auth=itemgetter("sidework.access"), csrf=itemgetter("sidework.csrf"))


def _wsgi_string(path: str) -> str:
    """Encode a path as WSGI requires: its UTF-8 bytes, read as Latin-1."""
    return path.encode().decode("latin-1")


def _call_wsgi(application: WSGIApplication, environ: dict[str, Any]) -> HttpResponseBase:
    """Call a WSGI application, and convert its output to a Django response."""
    status = ""
    headers: list[tuple[str, str]] = []

    def start_response(line: str, fields: list[tuple[str, str]], exc_info: object = None) -> Any:
        nonlocal status, headers
        status, headers = line, fields

    chunks = iter(application(environ, start_response))
    first_chunk = next(chunks, b"")  # By now, start_response has been called.
    has_length = any(name.lower() == "content-length" for name, _ in headers)
    response_class = HttpResponse if has_length else StreamingHttpResponse
    response = response_class(chain([first_chunk], chunks), status=int(status.split()[0]))
    for name, value in headers:
        if name.lower() == "set-cookie":
            response.cookies.load(value)
        else:
            response[name] = value
    return response


app_name = "sidework"
urlpatterns = [re_path(r"^$", dashboard, name="dashboard"), re_path(r"^(?P<page>.+)$", dashboard)]
