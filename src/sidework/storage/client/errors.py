"""Turns failed connections and error replies into `Unavailable`, with a cause and a fix."""

import os
import socket
from typing import Any

from hiredis import ReplyError

from ...core.errors import Unavailable
from ..plans import Command
from .shortage import check_descriptors, is_shortage
from .url import Address

# Error replies from a server that is no longer, or not yet, the one to use. A new connection may
# reach the right one.
RECONNECT_REPLIES = ("READONLY", "LOADING", "MASTERDOWN", "UNBLOCKED", "ERR max number of clients")

_CLUSTER_RETRY_REPLIES = ("MOVED", "ASK", "TRYAGAIN", "CLUSTERDOWN")
_CLUSTER_REPLIES = (
    *_CLUSTER_RETRY_REPLIES,
    "CROSSSLOT",
    "ERR Script attempted",
    "ERR Attempted to access",  # Valkey's wording of the one above.
    "ERR SELECT is not allowed in cluster",
)

_CREDENTIALS_HINT = "Check the user and the password in the URL: redis://user:password@host."
_ACL_HINT = "Give the user the ACL line in docs/redis.md."
_SENTINEL_HINT = "If that is a Sentinel, the URL must be redis+sentinel://host:port/service."
# The error replies that mean a wrong configuration, by how they start.
_CONFIGURATION_HINTS = {
    "WRONGPASS": _CREDENTIALS_HINT,
    "NOAUTH": _CREDENTIALS_HINT,
    "ERR AUTH": "Remove the password from the URL, or set one on the server.",
    "NOPERM": _ACL_HINT,
    "ERR The user executing the script": _ACL_HINT,
    "ERR ACL failure in script": _ACL_HINT,
    "ERR DB index": "Choose a database that the server has, such as /0.",
    "ERR This instance has cluster support disabled": (
        "Start the URL with redis://, without +cluster."
    ),
    "ERR unknown command 'SENTINEL'": (
        "List the Sentinels in the URL, not the servers that they watch."
    ),
    "ERR unknown command 'EVALSHA'": _SENTINEL_HINT,
    "ERR unknown command 'SCRIPT'": _SENTINEL_HINT,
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


def reply_for_plan(address: Address, command: Command, reply: Any) -> Any:
    """Return a command's reply without the replies to `command.before`.

    Raises `Unavailable` if Redis refused one of those, or the command itself.
    """
    if command.keeps_errors:
        return reply if command.then else [reply]
    if not (command.before or command.then):
        if type(reply) is ReplyError:
            raise explain(address, Refused(str(reply)))
        return reply
    own_index = len(command.before)
    for each in reply[: own_index + 1]:
        if type(each) is ReplyError:
            raise explain(address, Refused(str(each)))
    return reply[own_index:] if command.then else reply[own_index]


def combined(failures: list[Unavailable]) -> Unavailable:
    """Return one error for a query that failed on every node. It is temporary if any one is."""
    unreachable = [failure for failure in failures if failure.is_unreachable]
    refused = [failure for failure in failures if not failure.is_unreachable]
    if unreachable and refused:
        message = f"{refused[0]} Another node failed too: {unreachable[-1]}"
        return Unavailable(message, reason="unreachable")
    return failures[-1]


def shortage_error(error: OSError) -> Unavailable:
    """Return the public error for a lack of descriptors, memory or threads."""
    return Unavailable(
        f"This process lacks the resources to call Redis: {error.strerror}. Try again when it "
        "holds fewer files, sockets or threads, or raise its limits (ulimit).",
        reason="local_shortage",
    )


def explain(address: Address, error: Exception, sent: bool = False) -> Unavailable:
    """Return the public error for a failed connection or an error reply.

    `sent` says whether the command may have reached the server.
    """
    if isinstance(error, Refused):
        failure = _explain_reply(address, str(error))
        # A refused command did not run. UNBLOCKED, though, ends the WAIT that follows a write.
        may_have_run = sent and str(error).startswith("UNBLOCKED")
    else:
        failure = _explain_connection_error(address, error)
        may_have_run = sent
    failure.may_have_run = may_have_run and failure.is_unreachable
    return failure


def _explain_reply(address: Address, reply: str) -> Unavailable:
    reply = reply.partition(", with args beginning with")[0]  # What follows may be a password.
    if address.mode != "cluster" and reply.startswith(_CLUSTER_REPLIES):
        scheme = "rediss" if address.tls else "redis"
        return Unavailable(
            f"Redis at {address} is a node of a Cluster, "
            f"so the URL must be {scheme}+cluster://{address.hosts}.",
            reason="misconfigured",
        )
    if reply.startswith(("MOVED ", "ASK ")):
        slot, _, node = reply.partition(" ")[2].partition(" ")
        return Unavailable(
            f"Redis at {address} is moving the slot {slot} to {node}, or has just done so.",
            reason="redirected",
        )
    message = f"Redis at {address} answered: {reply.rstrip('.')}."
    if reply.startswith(RECONNECT_REPLIES + _CLUSTER_RETRY_REPLIES):
        return Unavailable(message, reason="unreachable")
    for start, hint in _CONFIGURATION_HINTS.items():
        if reply.startswith(start):
            return Unavailable(f"{message} {hint}", reason="misconfigured")
    if reply.startswith("OOM"):
        return Unavailable(
            f"Redis at {address} is full. Let workers drain it, or raise its maxmemory."
        )
    if reply.startswith("NOSCRIPT"):
        return Unavailable(message, reason="script_missing")
    return Unavailable(message)


def _explain_connection_error(address: Address, error: Exception) -> Unavailable:
    if isinstance(error, socket.gaierror):
        try:
            check_descriptors()  # A resolver that cannot open its files says the name is unknown.
        except OSError as open_error:
            if is_shortage(open_error):
                return shortage_error(open_error)
    if isinstance(error, OSError) and is_shortage(error):
        return shortage_error(error)
    if hasattr(error, "verify_message"):  # An SSLCertVerificationError, without importing ssl.
        return _certificate_error(address, error.verify_message)
    if address.tls:
        tls_hint = (
            "with redis:// if the server does not use TLS, "
            "and ssl_certfile if it asks for a certificate"
        )
    else:
        tls_hint = "with rediss:// if the server uses TLS"
    return Unavailable(
        f"Redis at {address} cannot be reached: {_cause(error)}. Check that it is running, and "
        f"that the URL (given to App, or in $REDIS_URL) is right, {tls_hint}.",
        reason="timed_out" if isinstance(error, TimeoutError) else "unreachable",
    )


def _cause(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)  # asyncio's own text names no cause.
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return str(error) or "the server closed the connection"


def _certificate_error(address: Address, problem: str) -> Unavailable:
    if "mismatch" in problem:
        hint = (
            "Put a host that the certificate names in the URL, "
            "or add ssl_check_hostname=false to it."
        )
    else:
        hint = (
            "If it is signed by your own authority, add ?ssl_ca_certs=/path/to/ca.pem to the URL."
        )
    return Unavailable(
        f"The TLS certificate of Redis at {address} is not trusted: {problem.rstrip('.')}. {hint}",
        reason="misconfigured",
    )
