import asyncio
import base64
import json
import threading
import zlib

import sidework
from tests.support import wait_until


def burst(app, **options):
    sidework.Worker(app, burst=True, **options).run()


def entries(redis, key):
    """The payloads in a sorted set, soonest first."""
    return [json.loads(raw) for raw in redis.zrange(key, 0, -1)]


def waits(redis, key):
    """The seconds until each entry of a sorted set is due."""
    return [score - now(redis) for _, score in redis.zrange(key, 0, -1, withscores=True)]


def now(redis):
    seconds, microseconds = redis.time()
    return seconds + microseconds / 1e6


def make_due(redis, key):
    redis.zadd(key, dict.fromkeys(redis.zrange(key, 0, -1), 1), xx=True)


def foreign(name, *args, **fields):
    """A payload as another language's client might write it."""
    return json.dumps({"class": name, "args": args, "jid": "f" * 24, "queue": "default", **fields})


def backtrace(entry):
    return json.loads(zlib.decompress(base64.b64decode(entry["error_backtrace"])))


def held(redis):
    """How many jobs the workers have claimed."""
    return sum(
        field.isdecimal() for key in redis.keys("sidework:worker:*") for field in redis.hkeys(key)
    )


def wait_idle(redis, connections=1):
    wait_until(lambda: redis.info("clients")["blocked_clients"] >= connections)


def define(app, colour, body, **options):
    """`body` as a job named "job": as it is, or inside an async def."""

    async def twin(*args, **kwargs):
        await asyncio.sleep(0)
        return body(*args, **kwargs)

    return app.job(body if colour == "sync" else twin, **{"name": "job", **options})


class Gate(threading.Event):
    """An event for jobs to wait on. Leaving the `with` block sets it, even if the test fails."""

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self.set()
