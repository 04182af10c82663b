"""A baseline with no job system: redis-py's LPUSH of a newly built payload."""

import os
import time

import msgspec
import redis

client = redis.Redis.from_url(os.environ["REDIS_URL"])


def enqueue(job, argument):
    now = time.time()
    payload = {
        "class": job,
        "args": [argument],
        "queue": "default",
        "retry": True,
        "jid": os.urandom(12).hex(),
        "created_at": now,
        "enqueued_at": now,
    }
    return client.lpush("queue:default", msgspec.json.encode(payload))
