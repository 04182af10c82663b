"""Plans: generators that say what to send to Redis and how to read the reply, and do no I/O.

A plan yields the requests defined here, and a driver sends it each reply. There is a sync and an
async driver, so each operation is written once for both.

A driver resends a command if its connection fails, so every command must be idempotent. Reads are,
and so are moves that check their claim. `Script.once` makes any other write idempotent.
"""

from collections.abc import Awaitable, Callable, Generator
from typing import Any, TypeAlias, TypeVar

import msgspec

from .client.url import Node
from .keys import Keys

T = TypeVar("T")


class Command(msgspec.Struct, gc=False):
    """A command for the server that holds a shard.

    An error reply is raised inside the plan, as `Unavailable`.
    """

    keys: Keys
    words: tuple[Any, ...]
    # The seconds for which the server may delay its reply.
    blocks: float = 0.0
    # Whether the server's replicas, if it has any, must confirm the write.
    durable: bool = False
    # Whether to fail at once if the shard is unavailable, because the caller can use another.
    fail_fast: bool = False
    # The start of a transaction that `words` ends.
    before: tuple[tuple[Any, ...], ...] = ()
    # Whether to refuse a server that may evict jobs. The command must also be durable.
    adds_jobs: bool = False

    # Only topologies set the remaining fields.
    # The node to send it to. The driver then tries only once.
    node: Node | None = None
    # Commands that follow on the same connection. The reply is then a list of all replies.
    then: tuple[tuple[Any, ...], ...] = ()
    # Whether to return errors and not raise them. The reply is then always a list.
    keeps_errors: bool = False


class Pause(msgspec.Struct, gc=False):
    """A request to sleep."""

    seconds: float


class Shared(msgspec.Struct, gc=False):
    """An item that the async driver may send in one round trip with other tasks' items.

    `plan` takes a list of items and returns a result for each.
    """

    plan: "Callable[[list[Any]], Plan[list[Any]]]"
    item: Any


class Expect(msgspec.Struct, gc=False):
    """A request to wait up to `seconds` for a script to put `token` into an inbox.

    The driver first runs `register` with the inbox's name, and the reply is its result. If that is
    not None, the driver does not wait.
    """

    keys: Keys
    token: bytes
    register: "Callable[[str], Plan[Any]]"
    seconds: float


class ExternalCall(msgspec.Struct, gc=False):
    """I/O with something other than Redis. The sync driver calls `run`, the async one `arun`."""

    run: Callable[[], Any]
    arun: Callable[[], Awaitable[Any]]


Plan: TypeAlias = Generator[Command | Shared | Expect | Pause | ExternalCall, Any, T]


def send(keys: Keys, *words: Any, blocks: float = 0.0, fail_fast: bool = False) -> Plan[Any]:
    """Send one command and return its reply."""
    return (yield Command(keys, words, blocks, fail_fast=fail_fast))


def pairs(reply: list[bytes]) -> dict[str, bytes]:
    """Turn a list of alternating names and values, such as HGETALL returns, into a dict."""
    return {
        name.decode(errors="replace"): value
        for name, value in zip(reply[::2], reply[1::2], strict=True)
    }


def texts(reply: list[bytes] | None) -> list[str]:
    """Decode a list of names. None counts as an empty list."""
    return [raw.decode(errors="replace") for raw in reply or ()]
