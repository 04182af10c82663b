"""Parses and validates a Redis URL. No message here quotes a password."""

import os
import re
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
from urllib.parse import SplitResult, parse_qsl, unquote, unquote_to_bytes, urlsplit

from ...core.errors import ArgumentError, suggest
from .shortage import check_descriptors, is_shortage

if TYPE_CHECKING:
    import ssl

DEFAULT_URL = "redis://localhost:6379/0"

Mode = Literal["single", "sentinel", "cluster"]

_MODES: dict[str, Mode] = {"": "single", "+sentinel": "sentinel", "+cluster": "cluster"}
_SCHEMES: dict[str, Mode] = {
    base + suffix: mode
    for suffix, mode in _MODES.items()
    for base in ("redis", "rediss", "valkey", "valkeys")
}
_SCHEMES["unix"] = "single"

# What follows "://". `urlsplit` alone cannot read a list of hosts.
_AFTER_SCHEME = re.compile(r"(?P<login>[^/?#]*@|)(?P<hosts>[^/?#]*)(?P<rest>.*)", re.DOTALL)

_SENTINEL_OPTIONS = ("sentinel_username", "sentinel_password")
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_TLS_OPTIONS = (*_TLS_FILES, "ssl_cert_reqs", "ssl_check_hostname")
_CHOICES = {
    "ssl_cert_reqs": ("required", "none"),
    "ssl_check_hostname": ("true", "false"),
    "wait_for_replicas": ("true", "false"),
    "allow_eviction": ("true", "false"),
}
# Hints for options that only redis-py's URLs have.
_REDIS_PY_HINTS = {
    **dict.fromkeys(("username", "password"), "Write them after the scheme, as //user:password@."),
    **dict.fromkeys(("socket_timeout", "socket_connect_timeout"), "Use App(redis_timeout=...)."),
    "ssl": "For TLS, start the URL with rediss://.",
}
_FORMAT_HINT = "Write it as redis://[user:password@]host[:port][/db]."
_ESCAPE_HINT = (
    "If the password has any of / ? # [ ] %, "
    "percent-encode it with urllib.parse.quote(password, safe='')."
)


class Node(NamedTuple):
    """The address of one Redis or Sentinel process."""

    host: str
    port: int
    sentinel: bool = False

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Address:
    """A parsed URL of a server, a Sentinel service or a Cluster. `str()` is safe to log.

    Without a URL it uses $REDIS_URL, or else localhost. An invalid URL raises `ArgumentError`.
    """

    def __init__(self, url: str | None = None) -> None:
        self._source = "The Redis URL" if url is not None else "$REDIS_URL"
        if url is None:
            url = os.environ.get("REDIS_URL") or DEFAULT_URL
        if not isinstance(url, str):
            raise self._invalid(f"must be text, not {type(url).__name__}. {_FORMAT_HINT}")
        self.url = url.strip()
        self._scheme = self._parse_scheme()
        self.mode = _SCHEMES[self._scheme]
        self.tls = self._scheme.startswith(("rediss", "valkeys"))

        # The seeds are the nodes that the URL lists. Sentinels and Cluster nodes name the others.
        hosts, self.seeds, parts = self._parse_hosts()
        self.host, self.port, _ = self.seeds[0]
        self._credentials = self._parse_credentials(parts)
        self.path = self._parse_socket_path(parts)
        self.hosts = self.path or hosts

        self._options = self._parse_options(parts.query)
        self.service, db_in_path = self._parse_path(parts)
        self.db = self._parse_db(db_in_path)
        self.allows_eviction = self._options.get("allow_eviction") == "true"
        # None means to wait for whatever replicas the server has, if it allows WAIT.
        self.wait_for_replicas: bool | None = None
        if "wait_for_replicas" in self._options:
            self.wait_for_replicas = self._options["wait_for_replicas"] == "true"

    def __str__(self) -> str:
        start = f"{self._scheme}://{self.hosts}"
        if self.path:
            return f"{start}?db={self.db}"
        if self.mode == "sentinel":
            return f"{start}/{self.service}/{self.db}"
        return start if self.mode == "cluster" else f"{start}/{self.db}"

    def handshake(self, node: Node) -> list[tuple[Any, ...]]:
        """Return the commands to send on a new connection to `node`."""
        if node.sentinel:
            given = [self._options[name] for name in _SENTINEL_OPTIONS if name in self._options]
            return [("AUTH", *given)] if given else []
        commands: list[tuple[Any, ...]] = []
        if self._credentials:
            commands.append(("AUTH", *self._credentials))
        if self.db:
            commands.append(("SELECT", self.db))
        return commands

    @cached_property
    def tls_context(self) -> "ssl.SSLContext":
        """The TLS settings that the URL's options describe."""
        import ssl

        options = self._options
        check_descriptors()  # With none to spare, OpenSSL would silently trust no authority.
        try:
            context = ssl.create_default_context(cafile=options.get("ssl_ca_certs"))
            if "ssl_certfile" in options:
                context.load_cert_chain(options["ssl_certfile"], options.get("ssl_keyfile"))
        except OSError as error:
            if is_shortage(error):
                raise
            raise self._invalid(
                f"names a certificate or key that cannot be read ({error}). It must be in PEM form."
            ) from None
        verify = options.get("ssl_cert_reqs") != "none"
        context.check_hostname = verify and options.get("ssl_check_hostname") != "false"
        context.verify_mode = ssl.CERT_REQUIRED if verify else ssl.CERT_NONE
        return context

    def _parse_scheme(self) -> str:
        scheme, separator, _ = self.url.partition("://")
        if not separator or not re.fullmatch(r"[\w+]{1,20}", scheme):
            raise self._invalid(f"does not start with a scheme. {_FORMAT_HINT}")
        scheme = scheme.lower()
        if scheme not in _SCHEMES:
            raise self._invalid(f"has the unknown scheme {scheme!r}. {suggest(scheme, _SCHEMES)}")
        return scheme

    def _parse_hosts(self) -> tuple[str, list[Node], SplitResult]:
        """Return the hosts as written, their nodes, and the URL's parts with only the first."""
        found = _AFTER_SCHEME.fullmatch(self.url.partition("://")[2])
        assert found is not None  # The pattern matches any text.
        login, hosts, rest = found.groups()
        written = [hosts] if self.mode == "single" else hosts.split(",")
        try:
            nodes = list(map(self._parse_node, written))
            return hosts, nodes, urlsplit(f"{self._scheme}://{login}{written[0]}{rest}")
        except ValueError:
            raise self._invalid(
                f"has no valid host and port. {_FORMAT_HINT} {_ESCAPE_HINT}"
            ) from None

    def _parse_node(self, written: str) -> Node:
        parts, sentinel = urlsplit(f"//{written}"), self.mode == "sentinel"
        host, port = parts.hostname or "localhost", parts.port
        if port is None:
            port = 26379 if sentinel else 6379
        if not port or " " in host or "," in host or not host.encode("idna").decode().isprintable():
            raise ValueError
        return Node(host, port, sentinel)

    def _parse_credentials(self, parts: SplitResult) -> list[bytes]:
        """Return the arguments for AUTH."""
        # An unescaped "/", "?" or "#" in a password leaves its "@" in a later part of the URL.
        after_host = parts.query if self._scheme == "unix" else parts.path + parts.query
        if "@" in after_host or "#" in self.url:
            raise self._invalid(f"is ambiguous. {_ESCAPE_HINT}")
        if not parts.username:
            return [unquote_to_bytes(parts.password)] if parts.password else []
        if parts.password is None:
            raise self._invalid(
                "has a user and no password. "
                "A password alone follows a colon: redis://:password@host."
            )
        return [unquote_to_bytes(parts.username), unquote_to_bytes(parts.password)]

    def _parse_socket_path(self, parts: SplitResult) -> str | None:
        if self._scheme != "unix":
            return None
        if not parts.path or parts.hostname:
            raise self._invalid(
                "names no socket. Write it with three slashes: unix:///run/redis.sock?db=0."
            )
        return unquote(parts.path)

    def _parse_path(self, parts: SplitResult) -> tuple[str, str]:
        """Return the Sentinel service and the database that the path names. Either may be empty."""
        if self._scheme == "unix":
            return "", ""
        path = parts.path.strip("/")
        if self.mode != "sentinel":
            return "", path
        service, _, db = path.partition("/")
        service = unquote(service)
        if not service or service.isdecimal():
            raise self._invalid(
                "names no service. Write it as redis+sentinel://host:port,host:port/service/db."
            )
        return service, db

    def _parse_db(self, in_path: str) -> int:
        named = {self._options.get("db", ""), in_path} - {""}
        if len(named) > 1:
            raise self._invalid(
                "names one database in its path and another in db=. Keep one of them."
            )
        text = named.pop() if named else "0"
        if not re.fullmatch("[0-9]{1,9}", text):
            raise self._invalid(f"must name its database by number, such as /0. {_ESCAPE_HINT}")
        if int(text) and self.mode == "cluster":
            raise self._invalid("names a database, and a Cluster has only one. Leave it out.")
        return int(text)

    def _parse_options(self, query: str) -> dict[str, str]:
        options = dict(parse_qsl(query, keep_blank_values=True))
        known = ["db", "wait_for_replicas", "allow_eviction", *_TLS_OPTIONS]
        if self.mode == "sentinel":
            known += _SENTINEL_OPTIONS
        for name, value in options.items():
            if name in _TLS_OPTIONS and not self.tls:
                raise self._invalid(f"has {name}, which needs TLS. Start it with rediss://.")
            if name not in known:
                hint = _REDIS_PY_HINTS.get(name) or suggest(name, known)
                raise self._invalid(f"has the unknown option {name!r}. {hint}")
            if name in _TLS_FILES and not os.path.isfile(value):
                raise self._invalid(f"has {name}={value!r}, which is not a file. Check its path.")
            if name in _CHOICES:
                options[name] = value.lower().removeprefix("cert_")
                if options[name] not in _CHOICES[name]:
                    hint = suggest(value, _CHOICES[name])
                    raise self._invalid(f"has an unknown value for {name}. {hint}")
        if "ssl_keyfile" in options and "ssl_certfile" not in options:
            raise self._invalid("has ssl_keyfile and no ssl_certfile. Give both.")
        return options

    def _invalid(self, problem: str) -> ArgumentError:
        return ArgumentError(f"{self._source} {problem}")
