"""The dashboard and the Prometheus `/metrics` endpoint, as an ASGI or a WSGI app.

You can mount either under any path of your own app. This module requires the `web` extra.
"""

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

    from .auth import Access, AuthMiddleware
    from .routes import create_app

__all__ = ["asgi", "wsgi"]

AuthResult = bool | Literal["read"] | None
_Scope = MutableMapping[str, Any]
_Fields = Mapping[str, str]


def asgi(
    app: App | Admin,
    *,
    auth: Callable[[_Scope], AuthResult | Awaitable[AuthResult]] | None = None,
    password: str | None = None,
    read_only: bool = False,
    csrf: Callable[[_Scope], _Fields] | None = None,
) -> ASGIApp:
    """Return the dashboard as an ASGI app.

    `app` is an `App` or an `Admin`. You must pass `password`, `auth` or both.

    - `password` is checked with HTTP Basic authentication, with any user name.
    - `auth` is a sync or async function that receives each request's ASGI scope. It returns `True`
      for full access, `"read"` for read-only access, or `False` or `None` to refuse the request.
    - `read_only=True` allows no changes, whatever `auth` returns.
    - `csrf` is a function that receives the scope, and returns a dict of the hidden form fields
      that your app's own CSRF protection requires.

    Raises `ArgumentError` if both `password` and `auth` are missing, or if an argument is invalid.
    """
    _check_options(auth, password, csrf)

    async def get_access(scope: _Scope) -> Access:
        result = await run_in_threadpool(auth, scope) if auth else True
        if inspect.isawaitable(result):
            result = await result
        return Access.of(result, csrf, scope)

    return AuthMiddleware(create_app(_admin(app)), get_access, password, read_only)


def wsgi(
    app: App | Admin,
    *,
    auth: Callable[[WSGIEnvironment], AuthResult] | None = None,
    password: str | None = None,
    read_only: bool = False,
    csrf: Callable[[WSGIEnvironment], _Fields] | None = None,
) -> WSGIApplication:
    """Return the dashboard as a WSGI app.

    The arguments are those of `asgi`, except that `auth` and `csrf` receive the WSGI environ, and
    `auth` cannot be async. Both run on the request's own thread, so they can use thread-local
    state such as Flask's `current_user`.
    """
    _check_options(auth, password, csrf)
    if inspect.iscoroutinefunction(auth):
        raise ArgumentError("Under WSGI, auth must be a plain def.")

    async def get_access(scope: _Scope) -> Access:
        access: Access = scope["wsgi_environ"]["sidework.access"]
        return access

    asgi_app: Any = AuthMiddleware(create_app(_admin(app)), get_access, password, read_only)
    wsgi_app: Any = ASGIMiddleware(asgi_app)

    def dashboard(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        access = Access.of(auth(environ) if auth else True, csrf, environ)
        body: Iterable[bytes] = wsgi_app({**environ, "sidework.access": access}, start_response)
        return body

    return dashboard


def _admin(app: object) -> Admin:
    if not isinstance(app, App | Admin):
        raise ArgumentError(
            f"The dashboard takes a sidework App or an Admin, not {type(app).__name__}."
        )
    return app.admin if isinstance(app, App) else app


def _check_options(auth: object, password: object, csrf: object) -> None:
    if auth is None and password is None:
        raise ArgumentError(
            "The dashboard can show and delete jobs, so it needs access control: pass "
            "password=..., or auth= with a function of the request. If something in front of it "
            "already controls access, write auth=lambda request: True."
        )
    if password is not None and not (isinstance(password, str) and password):
        raise ArgumentError("The dashboard's password must be a non-empty string.")
    if auth is not None and not callable(auth):
        raise ArgumentError(
            "auth takes a function of the request. For a password, write password=..."
        )
    if csrf is not None and not callable(csrf):
        raise ArgumentError(
            "csrf takes a function of the request, which returns a dict of hidden form fields."
        )
