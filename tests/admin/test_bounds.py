"""Every call to Redis that the admin API makes is bounded in items and in bytes, both ways."""

import json
from typing import NamedTuple

import pytest

from tests.support.seeding import (
    STATE_KEYS,
    all_entries,
    failed_payload,
    numbered_payload,
    register_process,
    store_payloads,
    stored_payloads,
)

MB = 2**20


class Size(NamedTuple):
    items: int
    bytes: int


def size_of(value):
    if not isinstance(value, list | tuple):
        return Size(1, len(value) if isinstance(value, bytes | str) else 8)
    parts = list(map(size_of, value))
    return Size(sum(part.items for part in parts), sum(part.bytes for part in parts))


@pytest.fixture
def sizes(admin, monkeypatch):
    """The size of each request and each reply that passes between `admin` and the server."""
    sizes, run = [], admin._store.run

    def measured(plan):
        step, reply = plan.send, None
        try:
            while True:
                command = step(reply)
                sizes.append(size_of(command.words))
                try:
                    step, reply = plan.send, (yield command)
                    sizes.append(size_of(reply))
                except Exception as error:
                    step, reply = plan.throw, error
        except StopIteration as end:
            return end.value

    monkeypatch.setattr(admin._store, "run", lambda plan: run(measured(plan)))
    return sizes


@pytest.mark.parametrize("state", ["queued", "dead"])
def test_large_jobs_among_small_ones_are_read_and_moved_one_at_a_time(admin, redis, sizes, state):
    large = "".join(map(str, range(600_000)))
    jobs = [failed_payload(n, args=[n, large if 20 <= n < 24 else ""]) for n in range(44)]
    store_payloads(redis, state, jobs)
    assert len(all_entries(admin.jobs(state))) == admin.jobs(state).errors()[0].count == 44
    assert admin.jobs(state).reschedule(delay=60).moved == 44
    assert max(size.bytes for size in sizes) < len(large) + MB
    assert [json.loads(raw)["args"] for raw in stored_payloads(redis, "scheduled")] == [
        json.loads(raw)["args"] for raw in jobs
    ]
    assert not redis.exists(STATE_KEYS[state])


def test_stats_take_only_the_time_of_a_large_job_at_the_head_of_a_queue(admin, redis, sizes):
    for name in "abc":
        redis.sadd("queues", name)
        redis.lpush(
            f"queue:{name}",
            numbered_payload(
                1, args=[{"enqueued_at": 5.0}, "x" * MB], enqueued_at=admin.now() - 60
            ),
        )
    assert [queue.latency for queue in admin.queues()] == pytest.approx([60] * 3, abs=30)
    assert max(size.bytes for size in sizes) < 50_000


def test_thousands_of_queues_and_processes_are_read_in_parts(admin, redis, sizes):
    with redis.pipeline(transaction=False) as pipe:
        for n in range(12_000):
            pipe.sadd("queues", f"q{n}").sadd("paused", f"q{n}").sadd("processes", f"gone:{n}")
        for n in range(1500):
            register_process(pipe, f"ruby:{n}:abc")
        pipe.execute()
    stats = admin.stats()
    assert (stats.queues, stats.processes) == (12_001, 1500)
    assert max(size.items for size in sizes) < 8000


def test_the_large_jobs_that_sidekiq_runs_are_read_a_few_at_a_time(admin, redis, sizes):
    work = {
        f"t{n}": json.dumps({"payload": numbered_payload(n, args=["x" * (MB // 2)])})
        for n in range(30)
    }
    register_process(redis, work=work, busy=30)
    assert len(admin.processes()[0].jobs) == 30
    assert max(size.bytes for size in sizes) < 6 * MB


def test_deep_in_a_queue_that_moves_no_call_searches_it_from_the_end(admin, redis):
    store_payloads(
        redis,
        "queued",
        [numbered_payload(n, "Other" if n < 55_000 or n % 9 else "Chosen") for n in range(63_000)],
    )
    chosen = admin.jobs("queued", name="Chosen", cursor="~55000~queue:default")
    assert chosen.kill(progress=lambda *_: redis.rpop("queue:default", 50)).moved == 888
    assert "cmdstat_lpos" not in redis.info("commandstats")
