"""The dashboard and `/metrics`, to mount under any path of a host app. It needs the `web` extra."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping, MutableMapping
from typing import Any, Literal
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from ..admin import Admin
from ..app import App
from ..core.errors import ArgumentError, extra

with extra("web", "The dashboard"):
    from a2wsgi import ASGIMiddleware
    from starlette.concurrency import run_in_threadpool
    from starlette.types import ASGIApp

    from .auth import Grant, Guard
    from .routes import pages

__all__ = ["asgi", "wsgi"]

Verdict = bool | Literal["read"] | None
_Scope = MutableMapping[str, Any]
_Fields = Mapping[str, str]


def asgi(
    app: App | Admin,
    *,
    auth: Callable[[_Scope], Verdict | Awaitable[Verdict]] | None = None,
    password: str | None = None,
    read_only: bool = False,
    csrf: Callable[[_Scope], _Fields] | None = None,
) -> ASGIApp:
    """The dashboard as an ASGI app. It needs either a `password` or `auth`.

    `auth`, a `def` or `async def`, gets each request's scope. It gives True to let it in, "read" to let it
    look only, or False. `csrf` gives the hidden form fields that the host's own CSRF guard asks for.
    """
    _check(auth, password, csrf)

    async def ask(scope: _Scope) -> Grant:
        verdict = await run_in_threadpool(auth, scope) if auth else True
        return Grant.of(await verdict if inspect.isawaitable(verdict) else verdict, csrf, scope)

    return Guard(pages(_admin(app)), ask, password, read_only)


def wsgi(
    app: App | Admin,
    *,
    auth: Callable[[WSGIEnvironment], Verdict] | None = None,
    password: str | None = None,
    read_only: bool = False,
    csrf: Callable[[WSGIEnvironment], _Fields] | None = None,
) -> WSGIApplication:
    """As `asgi`, for WSGI. The callbacks get the environ, on the thread that the host gave the request."""
    _check(auth, password, csrf)
    if inspect.iscoroutinefunction(auth):
        raise ArgumentError("Under WSGI, auth must be a plain def.")

    async def ask(scope: _Scope) -> Grant:
        return scope["wsgi_environ"]["sidework.grant"]  # type: ignore[no-any-return]

    adapted: Any = ASGIMiddleware(Guard(pages(_admin(app)), ask, password, read_only))  # type: ignore[arg-type]

    def dashboard(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        grant = Grant.of(auth(environ) if auth else True, csrf, environ)
        return adapted({**environ, "sidework.grant": grant}, start_response)  # type: ignore[no-any-return]

    return dashboard


def _admin(app: object) -> Admin:
    if not isinstance(app, App | Admin):
        raise ArgumentError(
            f"The dashboard takes a sidework App or an Admin, not a {type(app).__name__}."
        )
    return app.admin if isinstance(app, App) else app


def _check(auth: object, password: object, csrf: object) -> None:
    if auth is None and password is None:
        raise ArgumentError(
            "The dashboard shows and deletes jobs, so say who may use it: password=..., or auth= with a function "
            "of the request. If something in front of it has decided that already, write auth=lambda request: True."
        )
    if password is not None and not (isinstance(password, str) and password):
        raise ArgumentError("The dashboard's password must be some text, and not empty.")
    if auth is not None and not callable(auth):
        raise ArgumentError(
            "auth takes a function of the request. For a password, write password=..."
        )
    if csrf is not None and not callable(csrf):
        raise ArgumentError(
            "csrf takes a function of the request, which gives the hidden form fields as a dict."
        )
