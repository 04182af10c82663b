"""HTTP Basic authentication, with a limit on guesses."""

import base64
import hmac
import math
import threading
from time import monotonic

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse, Response
from starlette.types import Scope

_WINDOW = 300  # Seconds for which a wrong password counts against the limits.
_MAX_GUESSES_PER_ADDRESS = 10
_MAX_GUESSES = 100
_MAX_TRUSTED = 1000


class Password:
    """Checks a password, and limits wrong guesses for each address and in total.

    Addresses that have signed in are exempt from the total, so that an attacker cannot lock them
    out.
    """

    def __init__(self, password: str) -> None:
        self._password = password.encode()
        # When each wrong guess expires, by address and hash. A stale password that a client
        # keeps sending therefore counts as one guess.
        self._wrong: dict[tuple[str, bytes], float] = {}
        self._trusted: dict[str, None] = {}
        self._lock = threading.Lock()

    def refusal(self, scope: Scope) -> Response | None:
        """Return the response that refuses the request, or None if its password is right."""
        given = _password_in(Headers(scope=scope))
        if not given:
            return _challenge()
        address = _address_of(scope)
        with self._lock:
            # The right password must wait too, or the response would reveal that it is right.
            if seconds := self._wait(address):
                text = f"Too many wrong passwords. Try again in {seconds} s."
                return PlainTextResponse(text, 429, {"retry-after": str(seconds)})
            if not hmac.compare_digest(given, self._password):
                guess = address, hmac.digest(self._password, given, "sha256")
                self._wrong.setdefault(guess, monotonic() + _WINDOW)
                return _challenge()
            self._trusted[address] = None
            if len(self._trusted) > _MAX_TRUSTED:
                del self._trusted[next(iter(self._trusted))]
        return None

    def _wait(self, address: str) -> int:
        """Return how many seconds the address must wait before its next attempt."""
        now = monotonic()
        self._wrong = {guess: until for guess, until in self._wrong.items() if until > now}
        own = [until for (source, _), until in self._wrong.items() if source == address]
        if len(own) >= _MAX_GUESSES_PER_ADDRESS:
            return math.ceil(own[0] - now)
        if len(self._wrong) >= _MAX_GUESSES and address not in self._trusted:
            return math.ceil(min(self._wrong.values()) - now)
        return 0


def _challenge() -> Response:
    headers = {"www-authenticate": 'Basic realm="sidework", charset="UTF-8"'}
    return PlainTextResponse("Enter the dashboard's password, with any user name.", 401, headers)


def _password_in(headers: Headers) -> bytes:
    scheme, _, login = headers.get("authorization", "").partition(" ")
    try:
        return base64.b64decode(login).partition(b":")[2] if scheme.lower() == "basic" else b""
    except ValueError:
        return b""


def _address_of(scope: Scope) -> str:
    if environ := scope.get("wsgi_environ"):  # The scope has no client if the host gave no port.
        return str(environ.get("REMOTE_ADDR"))
    client = scope.get("client")
    return str(client[0]) if client else ""
