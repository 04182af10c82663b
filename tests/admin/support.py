import json
import time

KEYS = {"queued": "queue:default", "scheduled": "schedule", "retry": "retry", "dead": "dead"}
SETS = ("scheduled", "retry", "dead")

GARBAGE = [
    b"",
    b"not json",
    b"\xff\xfe\x00",
    b"[1, 2]",
    b"null",
    b'{"class": 7, "args": []}',
    b'{"class": "A", "args": {}}',
    b'{"class": "A", "args": [NaN]}',
    b'{"class": "A", "args": ["\\ud800"]}',
    b'{"class": "A", "args": ["\xff"]}',
    b'{"class": "A", "args": ['
    + b"[" * 10**6
    + b"]" * 10**6
    + b"]}",  # Python 3.15 can read 100,000 levels.
]


def payload(number, name="Job", **fields):
    job = {
        "class": name,
        "args": [number],
        "jid": f"{number:024x}",
        "queue": "default",
        "retry": True,
    }
    return json.dumps(job | fields, separators=(",", ":"), ensure_ascii=False)


def failure(number, error="ValueError", message="no good", **fields):
    fields = {"retry_count": 3, "failed_at": 1.7e9, **fields}
    return payload(number, error_class=error, error_message=message, **fields)


def put(redis, state, raws, spacing=1):
    """Store payloads as Ruby would, the first as the oldest or the soonest due."""
    if state == "queued":
        redis.sadd("queues", "default")
        redis.lpush("queue:default", *raws)
    else:
        first = time.time() + (-100_000 if state == "dead" else 100_000)
        redis.zadd(KEYS[state], {raw: first + index * spacing for index, raw in enumerate(raws)})


def stored(redis, state):
    """In the order of `put`."""
    return (
        redis.lrange(KEYS[state], 0, -1)[::-1]
        if state == "queued"
        else redis.zrange(KEYS[state], 0, -1)
    )


def numbers(redis, state):
    return [json.loads(raw)["args"][0] for raw in stored(redis, state)]


def listed(selection, limit=1000):
    """Every entry, through all pages."""
    page = selection.page(limit)
    entries = list(page.entries)
    while page.cursor:
        page = selection.page(limit, page.cursor)
        assert len(page.entries) <= limit
        entries += page.entries
    return entries


def register(
    redis, identity="ruby:1:abc", queues=("default",), work=None, suffix=":work", **fields
):
    """A process as Sidekiq writes it."""
    info = {
        "hostname": "ruby",
        "pid": 1,
        "started_at": 1.7e9,
        "queues": list(queues),
        "concurrency": 5,
    }
    redis.sadd("processes", identity)
    redis.hset(
        identity,
        mapping={"info": json.dumps(info), "beat": time.time(), "quiet": "false", **fields},
    )
    if work:
        redis.hset(identity + suffix, mapping=work)
