"""Sends many small commands in few round trips, and runs a plan on every shard."""

from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec

from .keys import Keys
from .plans import Plan, T
from .scripts import Script
from .store import Store

P = ParamSpec("P")
Words = tuple[Any, ...]

AT_ONCE = 1000  # The most commands in one call.
WRITES = Script("writes")
_READS = Script("reads")


def each_shard(
    store: Store,
    plan: Callable[Concatenate[Keys, P], Plan[T]],
    /,
    *args: P.args,
    **kwargs: P.kwargs,
) -> Plan[list[T]]:
    """Run a plan on each shard, and return the list of results."""
    results = []
    for keys in (yield from store.shards()):
        results.append((yield from plan(keys, *args, **kwargs)))
    return results


def reads(keys: Keys, commands: Sequence[Words]) -> Plan[list[Any]]:
    """Run read commands and return their replies, with None for a key of the wrong type."""
    return _run_in_chunks(_READS, keys, commands)


def writes(keys: Keys, commands: Sequence[Words]) -> Plan[list[Any]]:
    """Run write commands and return their replies, with None for each that Redis refused."""
    return _run_in_chunks(WRITES, keys, commands)


def flat(commands: Sequence[Words]) -> list[Any]:
    """Encode commands as a script's arguments: each one's length, and then its words."""
    return [word for words in commands for word in (len(words), *words)]


def _run_in_chunks(script: Script, keys: Keys, commands: Sequence[Words]) -> Plan[list[Any]]:
    """A script may stop early to bound its reply, so each call starts where the last stopped."""
    replies: list[Any] = []
    while len(replies) < len(commands):
        chunk = commands[len(replies) : len(replies) + AT_ONCE]
        replies += yield from script.call(keys, *flat(chunk))
    return replies
