"""What a failed call means, and what to tell the user."""

import os
import socket
from typing import Any

from hiredis import ReplyError

from ...core.errors import Unavailable
from ..plans import Command
from .shortage import check_descriptors, is_shortage
from .url import Address

# The server is no longer, or not yet, the one to talk to: a new connection may reach the right one.
STALE = ("READONLY", "LOADING", "MASTERDOWN", "UNBLOCKED", "ERR max number of clients")
_ELSEWHERE_IN_CLUSTER = ("MOVED", "ASK", "TRYAGAIN", "CLUSTERDOWN")
_OTHER_SLOT = (
    "CROSSSLOT",
    "ERR Script attempted",
    "ERR Attempted to access",
)  # The last is Valkey's wording.
_ONLY_IN_CLUSTER = (*_ELSEWHERE_IN_CLUSTER, *_OTHER_SLOT, "ERR SELECT is not allowed in cluster")

_CREDENTIALS = "Check the user and the password in the URL: redis://user:password@host."
_ACL = "Give the user the ACL line in docs/redis.md."
_SENTINEL = "If that is a Sentinel, the URL must be redis+sentinel://host:port/service."
_LASTING = {
    "WRONGPASS": _CREDENTIALS,
    "NOAUTH": _CREDENTIALS,
    "ERR AUTH": "Remove the password from the URL, or set one on the server.",
    "NOPERM": _ACL,
    "ERR The user executing the script": _ACL,
    "ERR ACL failure in script": _ACL,
    "ERR DB index": "Choose a database that the server has, such as /0.",
    "ERR This instance has cluster support disabled": "Start the URL with redis://, without +cluster.",
    "ERR unknown command 'SENTINEL'": "List the Sentinels in the URL, not the servers that they watch.",
    "ERR unknown command 'EVALSHA'": _SENTINEL,
    "ERR unknown command 'SCRIPT'": _SENTINEL,
    "ERR Error compiling script": "sidework needs Redis 7.0 or later, or Valkey.",
    "FORMAT": "Upgrade sidework on this machine.",
}


class Refused(Exception):
    """An error reply from Redis. Drivers turn it into `Unavailable`."""


def checked(reply: Any) -> Any:
    """Return the reply, or raise `Refused` if it is an error."""
    if type(reply) is ReplyError:
        raise Refused(str(reply))
    return reply


def shortage_error(error: OSError) -> Unavailable:
    """Return the public error for a lack of descriptors, memory or threads."""
    return Unavailable(
        f"This process lacks the resources to call Redis: {error.strerror}. Try again when it "
        "holds fewer files, sockets or threads, or raise its limits (ulimit).",
        reason="local_shortage",
    )


def vetted(address: Address, command: Command, reply: Any) -> Any:
    """The reply, less those to `before`. Raises if one of those was refused, or the command itself."""
    if command.keeps_errors:
        return reply if command.then else [reply]
    if not (command.before or command.then):
        if type(reply) is ReplyError:
            raise explain(address, Refused(str(reply)))
        return reply
    own = len(command.before)
    for each in reply[: own + 1]:
        if type(each) is ReplyError:
            raise explain(address, Refused(str(each)))
    return reply[own:] if command.then else reply[own]


def combined(failures: list[Unavailable]) -> Unavailable:
    """The error for a question that no node has answered. It is lasting only if each node's is."""
    passing = [failure for failure in failures if failure.is_unreachable]
    refusals = [failure for failure in failures if not failure.is_unreachable]
    if passing and refusals:
        return Unavailable(
            f"{refusals[0]} Another node failed too: {passing[-1]}", reason="unreachable"
        )
    return failures[-1]


def explain(address: Address, error: Exception, sent: bool = False) -> Unavailable:
    """The public error for a connection that failed or a command that was refused."""
    fault = _explain(address, error)
    if fault.is_unreachable:
        # UNBLOCKED ends the wait for replicas, which comes after the write.
        fault.may_have_run = sent and (
            not isinstance(error, Refused) or str(error).startswith("UNBLOCKED")
        )
        if isinstance(error, TimeoutError):
            fault.reason = "timed_out"
    return fault


def _explain(address: Address, error: Exception) -> Unavailable:
    text = str(error).partition(", with args beginning with")[0]  # What follows may be a password.
    if isinstance(error, Refused):
        said = f"Redis at {address} answered: {text.rstrip('.')}."
        if address.layout != "cluster" and text.startswith(_ONLY_IN_CLUSTER):
            url = f"{'rediss' if address.tls else 'redis'}+cluster://{address.hosts}"
            return Unavailable(
                f"Redis at {address} is a node of a Cluster, so the URL must be {url}.",
                reason="misconfigured",
            )
        if text.startswith(("MOVED ", "ASK ")):
            slot, _, node = text.partition(" ")[2].partition(" ")
            fault = Unavailable(
                f"Redis at {address} is moving the slot {slot} to {node}, or has just done so.",
                reason="unreachable",
            )
            fault.reason = "redirected"
            return fault
        if text.startswith(STALE + _ELSEWHERE_IN_CLUSTER):
            return Unavailable(said, reason="unreachable")
        for start, cure in _LASTING.items():
            if text.startswith(start):
                return Unavailable(f"{said} {cure}", reason="misconfigured")
        if text.startswith("OOM"):
            return Unavailable(
                f"Redis at {address} is full. Let workers drain it, or raise its maxmemory."
            )
        return Unavailable(
            said, reason="script_missing" if text.startswith("NOSCRIPT") else "refused"
        )
    if isinstance(error, socket.gaierror):
        try:
            check_descriptors()  # A resolver that cannot open its files says the name is unknown.
        except OSError as cause_of_it:
            error = cause_of_it if is_shortage(cause_of_it) else error
    if isinstance(error, OSError) and is_shortage(error):
        return shortage_error(error)
    if hasattr(error, "verify_message"):
        cure = (
            "If it is signed by your own authority, add ?ssl_ca_certs=/path/to/ca.pem to the URL."
        )
        if "mismatch" in error.verify_message:
            cure = "Put a host that the certificate names in the URL, or add ssl_check_hostname=false to it."
        why = error.verify_message.rstrip(".")
        return Unavailable(
            f"The TLS certificate of Redis at {address} is not trusted: {why}. {cure}",
            reason="misconfigured",
        )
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
        f"(given to App, or in $REDIS_URL) is right, {tls}.",
        reason="unreachable",
    )
