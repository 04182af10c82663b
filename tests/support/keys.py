"""Finding the keys that stay in Redis once every job and worker has gone."""

import re
import time

# Counters and registries, which belong to no one job.
PERMANENT = (
    "queues",
    "stat:",
    "sidework:format",
    "sidework:limits",
    "sidework:metrics",
    "sidework:parameters",
    "sidework:periodic",
    "sidework:schedules",
    "sidework:shards",
)


def seconds_left(redis, key):
    """Returns a key's TTL, also for the keys that sidework expires itself."""
    shard, name = re.fullmatch(r"(?s)(\{.*?\}|)(.*)", key).groups()
    if name == "sidework:expiries":
        deadlines = [score for _, score in redis.zrange(key, -1, -1, withscores=True)]
    else:
        deadlines = [redis.zscore(f"{shard}sidework:expiries", key)]
    return max(deadlines[0] - time.time(), 0) if any(deadlines) else redis.ttl(key)


def leftovers(redis):
    """Returns the keys that have leaked: those that will never expire, and those of workers.

    The keys in `PERMANENT` do not count.
    """
    keys = (key for key in redis.scan_iter() if not key.startswith(PERMANENT))
    return sorted(
        key for key in keys if seconds_left(redis, key) == -1 or _belongs_to_worker(redis, key)
    )


def _belongs_to_worker(redis, key):
    return key.endswith((":work", ":workers", "-signals")) or (
        redis.type(key) == "hash" and redis.hexists(key, "info")
    )
