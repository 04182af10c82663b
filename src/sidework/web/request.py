"""A request to the dashboard, with helpers that read its parameters and build its response."""

from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote, unquote, urlencode

from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response, StreamingResponse

from ..admin import Admin, State
from ..admin.context import Progress
from ..core.errors import ArgumentError
from ..core.humanize import clip
from .auth import Access
from .background import Task
from .rendering import templates

# The path of the page that lists each state.
LISTS: dict[State, str] = {
    "queued": "/queued",
    "waiting": "/waiting",
    "scheduled": "/scheduled",
    "retry": "/retries",
    "dead": "/dead",
}
PAGE_SIZE = 25

# The result of an action travels in a cookie, because anyone could put text into a link.
_NOTICE_COOKIE = "sidework_notice"
_MAX_NOTICE_BYTES = 3900  # Browsers drop a cookie of over 4,096 bytes.


class PageRequest:
    """What every view and template receives. `http` is Starlette's request."""

    def __init__(self, admin: Admin, http: Request, path: str, body: bytes = b"") -> None:
        self.admin = admin
        self.http = http
        self.path = path
        self.query = http.query_params
        self.form = QueryParams(body)
        self.access: Access = http.scope["sidework.access"]
        self._root = quote(http.scope.get("root_path", "").rstrip("/"))

    def url(self, path: str, **params: Any) -> str:
        """Return the URL of a page under the mount point. Empty parameters are left out."""
        params = {name: value for name, value in params.items() if value}
        query = urlencode(params, errors="replace")
        return f"{self._root}{path}?{query}" if query else f"{self._root}{path}"

    def current_url(self, **changes: Any) -> str:
        """Return this page's URL with some parameters changed."""
        params = {**self.query, **changes}
        for name in ("self", "path"):  # These would clash with the parameters of `url`.
            params.pop(name, None)
        return self.url(self.path, **params)

    def number(self, name: str) -> int:
        """Return a query parameter as a whole number, which is 0 by default."""
        text = self.query.get(name) or "0"
        if not (text.isdecimal() and len(text) < 12):
            raise ArgumentError(f"{name} must be a whole number, not {clip(text)!r}.")
        return int(text)

    def choice(self, name: str, choices: Mapping[str, Any]) -> Any:
        """Return the choice that a query parameter names, which is the first by default."""
        key = self.query.get(name) or next(iter(choices))
        if key not in choices:
            raise ArgumentError(f"{name} must be one of {', '.join(choices)}, not {clip(key)!r}.")
        return choices[key]

    def render(self, template: str, status: int = 200, **values: Any) -> Response:
        """Render a page. If its `task` is slow, the page is streamed with the task's progress."""
        is_refresh = "x-sidework-refresh" in self.http.headers
        notice = "" if is_refresh else unquote(self.http.cookies.get(_NOTICE_COOKIE, ""))
        if "stats" not in values:
            values["stats"] = self.admin.stats()
        task = values.setdefault("task", None)
        values = {"request": self, "url": self.url, "lists": LISTS, "notice": notice, **values}
        texts = templates.get_template(template).generate(values)
        chunks = (text.encode(errors="replace") for text in texts)
        response: Response
        if task is not None and task.is_slow:
            response = StreamingResponse(chunks, status, {"x-accel-buffering": "no"}, "text/html")
        else:
            response = HTMLResponse(b"".join(chunks), status)
        if notice:
            response.delete_cookie(_NOTICE_COOKIE, self._root or "/")
        return response

    def error_page(self, status: int, title: str, text: str) -> Response:
        """Render an error, without using Redis."""
        return self.render(
            "error_page.html", status, stats=None, title=title, text=text, status_code=status
        )

    def redirect(self, notice: str, to: str = "") -> Response:
        """Redirect to `to`, or else back to this page, and show the notice there."""
        response = RedirectResponse(to or self.current_url(), 303)
        value = quote(clip(notice, 500), safe="", errors="replace")[:_MAX_NOTICE_BYTES]
        response.set_cookie(
            _NOTICE_COOKIE, value, 30, path=self._root or "/", httponly=True, samesite="strict"
        )
        return response

    def run_action(self, work: Callable[[Progress], str], to: str = "") -> Response:
        """Run `work`, and redirect with the notice that it returns. If slow, show its progress."""
        task = Task(work)
        if task.is_slow:
            return self.render("action_result.html", task=task, back=to or self.current_url())
        return self.redirect(task.result, to)
