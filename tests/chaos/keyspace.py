"""What is in Redis, read with no help from the product."""

import json
import re

from tests.support.keys import PERMANENT, seconds_left

_SHARD = re.compile(r"^\{.*?\}")
_SIZES = {
    "LLEN": re.compile(r"queue:.*|sidework:(landing|suspects).*"),
    "ZCARD": re.compile(r"schedule|retry"),
    "HLEN": re.compile(r"sidework:waiting"),
}


def _each_key(servers, pattern="*"):
    """A client, the key, and its name within its shard."""
    for redis in map(servers.group.client, servers.group.primaries()):
        for key in redis.keys(pattern):
            yield redis, key, _SHARD.sub("", key)


def queued(servers):
    return sum(redis.llen(key) for redis, key, _ in _each_key(servers, "*queue:*"))


def unfinished(servers):
    """How many jobs wait or run."""
    count = 0
    for redis, key, name in _each_key(servers):
        count += sum(
            redis.execute_command(size, key)
            for size, names in _SIZES.items()
            if names.fullmatch(name)
        )
        if name.startswith("sidework:worker:"):
            count += sum(map(str.isdigit, redis.hkeys(key)))
    return count


def workers(servers):
    """The pids of those that any shard takes for alive."""
    found = _each_key(servers, "*sidework:workers")
    return {
        int(identity.split(":")[-2])
        for redis, key, _ in found
        for identity in redis.zrange(key, 0, -1)
    }


def dead(servers):
    return [
        json.loads(raw)
        for redis, key, name in _each_key(servers, "*dead")
        if name == "dead"
        for raw in redis.zrange(key, 0, -1)
    ]


def let_an_hour_pass(servers):
    """For the batches whose producer could not reach Redis to close them."""
    for redis, key, _ in _each_key(servers, "*sidework:timers"):
        for timer in redis.zrange(key, 0, -1):
            if timer.startswith("batch "):
                redis.zadd(key, {timer: 0}, xx=True)


def lasting(servers):
    """The size in bytes of each key that has no time to live."""
    return {
        key: redis.memory_usage(key) or 0
        for redis, key, _ in _each_key(servers)
        if seconds_left(redis, key) == -1
    }


def left_over(servers):
    return [key for key in lasting(servers) if not _SHARD.sub("", key).startswith(PERMANENT)]
