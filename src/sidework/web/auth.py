"""Middleware that controls access, refuses cross-site requests, and sets security headers."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple, Self

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from ..core.errors import ArgumentError
from .password import Password

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",  # With "no-referrer", our own forms would send no Origin.
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


class Access(NamedTuple):
    """What one request may do, according to the host app."""

    can_read: bool
    can_write: bool
    csrf_fields: Mapping[str, str] = {}

    @classmethod
    def of(
        cls, result: object, csrf: Callable[[Any], Mapping[str, str]] | None, request: object
    ) -> Self:
        """Return the access that a result of the `auth` function stands for."""
        # Any other value, such as an uncalled method or a redirect, would be true by accident.
        if not (isinstance(result, bool | None) or result == "read"):
            kind = type(result).__name__
            raise ArgumentError(f'auth must return True, False or "read", not {kind}.')
        fields = csrf(request) if csrf and result else {}
        return cls(can_read=bool(result), can_write=result is True, csrf_fields=fields)


class AuthMiddleware:
    """Refuses a request, or passes it on with its `Access` in `scope["sidework.access"]`."""

    def __init__(
        self,
        inner: ASGIApp,
        get_access: Callable[[Scope], Awaitable[Access]],
        password: str | None,
        read_only: bool,
    ) -> None:
        self._inner = inner
        self._get_access = get_access
        self._read_only = read_only
        self._password = None if password is None else Password(password)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._inner(scope, receive, send)
        if scope["type"] != "http":
            return await WebSocketClose()(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        access = await self._get_access(scope)
        if self._read_only:
            access = access._replace(can_write=False)
        refusal = self._refusal(scope, access)
        app = self._inner if refusal is None else refusal
        await app({**scope, "sidework.access": access}, receive, send_with_headers)

    def _refusal(self, scope: Scope, access: Access) -> Response | None:
        if self._password and (refusal := self._password.refusal(scope)):
            return refusal
        if not access.can_read:
            return PlainTextResponse(
                "You may not use this dashboard. If you have an account, sign in first.", 403
            )
        if scope["method"] in ("GET", "HEAD"):
            return None
        if not access.can_write:
            return PlainTextResponse("This dashboard is read-only.", 403)
        if _is_cross_site(Headers(scope=scope)):
            return PlainTextResponse(
                "This request came from another site, so nothing was changed.", 403
            )
        return None


def _is_cross_site(headers: Headers) -> bool:
    """Return whether another site made the request.

    Browsers send `Sec-Fetch-Site` or `Origin` with every POST, and a page cannot forge either, so
    no CSRF token is needed.
    """
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = headers.get("origin")
    if origin is None:
        return False
    return origin.partition("://")[2].lower() != headers.get("host", "?").lower()
