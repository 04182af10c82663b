"""Stores new jobs: chooses their shards, divides them into calls, and runs the push script."""

import math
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
from .client.shards import MIN_SHARDS
from .client.topology import Topology
from .keys import Keys
from .plans import Plan
from .rejections import Rejection
from .scripts import Script

# The most that one call stores.
CHUNK_JOBS = 1000
CHUNK_BYTES = 1 << 20
TIED_CHUNK_JOBS = 500  # A job with ties takes Redis up to 30 µs, and a call must stay under 50 ms.

_PUSH = Script("push", adds_jobs=True)
_AFTER_LARGE_PUSH = Script("after_large_push", adds_jobs=True)

# Routes are matched as bytes, which is faster than decoding them.
_SHARD_FIELD = re.compile(rb',"shard":\d+}$')
_PLAIN_ROUTE = re.compile(rb'{"queue":"([^"]*)"}')
_TIED_FIELD = b'"tied":true'

_MIN_JOBS_PER_SHARD = 40  # Fewer jobs than this are not worth a call to another shard.
_SHARD_COUNT_TTL = 10.0  # Seconds after which a producer reads the number of shards again.

Entry = tuple[bytes, bytes]  # A Route as JSON, and a payload.


class _ShardFields(msgspec.Struct, gc=False):
    """The fields of a route that decide its shard."""

    shard: int | None = None
    feature: str | None = None


def pinned(topology: Topology, route: bytes) -> Keys | None:
    """Return the shard that a job must be on, or None if any will do.

    Adding shards does not change the answer.
    """
    fields, shards = msgspec.json.decode(route, type=_ShardFields), topology.known_shards
    if fields.feature or len(shards) == 1:
        return shards[0]
    return None if fields.shard is None else shards[fields.shard % MIN_SHARDS]


class Pusher:
    """Makes the plans that store jobs. In a Cluster, it spreads the jobs over the shards."""

    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._first_shard = topology.known_shards[0]
        self._sharded = len(topology.known_shards) > 1
        self._round_robin = random.randrange(1 << 16)
        self._shards_counted_at = -_SHARD_COUNT_TTL
        self._recently_spread = 0  # Jobs spread since the shards were counted.
        # The fraction of a full call that an outbox delivery uses. It shrinks while they fail.
        self.outbox_share = 1.0

    def push(self, entries: list[Entry]) -> Plan[list[Rejection | None]]:
        """Store any number of entries, in order. Returns a rejection or None for each."""
        if self._sharded:
            return self._spread(entries)
        return _push_to_shard(self._first_shard, entries, False)

    def push_one(self, entry: Entry) -> Plan[Rejection | None]:
        """Store one entry. Returns its rejection, or None."""
        return (yield from self.push([entry]))[0]

    def push_alike(self, route: bytes, raws: list[bytes]) -> Plan[dict[int, Rejection]]:
        """Store one chunk of payloads with the same route. Returns the rejections by position."""
        # The caller has bounded the arguments, but not the fields that every payload repeats.
        too_large = len(raws[0]) * len(raws) > 2 * CHUNK_BYTES
        too_many = len(raws) > TIED_CHUNK_JOBS and _TIED_FIELD in route
        if self._sharded or too_large or too_many:
            results = yield from self.push([(route, raw) for raw in raws])
            return {position: each for position, each in enumerate(results) if each is not None}
        return _rejections((yield from _push_group(self._first_shard, route, raws, False)))

    def _spread(self, entries: list[Entry]) -> Plan[list[Rejection | None]]:
        """Store entries across a Cluster. If one shard fails, the others still get theirs."""
        if monotonic() - self._shards_counted_at > _SHARD_COUNT_TTL:
            self._shards_counted_at, self._recently_spread = monotonic(), 0
            yield from self._topology.shards()
        results: list[Rejection | None] = [None] * len(entries)
        failure, deadline = None, monotonic() + 2 * self._topology.timeout
        for keys, indexes in self._divide(entries):
            part = [entries[index] for index in indexes]
            try:
                # Once a failure has used up the time, the other parts do not each wait for a node.
                out_of_time = failure is not None and monotonic() > deadline
                if failure and out_of_time and self._is_unavailable(keys):
                    raise failure
                if keys is None:
                    part_results = yield from self._push_to_any_shard(part, out_of_time)
                else:
                    part_results = yield from _push_to_shard(keys, part, out_of_time)
            except Unavailable as error:
                failure, part_results = error, _all_rejected(error, len(part))
            for index, result in zip(indexes, part_results, strict=True):
                results[index] = result
        return results

    def _divide(self, entries: list[Entry]) -> list[tuple[Keys | None, list[int]]]:
        """Divide the entries' indexes into parts, each with its shard, or None for any shard."""
        routes = set(map(itemgetter(0), entries))
        shard_of = {route: pinned(self._topology, route) for route in routes}
        by_shard: dict[Keys | None, list[int]] = {}
        for index, (route, _) in enumerate(entries):
            by_shard.setdefault(shard_of[route], []).append(index)
        unpinned = by_shard.pop(None, [])
        parts = list(by_shard.items())

        # Round robin evens out a long stream, so its parts may grow, up to a tenth of what each
        # shard has recently received.
        total, shard_count = len(unpinned), len(self._topology.known_shards)
        self._recently_spread += total
        part_size = max(_MIN_JOBS_PER_SHARD, self._recently_spread // shard_count // 10)
        count = min(math.ceil(total / part_size), shard_count)
        for number in range(count):
            parts.append((None, unpinned[total * number // count : total * (number + 1) // count]))
        return parts

    def _is_unavailable(self, keys: Keys | None) -> bool:
        shards = self._topology.known_shards if keys is None else [keys]
        return all(map(self._topology.is_unavailable, shards))

    def _push_to_any_shard(
        self, entries: list[Entry], out_of_time: bool
    ) -> Plan[list[Rejection | None]]:
        deadline = monotonic() + 2 * self._topology.timeout
        while True:
            try:
                return (yield from _push_to_shard(self._next_shard(), entries, True))
            except Unavailable as error:
                # If the write may have run, another shard would store the jobs a second time.
                can_go_elsewhere = error.is_unreachable and not error.may_have_run
                if not can_go_elsewhere or out_of_time or monotonic() > deadline:
                    raise

    def _next_shard(self) -> Keys:
        shards = self._topology.known_shards
        for _ in shards:
            self._round_robin += 1
            keys = shards[self._round_robin % len(shards)]
            if not self._topology.is_unavailable(keys):
                return keys
        return random.choice(shards)


def chunks(entries: list[Entry], share: float = 1.0) -> Iterator[list[Entry]]:
    """Yield the entries in order, in lists that each fill at most `share` of one call.

    An entry that is larger than that gets a list of its own.
    """
    max_jobs, max_bytes = _max_jobs(entries) * share, CHUNK_BYTES * share
    start = size = 0
    for index, (route, raw) in enumerate(entries):
        size += len(route) + len(raw)
        if index > start and (index - start >= max_jobs or size > max_bytes):
            yield entries[start:index]
            start, size = index, len(route) + len(raw)
    if entries:
        yield entries[start:]


def _max_jobs(entries: list[Entry]) -> int:
    """Return how many of these entries one call may store."""
    if len(entries) <= TIED_CHUNK_JOBS:
        return CHUNK_JOBS
    routes = set(map(itemgetter(0), entries))
    return TIED_CHUNK_JOBS if any(_TIED_FIELD in route for route in routes) else CHUNK_JOBS


def script_arguments(entries: list[Entry]) -> list[Any]:
    """Encode entries for a script, as groups that each have a route, a count and the payloads."""
    args: list[Any] = []
    previous_route, count_index = None, 0
    for route, group in groupby(entries, itemgetter(0)):
        raws = list(map(itemgetter(1), group))
        # Scripts do not need the shard, and with it each unique job would be a group of its own.
        route = _SHARD_FIELD.sub(b"}", route)
        if route != previous_route:
            previous_route, count_index = route, len(args) + 1
            args += (route, 0)
        args[count_index] += len(raws)
        args += raws
    return args


def _push_to_shard(
    keys: Keys, entries: list[Entry], fail_fast: bool
) -> Plan[list[Rejection | None]]:
    """Store entries on one shard, in as many calls as their size needs."""
    if len(entries) == 1:  # A single enqueue skips the measuring and grouping below.
        route, raw = entries[0]
        reply = yield from _push_group(keys, route, [raw], fail_fast)
        return [_rejections(reply)[0] if reply else None]
    size = sum(map(len, chain.from_iterable(entries)))
    if len(entries) > _max_jobs(entries) or size > CHUNK_BYTES:
        half = len(entries) // 2
        first = yield from _push_to_shard(keys, entries[:half], fail_fast)
        try:
            return first + (yield from _push_to_shard(keys, entries[half:], False))
        except Unavailable as error:
            return first + _all_rejected(error, len(entries) - half)
    args = script_arguments(entries)
    if args[1] == len(entries):  # They are all one group.
        reply = yield from _push_group(keys, args[0], args[2:], fail_fast)
    else:
        reply = yield from _PUSH.once(keys, *args, durable=True, fail_fast=fail_fast)
    return list(map(_rejections(reply).get, range(len(entries))))


def _push_group(keys: Keys, route: bytes, raws: list[bytes], fail_fast: bool) -> Plan[Any]:
    """Store payloads with one route in one call. Returns the push script's reply."""
    if len(raws[-1]) >= LARGE and (plain := _PLAIN_ROUTE.fullmatch(route)):
        return _push_large(keys, plain[1].decode(), raws, fail_fast)
    return _PUSH.call(keys, route, len(raws), *raws, once=True, durable=True, fail_fast=fail_fast)


def _push_large(keys: Keys, queue: str, raws: list[bytes], fail_fast: bool) -> Plan[Any]:
    """Store large payloads with a plain LPUSH, since Lua would hash every byte of them."""
    lpush = (b"LPUSH", keys("queue", queue).encode(), *raws)
    replies = yield from _AFTER_LARGE_PUSH.call(
        keys, queue, len(raws), after=lpush, once=True, durable=True, fail_fast=fail_fast
    )
    errors = [reply for reply in replies if type(reply) is ReplyError]
    if not errors:
        return None
    message = f"Redis refused the queue {queue}: {errors[0]}".encode()
    return [(position, b"redis", message) for position in range(len(raws))]


def _rejections(reply: Any) -> dict[int, Rejection]:
    """Decode the push script's reply into rejections by position."""
    return {position: Rejection.from_reply(*rest) for position, *rest in reply or ()}


def _all_rejected(error: Unavailable, count: int) -> list[Rejection | None]:
    return [Rejection("redis", str(error))] * count
