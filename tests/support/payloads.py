"""Reading and writing job payloads directly in Redis."""

import base64
import json
import zlib


def raw_payload(name, *args, **fields):
    """Returns the JSON of a job, as another language's client might write it."""
    return json.dumps({"class": name, "args": args, "jid": "f" * 24, "queue": "default", **fields})


def queued_payloads(redis, queue="default"):
    """Returns the parsed payloads of a queue, in the order in which they will run."""
    return [json.loads(raw) for raw in reversed(redis.lrange(f"queue:{queue}", 0, -1))]


def queued_args(redis, queue="default"):
    """Returns the arguments of each job in a queue, in the order in which they will run."""
    return [payload["args"] for payload in queued_payloads(redis, queue)]


def payloads_in(redis, key):
    """Returns the parsed payloads of a sorted set, such as `retry` or `dead`, soonest first."""
    return [json.loads(raw) for raw in redis.zrange(key, 0, -1)]


def server_time(redis):
    """Returns the time by the server's clock, in seconds."""
    seconds, microseconds = redis.time()
    return seconds + microseconds / 1e6


def seconds_until_due(redis, key):
    """Returns the seconds until each job of a sorted set is due, soonest first."""
    return [score - server_time(redis) for _, score in redis.zrange(key, 0, -1, withscores=True)]


def make_due(redis, key):
    """Makes every job of a sorted set due now."""
    redis.zadd(key, dict.fromkeys(redis.zrange(key, 0, -1), 1), xx=True)


def backtrace_lines(payload):
    """Returns the lines of the backtrace in a failed job's parsed payload."""
    return json.loads(zlib.decompress(base64.b64decode(payload["error_backtrace"])))


def backtrace_text(payload):
    """Returns the backtrace in a failed job's parsed payload, as one string."""
    return "\n".join(backtrace_lines(payload))
