"""Dumps a server's keys as JSON, and loads them again.

`python -m tests.formats.dump` writes the dump of today's format, unless there is one.
"""

import json
import os
import sys
import types
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from uuid import UUID

from sidework import Worker
from sidework.devserver.server import LocalServer
from tests.support import connect, wait_until

_READ = {
    "string": ["GET"],
    "list": ["LRANGE", 0, -1],
    "set": ["SMEMBERS"],
    "hash": ["HGETALL"],
    "zset": ["ZRANGE", 0, -1, "WITHSCORES"],
}
_WRITE = {"string": "SET", "list": "RPUSH", "set": "SADD", "hash": "HSET", "zset": "ZADD"}


def save(redis):
    """Returns every key with its type, TTL and contents. Bytes are written as Latin-1."""
    redis.response_callbacks.clear()
    keys = {}
    for key in sorted(redis.keys()):
        kind = redis.type(key).decode()
        reply = redis.execute_command(_READ[kind][0], key, *_READ[kind][1:])
        words = [word.decode("latin-1") for word in ([reply] if kind == "string" else reply)]
        keys[key.decode()] = {
            "type": kind,
            "ttl": redis.ttl(key),
            "words": words[::-1] if kind == "zset" else words,
        }
    return keys


def restore(redis, keys):
    """Writes the keys that `save` has returned."""
    for key, entry in keys.items():
        redis.execute_command(
            _WRITE[entry["type"]], key, *(word.encode("latin-1") for word in entry["words"])
        )
        if entry["ttl"] > 0:
            redis.expire(key, entry["ttl"])


def freeze(url, redis):
    """Stores a job in every state and of every feature, as a worker's crash would leave them."""
    # Loaded under a bare name, so that no backtrace has this machine's paths.
    source = types.ModuleType("shop")
    sys.modules["shop"] = source
    exec(compile(Path(__file__).with_name("shop.py").read_text(), "shop.py", "exec"), vars(source))
    shop = source.make(url, trouble=True)
    app, admin = shop.app, shop.app.admin
    ids = {"result": shop.dated.enqueue(1).id}
    shop.flaky.enqueue("retried")
    shop.flaky.using(retry=0).enqueue("dead")
    shop.long.enqueue()
    shop.single.enqueue_many([(1,), (2,), (3,)])
    shop.paced.enqueue_many([(1,), (2,)])
    app.push("added later", ["unknown"])
    with app.batch(on_success=shop.plain.bind("batch succeeded")) as batch:
        batch.add(shop.dated.bind(2))
        batch.add(shop.flaky.using(retry=0).bind("member"))
    chain = app.chain(
        [shop.dated.bind(3), shop.dated.bind(4)], shop.stage.bind(), shop.plain.bind("last stage")
    )
    ids |= {"batch": batch.id, "chain": chain.enqueue().id}

    admin.pause("held")
    shop.plain.using(queue="held", meta={"tenant": 5}).enqueue(
        "typed", [source.Line("é", Decimal("1.10"))], owner=UUID(int=1)
    )
    shop.plain.using(at=datetime(2060, 1, 1, tzinfo=UTC)).enqueue("scheduled")
    ids |= {
        "unique": shop.once.using(queue="held").enqueue("unique").id,
        "debounced": shop.debounced.enqueue("old").id,
    }
    suspect = {
        "class": "plain",
        "args": ["suspect"],
        "jid": "5" * 24,
        "queue": "held",
        "crashes": 3,
    }
    redis.rpush("sidework:suspects:held", json.dumps(suspect))

    with Worker(app, queues=["default"]):
        counts = {"queued": 3, "waiting": 3, "scheduled": 2, "retry": 3, "dead": 3, "running": 1}
        wait_until(lambda: admin.stats().states == counts)
        keys = save(redis)
        shop.let_go.set()
    return {"ids": ids, "counts": counts, "keys": keys}


if __name__ == "__main__":
    os.environ["DYNO"] = "worker.1"  # In place of this machine's name.
    with LocalServer() as server, connect(server.url, decode_responses=False) as redis:
        frozen = freeze(server.url, redis)
    path = Path(__file__).with_name(f"format-{frozen['keys']['sidework:format']['words'][0]}.json")
    if path.exists():
        sys.exit(f"{path.name} is frozen. A change of layout needs a new format number.")
    path.write_text(json.dumps(frozen, indent=1) + "\n")
