"""What may stay in Redis once every job and worker has gone."""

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


def leftovers(redis):
    """The keys that are neither permanent nor bound to expire, and those of workers."""
    keys = (key for key in redis.scan_iter() if not key.startswith(PERMANENT))
    return sorted(key for key in keys if redis.ttl(key) == -1 or "info" in _fields(redis, key))


def _fields(redis, key):
    return redis.hkeys(key) if redis.type(key) == "hash" else ()
