"""Where the server is: a URL, checked. No message here quotes a password."""

import os
import re
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import parse_qsl, unquote, unquote_to_bytes, urlsplit

from ...core.errors import ArgumentError, suggest
from .shortage import check_descriptors, is_shortage

if TYPE_CHECKING:
    import ssl

DEFAULT_URL = "redis://localhost:6379/0"

_BASES = {"redis": False, "rediss": True, "valkey": False, "valkeys": True}  # Is it TLS?
_SCHEMES = {
    base + layout: tls for layout in ("", "+sentinel", "+cluster") for base, tls in _BASES.items()
}
_SCHEMES["unix"] = False
_SENTINEL_OPTIONS = ("sentinel_username", "sentinel_password")
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_TLS_OPTIONS = (*_TLS_FILES, "ssl_cert_reqs", "ssl_check_hostname")
_CHOICES = {
    "ssl_cert_reqs": ("required", "none"),
    "ssl_check_hostname": ("true", "false"),
    "wait_for_replicas": ("true", "false"),
    "allow_eviction": ("true", "false"),
}
# Options of redis-py's URLs.
_ELSEWHERE = {
    **dict.fromkeys(("username", "password"), "Write them after the scheme, as //user:password@."),
    **dict.fromkeys(("socket_timeout", "socket_connect_timeout"), "Use App(redis_timeout=...)."),
    "ssl": "For TLS, start the URL with rediss://.",
}
_FORM = "Write it as redis://[user:password@]host[:port][/db]."
_ESCAPE = "If the password has any of / ? # [ ] %, percent-encode it with urllib.parse.quote(password, safe='')."


class Node(NamedTuple):
    """One server process."""

    host: str
    port: int
    sentinel: bool = False

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Address:
    """A server, a Sentinel service or a Cluster, and how to greet it. `str()` gives a form that is safe to log."""

    def __init__(self, url: str | None = None) -> None:
        self._source = "The Redis URL" if url is not None else "$REDIS_URL"
        if url is None:
            url = os.environ.get("REDIS_URL") or DEFAULT_URL
        if not isinstance(url, str):
            raise self._fault(f"must be text, not a {type(url).__name__}. {_FORM}")
        self.url = url = url.strip()
        scheme, separator, _ = url.partition("://")
        if not separator or not re.fullmatch(r"[\w+]{1,20}", scheme):
            raise self._fault(f"does not start with a scheme. {_FORM}")
        if (scheme := scheme.lower()) not in _SCHEMES:
            raise self._fault(f"has the unknown scheme {scheme!r}. {suggest(scheme, _SCHEMES)}")
        self.layout = scheme.partition("+")[2] or "single"  # Or "sentinel", or "cluster".
        try:
            start, _, rest = re.split("(://)", url, maxsplit=1)
            login, hosts, rest = re.fullmatch(r"(?s)([^/?#]*@|)([^/?#]*)(.*)", rest).groups()  # type: ignore[union-attr]
            self.seeds = list(
                map(self._node, hosts.split(",") if self.layout != "single" else [hosts])
            )
            parts = urlsplit(f"{start}://{login}{hosts.partition(',')[0]}{rest}")
        except ValueError:
            raise self._fault(f"has no valid host and port. {_FORM} {_ESCAPE}") from None
        self.host, self.port, _ = self.seeds[0]
        if (
            "@" in parts.query + parts.fragment + (parts.path if scheme != "unix" else "")
            or "#" in url
        ):
            raise self._fault(f"is ambiguous. {_ESCAPE}")
        if parts.username and parts.password is None:
            raise self._fault(
                "has a user and no password. A password alone follows a colon: redis://:password@host."
            )

        self.tls = _SCHEMES[scheme]
        self.path = unquote(parts.path) if scheme == "unix" else None
        if self.path == "" or (self.path and parts.hostname):
            raise self._fault(
                "names no socket. Write it with three slashes: unix:///run/redis.sock?db=0."
            )
        self._options = self._read_options(parts.query)
        path, self.service = parts.path.strip("/") if self.path is None else "", ""
        if self.layout == "sentinel":
            service, _, path = path.partition("/")
            if not (service := unquote(service)) or service.isdecimal():
                raise self._fault(
                    "names no service. Write it as redis+sentinel://host:port,host:port/service/db."
                )
            self.service = service
        dbs = {self._options.get("db", ""), path} - {""}
        if len(dbs) > 1:
            raise self._fault(
                "names one database in its path and another in db=. Keep one of them."
            )
        if not re.fullmatch("[0-9]{1,9}", db := min(dbs, default="0")):
            raise self._fault(f"must name its database by number, such as /0. {_ESCAPE}")
        self.db = int(db)
        if self.db and self.layout == "cluster":
            raise self._fault("names a database, and a Cluster has only one. Leave it out.")
        user = (
            [parts.username, parts.password or ""]
            if parts.username
            else filter(None, [parts.password])
        )
        self._credentials = list(map(unquote_to_bytes, user))
        # None means to wait for whatever replicas the server has, if it can be asked to.
        self.waits = {"true": True, "false": False}.get(self._options.get("wait_for_replicas", ""))
        self.allows_eviction = self._options.get("allow_eviction") == "true"
        self.hosts = self.path or hosts
        tail = f"?db={self.db}" if self.path else "" if self.layout == "cluster" else f"/{self.db}"
        self._shown = f"{scheme}://{self.hosts}{self.service and '/'}{self.service}{tail}"

    def __str__(self) -> str:
        return self._shown

    def greeting(self, node: Node) -> list[tuple[Any, ...]]:
        """The commands that open a connection."""
        if node.sentinel:
            given = [self._options[name] for name in _SENTINEL_OPTIONS if name in self._options]
            return [("AUTH", *given)] if given else []
        login = [("AUTH", *self._credentials)] if self._credentials else []
        return login + [("SELECT", self.db)] * bool(self.db)

    def _node(self, written: str) -> Node:
        parts, sentinel = urlsplit(f"//{written}"), self.layout == "sentinel"
        host, port = (
            parts.hostname or "localhost",
            (26379 if sentinel else 6379) if parts.port is None else parts.port,
        )
        if not port or " " in host or "," in host or not host.encode("idna").decode().isprintable():
            raise ValueError
        return Node(host, port, sentinel)

    @cached_property
    def tls_context(self) -> "ssl.SSLContext":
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
            raise self._fault(
                f"names a certificate or key that cannot be read ({error}). It must be in PEM form."
            ) from None
        verify = options.get("ssl_cert_reqs") != "none"
        context.check_hostname = verify and options.get("ssl_check_hostname") != "false"
        context.verify_mode = ssl.CERT_REQUIRED if verify else ssl.CERT_NONE
        return context

    def _read_options(self, query: str) -> dict[str, str]:
        options = dict(parse_qsl(query, keep_blank_values=True))
        known = ["db", "wait_for_replicas", "allow_eviction", *_TLS_OPTIONS]
        known += _SENTINEL_OPTIONS * (self.layout == "sentinel")
        for name, value in options.items():
            if name in _TLS_OPTIONS and not self.tls:
                raise self._fault(f"has {name}, which needs TLS. Start it with rediss://.")
            if name not in known:
                hint = _ELSEWHERE.get(name) or suggest(name, known)
                raise self._fault(f"has the unknown option {name!r}. {hint}")
            if name in _TLS_FILES and not os.path.isfile(value):
                raise self._fault(f"has {name}={value!r}, which is no file. Check its path.")
            if name in _CHOICES:
                options[name] = value.lower().removeprefix("cert_")
                if options[name] not in _CHOICES[name]:
                    raise self._fault(
                        f"has an unknown value for {name}. {suggest(value, _CHOICES[name])}"
                    )
        if "ssl_keyfile" in options and "ssl_certfile" not in options:
            raise self._fault("has ssl_keyfile and no ssl_certfile. Give both.")
        return options

    def _fault(self, what: str) -> ArgumentError:
        return ArgumentError(f"{self._source} {what}")
