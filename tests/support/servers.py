"""Connecting to a test's server with redis-py."""

from redis import Redis
from redis.backoff import NoBackoff
from redis.retry import Retry


def connect(url, *, decode_responses=True):
    """Returns a redis-py client for looking at keys. It never retries, so it hides no fault."""
    return Redis.from_url(
        url,
        protocol=2,
        retry=Retry(NoBackoff(), 0),
        socket_timeout=10,
        decode_responses=decode_responses,
    )
