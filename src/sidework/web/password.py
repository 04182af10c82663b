"""HTTP Basic authentication, with a limit on guesses."""

import base64
import hmac
import math
import threading
from time import monotonic

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse, Response
from starlette.types import Scope

_WINDOW = 300  # Seconds for which a wrong password counts.
_PER_ADDRESS = 10
_IN_ALL = 100
_MOST_TRUSTED = 1000


class Password:
    """The limit on all addresses together spares those that have signed in, so a guesser cannot lock them out."""

    def __init__(self, password: str) -> None:
        self._password = password.encode()
        # When each stops counting, by address and hash. A stale password that is sent again and again is one guess.
        self._wrong: dict[tuple[str, bytes], float] = {}
        self._trusted: dict[str, None] = {}
        self._lock = threading.Lock()

    def refusal(self, scope: Scope) -> Response | None:
        if not (given := _password_in(Headers(scope=scope))):
            return _challenge()
        address = _address_of(scope)
        with self._lock:
            # Even the right password has to wait, or the answer would still tell it from the wrong ones.
            if seconds := self._wait(address):
                text = f"Too many wrong passwords. Try again in {seconds} s."
                return PlainTextResponse(text, 429, {"retry-after": str(seconds)})
            if not hmac.compare_digest(given, self._password):
                self._wrong.setdefault(
                    (address, hmac.digest(self._password, given, "sha256")), monotonic() + _WINDOW
                )
                return _challenge()
            self._trusted[address] = None
            if len(self._trusted) > _MOST_TRUSTED:
                del self._trusted[next(iter(self._trusted))]
        return None

    def _wait(self, address: str) -> int:
        now = monotonic()
        self._wrong = {guess: until for guess, until in self._wrong.items() if until > now}
        own = [until for (source, _), until in self._wrong.items() if source == address]
        if len(own) >= _PER_ADDRESS:
            return math.ceil(own[0] - now)
        if len(self._wrong) >= _IN_ALL and address not in self._trusted:
            return math.ceil(min(self._wrong.values()) - now)
        return 0


def _challenge() -> Response:
    headers = {"www-authenticate": 'Basic realm="sidework", charset="UTF-8"'}
    return PlainTextResponse("Give the dashboard's password, with any user name.", 401, headers)


def _password_in(headers: Headers) -> bytes:
    scheme, _, login = headers.get("authorization", "").partition(" ")
    try:
        return base64.b64decode(login).partition(b":")[2] if scheme.lower() == "basic" else b""
    except ValueError:
        return b""


def _address_of(scope: Scope) -> str:
    if environ := scope.get("wsgi_environ"):  # The scope has no client if the host gave no port.
        return str(environ.get("REMOTE_ADDR"))
    return str((scope.get("client") or [""])[0])
