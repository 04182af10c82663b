"""One request: what it asks, and the ways to answer it."""

from collections.abc import Callable
from typing import Any
from urllib.parse import quote, unquote, urlencode

from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response, StreamingResponse

from ..admin import Admin, State
from ..admin.context import Progress
from ..core.errors import ArgumentError
from ..core.humanize import clip
from .auth import Grant
from .background import Task
from .rendering import templates

LISTS: dict[State, str] = {
    "queued": "/queued",
    "waiting": "/waiting",
    "scheduled": "/scheduled",
    "retry": "/retries",
    "dead": "/dead",
}
PAGE = 25

_NOTICE = "sidework_notice"  # A cookie, since anyone could put words into a link.
_LARGEST_NOTICE = 3900  # A browser drops a cookie of over 4,096 bytes.


class Visit:
    def __init__(self, admin: Admin, request: Request, path: str, body: bytes = b"") -> None:
        self.admin, self.request, self.path = admin, request, path
        self.query, self.form = request.query_params, QueryParams(body)
        self.grant: Grant = request.scope["sidework.grant"]
        self._root = quote(request.scope.get("root_path", "").rstrip("/"))

    def url(self, path: str, **params: Any) -> str:
        """Wherever the dashboard is mounted. Empty parameters are left out."""
        query = urlencode(
            {name: value for name, value in params.items() if value}, errors="replace"
        )
        return self._root + path + "?" * bool(query) + query

    def here(self, **changes: Any) -> str:
        return self.url(
            self.path,
            **{k: v for k, v in {**self.query, **changes}.items() if k not in ("self", "path")},
        )

    def number(self, name: str) -> int:
        text = self.query.get(name) or "0"
        if not (text.isdecimal() and len(text) < 12):
            raise ArgumentError(f"{name} must be a whole number, not {clip(text)!r}.")
        return int(text)

    def choice(self, name: str, among: Any) -> Any:
        """The value for the query's parameter of that name, or for the first key if there is none."""
        if (key := self.query.get(name) or next(iter(among))) not in among:
            raise ArgumentError(f"{name} is one of {', '.join(among)}, not {clip(key)!r}.")
        return among[key]

    def page(self, template: str, status: int = 200, **values: Any) -> Response:
        is_refresh = "x-sidework-refresh" in self.request.headers
        notice = "" if is_refresh else unquote(self.request.cookies.get(_NOTICE, ""))
        if "stats" not in values:
            values["stats"] = self.admin.stats()
        values = {
            "visit": self,
            "url": self.url,
            "lists": LISTS,
            "notice": notice,
            "task": None,
            **values,
        }
        parts = (
            part.encode(errors="replace")
            for part in templates.get_template(template).generate(values)
        )
        if values["task"] is not None and values["task"].is_slow:
            response: Response = StreamingResponse(
                parts, status, {"x-accel-buffering": "no"}, "text/html"
            )
        else:
            response = HTMLResponse(b"".join(parts), status)
        if notice:
            response.delete_cookie(_NOTICE, self._root or "/")
        return response

    def problem(self, status: int, title: str, text: str) -> Response:
        """A page that needs no Redis."""
        return self.page(
            "problem.html", status, stats=None, title=title, text=text, status_code=status
        )

    def done(self, sentence: str, to: str = "") -> Response:
        """Go back to the page, and say there what has happened."""
        response = RedirectResponse(to or self.here(), 303)
        notice = quote(clip(sentence, 500), safe="", errors="replace")[:_LARGEST_NOTICE]
        response.set_cookie(
            _NOTICE, notice, 30, path=self._root or "/", httponly=True, samesite="strict"
        )
        return response

    def carry_out(self, work: Callable[[Progress], str], to: str = "") -> Response:
        """As `done` with the sentence that `work` gives; or if that takes a while, a page that shows its progress."""
        if (task := Task(work)).is_slow:
            return self.page("working.html", task=task, back=to or self.here())
        return self.done(task.result, to)
