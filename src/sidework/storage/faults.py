"""What a failed call means, and what to tell the user."""

import os

from ..core.errors import Misconfigured, Unavailable
from .address import Address
from .plans import Refused, ScriptMissing

# The server is no longer, or not yet, the one to talk to: a new connection may reach the right one.
STALE = ("READONLY", "LOADING", "MASTERDOWN", "UNBLOCKED")

_CREDENTIALS = "Check the user and the password in the URL: redis://user:password@host."
_CLUSTER = "This server is a node of a Redis Cluster, which sidework cannot use. Point the URL at a single server."
_ACL = "Give the user the ACL line in docs/redis.md."
_LASTING = {
    "WRONGPASS": _CREDENTIALS,
    "NOAUTH": _CREDENTIALS,
    "ERR AUTH": "Remove the password from the URL, or set one on the server.",
    "NOPERM": _ACL,
    "ERR The user executing the script": _ACL,
    "ERR ACL failure in script": _ACL,
    "ERR DB index": "Choose a database that the server has, such as /0.",
    "ERR SELECT is not allowed in cluster": _CLUSTER,
    "MOVED": _CLUSTER,
    "CROSSSLOT": _CLUSTER,
    "CLUSTERDOWN": _CLUSTER,
    "ERR Error compiling script": "sidework needs Redis 7.0 or later, or Valkey.",
    "FORMAT": "Upgrade sidework on this machine.",
}


def explain(address: Address, error: Exception) -> Unavailable:
    """The public error for a connection that failed or a command that was refused."""
    text = str(error).partition(", with args beginning with")[0]  # What follows may be a password.
    if isinstance(error, Refused):
        said = f"Redis at {address} answered: {text.rstrip('.')}."
        for start, cure in _LASTING.items():
            if text.startswith(start):
                return Misconfigured(f"{said} {cure}")
        if text.startswith("OOM"):
            return Unavailable(f"Redis at {address} is full. Let workers drain it, or raise its maxmemory.")
        return (ScriptMissing if text.startswith("NOSCRIPT") else Unavailable)(said)
    if hasattr(error, "verify_message"):
        cure = "If it is signed by your own authority, add ?ssl_ca_certs=/path/to/ca.pem to the URL."
        if "mismatch" in error.verify_message:
            cure = "Put a host that the certificate names in the URL, or add ssl_check_hostname=false to it."
        why = error.verify_message.rstrip(".")
        return Misconfigured(f"The TLS certificate of Redis at {address} is not trusted: {why}. {cure}")
    cause = getattr(error, "strerror", None) or text or "the server closed the connection"
    if isinstance(error, TimeoutError):
        cause = "no answer in time"
    elif isinstance(error, ConnectionError) and error.errno:
        cause = os.strerror(error.errno)  # asyncio's own text names no cause.
    tls = "with rediss:// if the server uses TLS"
    if address.tls:
        tls = "with redis:// if the server does not use TLS, and ssl_certfile if it asks for a certificate"
    return Unavailable(
        f"Redis at {address} cannot be reached: {cause}. Check that it is running, and that the URL "
        f"(given to App, or in $REDIS_URL) is right, {tls}."
    )
