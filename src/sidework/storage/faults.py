"""What a failed call means, and what to tell the user."""

from ..core.errors import Misconfigured, Unavailable
from .address import Address
from .plans import Refused, ScriptMissing

# The server is no longer, or not yet, the one to talk to: a new connection may reach the right one.
STALE = ("READONLY", "LOADING", "MASTERDOWN", "UNBLOCKED")

_CREDENTIALS = "Check the user and the password in the URL: redis://user:password@host."
_CLUSTER = "This server is a node of a Redis Cluster, which sidework cannot use. Point the URL at a single server."
_LASTING = {
    "WRONGPASS": _CREDENTIALS,
    "NOAUTH": _CREDENTIALS,
    "ERR AUTH": "Remove the password from the URL, or set one on the server.",
    "NOPERM": "Give the user the ACL line in docs/redis.md.",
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
    text = str(error)
    if isinstance(error, Refused):
        said = f"Redis at {address} answered: {text.rstrip('.')}."
        for start, cure in _LASTING.items():
            if text.startswith(start):
                return Misconfigured(f"{said} {cure}")
        if text.startswith("OOM"):
            return Unavailable(f"Redis at {address} is full. Let workers drain it, or raise its maxmemory.")
        return (ScriptMissing if text.startswith("NOSCRIPT") else Unavailable)(said)
    if hasattr(error, "verify_message"):
        return Misconfigured(
            f"The TLS certificate of Redis at {address} is not trusted: {error.verify_message}. "
            "If it is signed by your own authority, add ?ssl_ca_certs=/path/to/ca.pem to the URL."
        )
    cause = "no answer in time" if isinstance(error, TimeoutError) else getattr(error, "strerror", None) or text
    return Unavailable(
        f"Redis at {address} cannot be reached: {cause}. Check that it is running, and that the URL "
        "(given to App, or in $REDIS_URL) is right, with rediss:// if the server uses TLS."
    )
