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
    return sorted(key for key in keys if redis.ttl(key) == -1 or _is_a_workers(redis, key))


def _is_a_workers(redis, key):
    return key.endswith((":work", ":workers", "-signals")) or (redis.type(key) == "hash" and redis.hexists(key, "info"))
