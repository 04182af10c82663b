"""What every request passes first: who may look, who may change, and the headers of every answer."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple, Self

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from ..core.errors import ArgumentError
from .password import Password

_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",  # With "no-referrer", our own forms would send no Origin.
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


class Grant(NamedTuple):
    """What the host has said of one request."""

    may_look: bool
    may_change: bool
    fields: Mapping[str, str] = {}

    @classmethod
    def of(
        cls, verdict: object, csrf: Callable[[Any], Mapping[str, str]] | None, request: object
    ) -> Self:
        # Anything else, such as a method that was not called or a redirect, would be true by accident.
        if not (isinstance(verdict, bool | None) or verdict == "read"):
            raise ArgumentError(
                f'auth must give True, False or "read", not a {type(verdict).__name__}.'
            )
        return cls(bool(verdict), verdict is True, csrf(request) if csrf and verdict else {})


class Guard:
    """Passes a request on with its Grant in `scope["sidework.grant"]`, or refuses it."""

    def __init__(
        self,
        inner: ASGIApp,
        ask: Callable[[Scope], Awaitable[Grant]],
        password: str | None,
        read_only: bool,
    ) -> None:
        self._inner, self._ask, self._read_only = inner, ask, read_only
        self._password = None if password is None else Password(password)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await (self._inner if scope["type"] == "lifespan" else WebSocketClose())(
                scope, receive, send
            )

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        grant = await self._ask(scope)
        grant = grant._replace(may_change=grant.may_change and not self._read_only)
        answer = self._refusal(scope, grant) or self._inner
        await answer({**scope, "sidework.grant": grant}, receive, send_with_headers)

    def _refusal(self, scope: Scope, grant: Grant) -> Response | None:
        if self._password and (refusal := self._password.refusal(scope)):
            return refusal
        if not grant.may_look:
            return PlainTextResponse(
                "You may not use this dashboard. If you have an account, sign in first.", 403
            )
        if scope["method"] in ("GET", "HEAD"):
            return None
        if not grant.may_change:
            return PlainTextResponse("This dashboard is read-only.", 403)
        if _is_cross_site(Headers(scope=scope)):
            return PlainTextResponse(
                "This request came from another site, so nothing was changed.", 403
            )
        return None


def _is_cross_site(headers: Headers) -> bool:
    """Browsers send one of these headers with every POST, and no page can forge them. So it takes no token."""
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = headers.get("origin")
    return (
        origin is not None
        and origin.partition("://")[2].lower() != headers.get("host", "?").lower()
    )
