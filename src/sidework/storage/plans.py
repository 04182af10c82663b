"""Plans say what to send and how to read the reply, with no I/O: a sync and an async driver run them.

A driver sends a command again if its connection fails, so every command must be harmless twice.
Reads are, moves that prove a claim are, and `Script.once` makes any other write so.
"""

from collections.abc import Awaitable, Callable, Generator
from typing import Any, TypeAlias, TypeVar

import msgspec

from .client.url import Node
from .keys import Keys

T = TypeVar("T")


class Command(msgspec.Struct, gc=False):
    """One command to the server that holds a shard. An error reply is raised in the plan, as Unavailable."""

    keys: Keys
    words: tuple[Any, ...]
    blocks: float = 0.0  # The seconds for which the server may hold the reply back.
    durable: bool = (
        False  # Whether replicas must have the write before it counts, where there are any.
    )
    movable: bool = (
        False  # Whether to fail at once if the shard is away, as the caller can do without it.
    )
    before: tuple[tuple[Any, ...], ...] = ()  # The start of a transaction that `words` ends.
    adds_jobs: bool = False  # Whether to refuse a server that may evict them. It must be durable.
    # Set by a topology, and then the command is tried once.
    node: Node | None = None
    then: tuple[
        tuple[Any, ...], ...
    ] = ()  # Sent with it on the same connection. The reply is a list of all.
    keeps_errors: bool = False  # The reply is such a list, and even the first may be an error.


class Pause(msgspec.Struct, gc=False):
    """Do nothing for a while."""

    seconds: float


class Shared(msgspec.Struct, gc=False):
    """One item of work that the async driver may do in the same round trip as others for that `plan`."""

    plan: "Callable[[list[Any]], Plan[list[Any]]]"  # Gives a result for each item.
    item: Any


class Expect(msgspec.Struct, gc=False):
    """Wait up to `seconds` for a script to put `token` into an inbox. The reply is what `sign_up` gave.

    `sign_up` is passed the inbox's name. If it gives anything but None, there is no wait.
    """

    keys: Keys
    token: bytes
    sign_up: "Callable[[str], Plan[Any]]"
    seconds: float


class ExternalCall(msgspec.Struct, gc=False):
    """I/O with something other than Redis. The reply is what the function for the driver's colour gives."""

    run: Callable[[], Any]
    arun: Callable[[], Awaitable[Any]]


Plan: TypeAlias = Generator[Command | Shared | Expect | Pause | ExternalCall, Any, T]


def send(keys: Keys, *words: Any, blocks: float = 0.0, movable: bool = False) -> Plan[Any]:
    """The reply to one command."""
    return (yield Command(keys, words, blocks, movable=movable))


def pairs(reply: list[bytes]) -> dict[str, bytes]:
    """A hash, from the reply of HGETALL."""
    return {
        name.decode(errors="replace"): value
        for name, value in zip(reply[::2], reply[1::2], strict=True)
    }
