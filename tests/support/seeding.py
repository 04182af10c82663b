"""Filling Redis with numbered jobs and with processes, as Sidekiq writes them.

The tests of the admin API, the command line and the dashboard start from these.
"""

import json
import time

STATE_KEYS = {"queued": "queue:default", "scheduled": "schedule", "retry": "retry", "dead": "dead"}
SORTED_SET_STATES = ("scheduled", "retry", "dead")

INVALID_PAYLOADS = [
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
    # Nested too deeply to parse. Python 3.15 can read 100,000 levels.
    b'{"class": "A", "args": [' + b"[" * 10**6 + b"]" * 10**6 + b"]}",
]


def numbered_payload(number, name="Job", **fields):
    """Returns the JSON of a job whose only argument is `number`, and whose id is made from it."""
    job = {
        "class": name,
        "args": [number],
        "jid": f"{number:024x}",
        "queue": "default",
        "retry": True,
    }
    return json.dumps(job | fields, separators=(",", ":"), ensure_ascii=False)


def failed_payload(number, error="ValueError", message="no good", **fields):
    """Returns the JSON of a numbered job that has failed."""
    fields = {"retry_count": 3, "failed_at": 1.7e9, **fields}
    return numbered_payload(number, error_class=error, error_message=message, **fields)


def store_payloads(redis, state, raws, spacing=1):
    """Stores payloads in a state as Sidekiq would, the first as the oldest or the soonest due."""
    if state == "queued":
        redis.sadd("queues", "default")
        redis.lpush("queue:default", *raws)
    else:
        first = time.time() + (-100_000 if state == "dead" else 100_000)
        redis.zadd(
            STATE_KEYS[state], {raw: first + index * spacing for index, raw in enumerate(raws)}
        )


def stored_payloads(redis, state):
    """Returns the raw payloads in a state, in the order that `store_payloads` takes."""
    if state == "queued":
        return redis.lrange(STATE_KEYS[state], 0, -1)[::-1]
    return redis.zrange(STATE_KEYS[state], 0, -1)


def stored_numbers(redis, state):
    """Returns the numbers of the jobs in a state, in the order that `store_payloads` takes."""
    return [json.loads(raw)["args"][0] for raw in stored_payloads(redis, state)]


def all_entries(selection, limit=1000):
    """Returns every entry of an admin selection, read in pages of at most `limit`."""
    page = selection.page(limit)
    entries = list(page.entries)
    while page.cursor:
        page = selection.page(limit, page.cursor)
        assert len(page.entries) <= limit
        entries += page.entries
    return entries


def register_process(
    redis, identity="ruby:1:abc", queues=("default",), work=None, suffix=":work", **fields
):
    """Registers a process as Sidekiq does. `work` is the hash of the jobs that it is running."""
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
