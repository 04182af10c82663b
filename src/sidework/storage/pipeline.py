"""Many small commands in few round trips, and one plan over every shard."""

from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec

from .keys import Keys
from .plans import Plan, T
from .scripts import Script
from .store import Store

P = ParamSpec("P")
Words = tuple[Any, ...]

AT_ONCE = 1000
WRITES = Script("writes")
_READS = Script("reads")


def each_shard(
    store: Store,
    plan: Callable[Concatenate[Keys, P], Plan[T]],
    /,
    *args: P.args,
    **kwargs: P.kwargs,
) -> Plan[list[T]]:
    """What the plan gives on each shard, for the caller to merge."""
    results = []
    for keys in (yield from store.shards()):
        results.append((yield from plan(keys, *args, **kwargs)))
    return results


def reads(keys: Keys, commands: Sequence[Words]) -> Plan[list[Any]]:
    """The replies, with None for a key of the wrong type."""
    return _in_rounds(_READS, keys, commands)


def writes(keys: Keys, commands: Sequence[Words]) -> Plan[list[Any]]:
    """The replies, with None for each command that Redis refused."""
    return _in_rounds(WRITES, keys, commands)


def flat(commands: Sequence[Words]) -> list[Any]:
    """The arguments of lib/several.lua."""
    return [word for words in commands for word in (len(words), *words)]


def _in_rounds(script: Script, keys: Keys, commands: Sequence[Words]) -> Plan[list[Any]]:
    replies: list[Any] = []
    while len(replies) < len(commands):
        replies += yield from script.call(
            keys, *flat(commands[len(replies) : len(replies) + AT_ONCE])
        )
    return replies
