"""Large payloads through lost replies, a full server and a worker's exit.

Each job runs, and leaves no key behind.
"""

import asyncio
import signal

import pytest

import sidework
from sidework import Worker
from tests.support import leftovers, wait_until

TEXT = 'a "line"\n' * 4000

JOBS = """
    @app.job(name="job")
    def job(number: int, text: str):
        record("started", number)
        if number >= 10:
            hold()
        record("ended", number, size=len(text))
"""


def recorder(app, **options):
    ran = []
    return app.job(name="job", **options)(
        lambda number, text: ran.append((number, text == TEXT))
    ), ran


def each_once(count):
    return [(number, True) for number in range(count)]


@pytest.mark.parametrize("how", ["enqueue", "aenqueue", "enqueue_many"])
def test_a_push_that_is_resent_stores_its_jobs_once(proxy, redis, how):
    job, ran = recorder(app := sidework.App(proxy.url))
    job.enqueue(0, TEXT)
    swallowed = proxy.swallow_reply(b"EXEC")
    if how == "enqueue_many":
        job.enqueue_many([(1, TEXT), (2, TEXT)])
    else:
        job.enqueue(1, TEXT) if how == "enqueue" else asyncio.run(job.aenqueue(1, TEXT))
        job.enqueue(2, TEXT)
    Worker(app, concurrency=1, burst=True).run()
    assert (swallowed.is_set(), ran) == (True, each_once(3))


@pytest.mark.parametrize("words", [b'"large_id":', b"LINDEX\r\n", b'"acks_large":'])
def test_a_lost_reply_neither_strands_nor_doubles_a_job(proxy, redis, words):
    job, ran = recorder(app := sidework.App(proxy.url))
    job.enqueue_many((number, TEXT) for number in range(40))
    swallowed = proxy.swallow_reply(words)
    Worker(app, concurrency=2, burst=True).run()
    assert (swallowed.is_set(), sorted(ran), leftovers(redis)) == (True, each_once(40), [])


def test_a_full_server_refuses_a_push_and_is_drained_all_the_same(app, redis):
    job, ran = recorder(app)
    job.enqueue_many((number, TEXT) for number in range(40))
    redis.config_set("maxmemory", 1)
    with pytest.raises(sidework.Unavailable, match="is full"):
        job.enqueue(40, TEXT)
    Worker(app, concurrency=2, burst=True).run()
    assert (sorted(ran), leftovers(redis)) == (each_once(40), [])
    assert redis.info("commandstats")["cmdstat_lindex"]["calls"]


def test_a_cancelled_aenqueue_costs_its_neighbours_nothing(app):
    job, ran = recorder(app)

    async def enqueue_and_cancel(first, turns):
        tasks = [asyncio.create_task(job.aenqueue(first, TEXT))]
        for _ in range(turns):
            await asyncio.sleep(0)
        tasks += [asyncio.create_task(job.aenqueue(first + step, TEXT)) for step in (1, 2)]
        await asyncio.sleep(0)
        tasks[0].cancel()
        await asyncio.wait_for(asyncio.gather(*tasks[1:]), 10)

    async def main():
        for turns in range(8):
            await enqueue_and_cancel(3 * turns, turns)

    asyncio.run(main())
    Worker(app, burst=True).run()
    assert len(ran) == len(set(ran))
    assert set(ran) >= {(number, True) for number in range(24) if number % 3}


@pytest.mark.parametrize("ending", ["kill", "TERM"])
def test_jobs_that_were_claimed_unread_outlive_their_worker(project, redis, ending):
    jobs = project.write(JOBS)
    jobs.job.enqueue_many((number, TEXT) for number in range(16))
    command = project.start("-c", 3, "-t", 0.1)
    wait_until(
        lambda: {10, 11, 12} <= set(project.values("started")) and redis.keys("sidework:aside:*")
    )
    if ending == "kill":
        command.workers()[0].send_signal(signal.SIGKILL)
        command.wait_for_log("are back in their queues")
        assert "job=job " in command.output
    assert (command.stop(), redis.keys("sidework:aside:*")) == (0, [])
    project.release()
    project.burst()
    assert {(each.value, each.size) for each in project.events("ended")} == {
        (n, len(TEXT)) for n in range(16)
    }
    assert leftovers(redis) == []
