import asyncio
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import uvloop

from sidework import App, ArgumentError, Unavailable
from tests.support import wait_until
from tests.support.payloads import queued_args, queued_payloads


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def run(request):
    return lambda main: request.param(asyncio.wait_for(main, 30))


@pytest.fixture
def app(proxy):
    return App(proxy.url)


async def until(condition):
    await asyncio.to_thread(wait_until, condition)


def test_concurrent_calls_share_round_trips(job, proxy, redis, run):
    async def main():
        await job.using(queue="warm").aenqueue()
        proxy.round_trips = 0
        return await asyncio.gather(*map(job.aenqueue, range(2500)))

    handles = run(main())
    assert proxy.round_trips == 3
    assert [(payload["jid"], payload["args"]) for payload in queued_payloads(redis)] == [
        (handle.id, [number]) for number, handle in enumerate(handles)
    ]


def test_one_callers_fault_is_not_anothers(job, redis, run):
    async def main():
        calls = [
            job.aenqueue(1),
            job.using(queue="broken").aenqueue(2),
            job.aenqueue({3}),
            job.aenqueue(4),
        ]
        return await asyncio.gather(*calls, return_exceptions=True)

    redis.set("queue:broken", "not a list")
    assert [type(result) for result in run(main())[1:3]] == [Unavailable, ArgumentError]
    assert queued_args(redis) == [[1], [4]]


def test_call_cancelled_before_it_was_sent_stores_nothing(job, redis, run):
    async def main():
        tasks = [asyncio.create_task(job.aenqueue(number)) for number in range(3)]
        await asyncio.sleep(0)
        tasks[0].cancel()
        await asyncio.wait(tasks)
        assert [task.cancelled() for task in tasks] == [True, False, False]

    run(main())
    assert queued_args(redis) == [[1], [2]]


def test_call_cancelled_on_its_way_harms_no_other(job, proxy, redis, run):
    async def main():
        await job.aenqueue(0)
        proxy.round_trips = 0
        redis.client_pause(30_000, all=False)
        first, second = (asyncio.create_task(job.aenqueue(number)) for number in (1, 2))
        await until(lambda: proxy.round_trips)
        first.cancel()
        redis.client_unpause()
        await second
        await job.aenqueue(3)

    run(main())
    assert queued_args(redis) == [[0], [1], [2], [3]]


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_enqueue_works_while_a_program_cancels_all_its_tasks(job, redis, steps):
    async def work():
        try:
            await job.using(queue="other").aenqueue()
            await asyncio.Event().wait()
        finally:
            await job.aenqueue("farewell")

    async def main():
        task = asyncio.create_task(work())
        for _ in range(steps):
            await asyncio.sleep(0)
        for other in asyncio.all_tasks() - {asyncio.current_task()}:
            other.cancel()
        await asyncio.wait([task], timeout=10)

    asyncio.run(main())
    assert queued_args(redis) == [["farewell"]]


def test_the_sender_bypasses_a_task_factory_which_may_be_eager(job, redis):
    made = []

    def factory(loop, coro, **options):
        made.append(getattr(coro, "__name__", ""))
        return asyncio.Task(
            coro,
            loop=loop,
            **options | ({"eager_start": True} if sys.version_info >= (3, 12) else {}),
        )

    async def main():
        asyncio.get_running_loop().set_task_factory(factory)
        await asyncio.wait_for(asyncio.gather(job.aenqueue(1), job.aenqueue(2)), 10)
        assert made.count("aenqueue") == 2 and "_send" not in made

    asyncio.run(main())
    assert queued_args(redis) == [[1], [2]]


def test_crowd_learns_of_an_outage_together(proxy, run):
    job = App(proxy.url, redis_timeout=0.2).job(name="job")(lambda: None)

    async def main():
        calls = [job.aenqueue() for _ in range(3000)] + [
            job.aenqueue_many([()]) for _ in range(1500)
        ]
        return await asyncio.gather(*calls, return_exceptions=True)

    proxy.black_hole(new_connections=True)
    start = time.monotonic()
    assert all(isinstance(result, Unavailable) for result in run(main()))
    assert time.monotonic() - start < 10


def test_loops_may_follow_each_other_and_leave_no_connection(job, redis, run):
    for number in range(3):
        run(job.aenqueue(number))
    assert queued_args(redis) == [[0], [1], [2]]
    wait_until(lambda: len(redis.client_list()) == 1)


def test_loops_may_run_side_by_side(job, redis, run):
    async def main(thread):
        for number in range(30):
            await job.aenqueue(thread, number)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda thread: run(main(thread)), range(4)))
    assert sorted(queued_args(redis)) == [
        [thread, number] for thread in range(4) for number in range(30)
    ]


def test_program_ends_without_warnings(project):
    project.write('app.push("job")\nfor _ in range(2): asyncio.run(app.apush("job"))', load=False)
    command = project.spawn(sys.executable, "-X", "dev", "jobs.py")
    assert command.wait() == 0
    assert "Warning" not in command.output
