"""Putting new jobs in."""

import random
import re
from collections.abc import Iterator
from itertools import chain, groupby
from operator import itemgetter
from time import monotonic
from typing import Any

import msgspec
from hiredis import ReplyError

from ..core.errors import Unavailable
from ..core.payload import LARGE
from .client.shards import BASE
from .client.topology import Topology
from .keys import Keys
from .plans import Plan
from .scripts import Script

CHUNK_JOBS = 1000
CHUNK_BYTES = 1 << 20
TIED_CHUNK_JOBS = 500  # A job with ties takes Redis up to 30 µs, and a call must stay under 50 ms.

_PUSH, _PUSHED = Script("push", adds_jobs=True), Script("pushed", adds_jobs=True)
_SHARD = re.compile(rb',"shard":\d+}$')
_PLAIN = re.compile(rb'{"queue":"([^"]*)"}')
_TIED = b'"tied":true'
_LEAST_SHARE = 40  # Fewer jobs than this are not worth a call to another shard.
_COUNT_FOR = 10.0  # Seconds for which a producer goes by the number of shards that it knows.

Entry = tuple[bytes, bytes]  # A Route as JSON, and a payload.
Rejection = str | Unavailable | None


class _Pin(msgspec.Struct, gc=False):
    shard: int | None = None
    feature: str | None = None


def pinned(topology: Topology, route: bytes) -> Keys | None:
    """The shard that a job's ties need it to be on, if any. Adding shards does not change it."""
    pin, shards = msgspec.json.decode(route, type=_Pin), topology.known_shards
    if pin.feature or len(shards) == 1:
        return shards[0]
    return None if pin.shard is None else shards[pin.shard % BASE]


class Pusher:
    """Its plans give, for each entry, why it was not stored, or None."""

    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._sharded = len(topology.known_shards) > 1
        self._turn, self._counted_at = random.randrange(1 << 16), -_COUNT_FOR
        self._lately = 0  # Jobs spread since then.
        self.outbox_share = 1.0  # Of a full call. It shrinks while deliveries fail.

    def push(self, entries: list[Entry]) -> Plan[list[Rejection]]:
        """Store any number of entries, in order."""
        return (
            self._spread(entries)
            if self._sharded
            else _to_shard(self._topology.known_shards[0], entries, False)
        )

    def push_one(self, entry: Entry) -> Plan[Rejection]:
        """`push`, with fewer steps."""
        if self._sharded:
            return (yield from self._spread([entry]))[0]
        reply = yield from _parcel(self._topology.known_shards[0], entry[0], [entry[1]], False)
        return _refusals(reply)[0] if reply else None

    def push_alike(self, route: bytes, raws: list[bytes]) -> Plan[dict[int, Rejection]]:
        """Store one chunk of payloads that have the same route. Gives just the refusals, by position."""
        # The caller has bounded the arguments, but not the fields that every payload repeats.
        too_large = len(raws[0]) * len(raws) > 2 * CHUNK_BYTES
        if self._sharded or too_large or (len(raws) > TIED_CHUNK_JOBS and _TIED in route):
            refusals = yield from self.push([(route, raw) for raw in raws])
            return {position: why for position, why in enumerate(refusals) if why}
        return _refusals((yield from _parcel(self._topology.known_shards[0], route, raws, False)))

    def _spread(self, entries: list[Entry]) -> Plan[list[Rejection]]:
        if monotonic() - self._counted_at > _COUNT_FOR:
            self._counted_at, self._lately = monotonic(), 0
            yield from self._topology.shards()
        pins = {route: pinned(self._topology, route) for route in set(map(itemgetter(0), entries))}
        groups: dict[Keys | None, list[int]] = {}
        for index, (route, _) in enumerate(entries):
            groups.setdefault(pins[route], []).append(index)
        free = groups.pop(None, [])
        # A long stream evens out by taking turns, so its shares grow, up to a tenth of what each shard has had.
        count, self._lately = len(self._topology.known_shards), self._lately + len(free)
        parts = min(-(-len(free) // max(_LEAST_SHARE, self._lately // count // 10)), count)
        shares = [
            (None, free[len(free) * at // parts : len(free) * (at + 1) // parts])
            for at in range(parts)
        ]
        refusals: list[Rejection] = [None] * len(entries)
        failure, deadline = None, monotonic() + 2 * self._topology.timeout
        for keys, indexes in [*groups.items(), *shares]:
            part = [entries[index] for index in indexes]
            try:
                # Once one part has used up the time, the others do not each wait for a node that is away.
                hurried = failure is not None and monotonic() > deadline
                if failure and hurried and self._is_unavailable(keys):
                    raise failure
                answers = (
                    yield from _to_shard(keys, part, hurried)
                    if keys
                    else self._to_any_shard(part, hurried)
                )
            except Unavailable as error:  # The other shards' jobs are stored all the same.
                answers = [failure := error] * len(part)
            for index, answer in zip(indexes, answers, strict=True):
                refusals[index] = answer
        return refusals

    def _is_unavailable(self, keys: Keys | None) -> bool:
        return all(
            map(self._topology.is_unavailable, [keys] if keys else self._topology.known_shards)
        )

    def _to_any_shard(self, entries: list[Entry], hurried: bool) -> Plan[list[Rejection]]:
        deadline = monotonic() + 2 * self._topology.timeout
        while True:
            try:
                return (yield from _to_shard(self._next_shard(), entries, True))
            except Unavailable as error:
                if not error.is_unreachable:
                    raise
                if error.may_have_run or hurried or monotonic() > deadline:
                    raise

    def _next_shard(self) -> Keys:
        for _ in (shards := self._topology.known_shards):
            self._turn += 1
            if not self._topology.is_unavailable(keys := shards[self._turn % len(shards)]):
                return keys
        return random.choice(shards)


def chunks(entries: list[Entry], share: float = 1.0) -> Iterator[list[Entry]]:
    """The entries in order, in lists that fill no more than that share of one call, or hold one."""
    start, size, most = 0, 0, _most_jobs(entries) * share
    for index, (route, raw) in enumerate(entries):
        size += len(route) + len(raw)
        if index > start and (index - start >= most or size > CHUNK_BYTES * share):
            yield entries[start:index]
            start, size = index, len(route) + len(raw)
    if entries:
        yield entries[start:]


def _most_jobs(entries: list[Entry]) -> int:
    """How many of these one call may store."""
    routes = set(map(itemgetter(0), entries)) if len(entries) > TIED_CHUNK_JOBS else ()
    return TIED_CHUNK_JOBS if any(_TIED in route for route in routes) else CHUNK_JOBS


def parcels(entries: list[Entry]) -> list[Any]:
    """As a script takes them: for each run with one route, that route, a count, and so many payloads."""
    args: list[Any] = []
    last, count_at = None, 0
    for route, group in groupby(entries, itemgetter(0)):
        raws = list(map(itemgetter(1), group))
        # Scripts need no shard, and with it each unique job would be a parcel of its own.
        if (route := _SHARD.sub(b"}", route)) != last:
            last, count_at = route, len(args) + 1
            args += (route, 0)
        args[count_at] += len(raws)
        args += raws
    return args


def _to_shard(keys: Keys, entries: list[Entry], movable: bool) -> Plan[list[Rejection]]:
    if len(entries) == 1:
        reply = yield from _parcel(keys, entries[0][0], [entries[0][1]], movable)
        return [_refusals(reply)[0] if reply else None]
    size = sum(map(len, chain.from_iterable(entries)))
    if len(entries) > _most_jobs(entries) or size > CHUNK_BYTES:
        half = len(entries) // 2
        first = yield from _to_shard(keys, entries[:half], movable)
        try:
            return first + (yield from _to_shard(keys, entries[half:], False))
        except Unavailable as error:
            return first + [error] * (len(entries) - half)
    args = parcels(entries)
    if args[1] == len(entries):
        reply = yield from _parcel(keys, args[0], args[2:], movable)
    else:
        reply = yield from _PUSH.once(keys, *args, durable=True, movable=movable)
    return list(map(_refusals(reply).get, range(len(entries))))


def _parcel(keys: Keys, route: bytes, raws: list[bytes], movable: bool) -> Plan[Any]:
    """Gives what push.lua does."""
    if len(raws[-1]) >= LARGE and (plain := _PLAIN.fullmatch(route)):
        return _past_lua(keys, plain[1].decode(), raws, movable)
    return _PUSH.call(keys, route, len(raws), *raws, once=True, durable=True, movable=movable)


def _past_lua(keys: Keys, queue: str, raws: list[bytes], movable: bool) -> Plan[Any]:
    push = (b"LPUSH", keys("queue", queue).encode(), *raws)
    replies = yield from _PUSHED.call(
        keys, queue, len(raws), after=push, once=True, durable=True, movable=movable
    )
    errors = [reply for reply in replies if type(reply) is ReplyError]
    return errors and list(
        enumerate([f"Redis refused the queue {queue}: {errors[0]}".encode()] * len(raws))
    )


def _refusals(reply: Any) -> dict[int, Rejection]:
    return {position: why.decode(errors="replace") for position, why in reply or ()}
