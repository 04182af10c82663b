"""The dashboard, for staff: `path("jobs/", include("sidework.contrib.django.urls"))`."""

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
        "SCRIPT_NAME": _native(request.path.removesuffix(page).rstrip("/")),
        "PATH_INFO": _native(f"/{page}"),
        "HTTP_HOST": request.get_host(),
        "CONTENT_LENGTH": str(len(request.body)),
        "wsgi.input": BytesIO(request.body),
        "wsgi.url_scheme": request.scheme,
        "sidework.verdict": may_change or "read",
        "sidework.csrf": {"csrfmiddlewaretoken": get_token(request)},
    }
    return _response(_dashboard_of(get_app()), environ)


@cache
def _dashboard_of(app: App) -> WSGIApplication:
    return web.wsgi(app, auth=itemgetter("sidework.verdict"), csrf=itemgetter("sidework.csrf"))


def _native(path: str) -> str:
    return path.encode().decode("latin-1")  # As WSGI has it.


def _response(application: WSGIApplication, environ: dict[str, Any]) -> HttpResponseBase:
    started: list[Any] = []
    parts = iter(application(environ, lambda *start: started.extend(start)))  # type: ignore[arg-type]
    first = next(parts, b"")  # The headers come no later than this.
    status, headers = int(started[0].split()[0]), started[1]
    is_whole = any(name.lower() == "content-length" for name, _ in headers)
    response = (HttpResponse if is_whole else StreamingHttpResponse)(
        chain([first], parts), status=status
    )
    for name, value in headers:
        if name.lower() == "set-cookie":
            response.cookies.load(value)
        else:
            response[name] = value
    return response


app_name = "sidework"
urlpatterns = [re_path(r"^$", dashboard, name="dashboard"), re_path(r"^(?P<page>.+)$", dashboard)]
