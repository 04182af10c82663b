import asyncio
import threading
import time
from contextvars import ContextVar

import pytest

import sidework
from sidework import Concurrency, Rate, current


def test_jobs_run_in_order_with_those_that_they_enqueue(app, jobs):
    @app.job
    def first(number: int):
        second.enqueue(number)
        return threading.current_thread()

    @app.job
    async def second(number: int):
        return current().args

    first.enqueue_many([(1,), (2,)])
    assert [each.result for each in jobs.drain()] == [threading.current_thread()] * 2 + [(1,), (2,)]
    jobs.assert_enqueued(state="succeeded", times=4)
    assert jobs.drain() == []


def test_a_drain_can_be_kept_to_one_job_or_queue(app, jobs):
    a, b = app.job(lambda: None, name="a"), app.job(lambda: None, name="b")
    app.enqueue_all([a.bind(), b.bind(), a.using(queue="low").bind()])
    assert [each.name for each in jobs.drain(b)] == ["b"]
    assert [each.queue for each in jobs.drain(queue="low")] == ["low"]
    jobs.assert_enqueued(state="queued")


def test_middleware_and_hooks_run_as_in_a_worker(app, jobs):
    seen, request = [], ContextVar("request", default=None)
    for event in ("startup", "quiet", "shutdown"):
        app.on(event)(lambda event=event: seen.append(event))
    app.on("error")(lambda job, error: seen.append("error"))

    @app.on("dead")
    async def dead(job, error):
        seen.append("dead")

    @app.around_enqueue
    def stamp(job):
        job.meta["request"] = request.get()
        yield

    @app.around_run
    def read(job):
        seen.append((job.meta["request"], request.get()))
        yield

    request.set("r1")
    app.job(lambda: 1 / 0, name="fails", retry=0).enqueue()
    jobs.drain(raise_errors=False)
    jobs.drain(lifecycle=False)
    assert seen == ["startup", ("r1", None), "error", "dead", "quiet", "shutdown"]


def test_adrain_runs_async_jobs_on_the_tests_loop_and_sync_ones_off_it(app, jobs):
    loops = []

    @app.on("startup")
    @app.job
    async def on_loop():
        return asyncio.get_running_loop()

    @app.job
    def off_loop():
        return asyncio.run(asyncio.sleep(0, "own loop"))

    async def main():
        loops.append(asyncio.get_running_loop())
        await on_loop.aenqueue()
        await off_loop.aenqueue()
        return await jobs.adrain()

    assert [each.result for each in asyncio.run(main())] == [*loops, "own loop"]


def test_a_failure_is_raised_and_retried_only_on_request(app, jobs):
    @app.job(backoff=lambda attempt, error: attempt * 10)
    def flaky():
        if current().attempt < 4:
            raise OSError("not yet")

    flaky.enqueue()
    with pytest.raises(OSError, match="not yet"):
        jobs.drain()
    record = jobs.assert_enqueued(flaky, state="retrying", delay=10)
    assert jobs.drain() == []
    jobs.advance(10)
    assert jobs.drain(raise_errors=False) == [record]
    assert (record.delay, record.failures, type(record.error)) == (20, 2, OSError)
    jobs.drain(retries=True)
    assert (record.state, record.runs, record.error) == ("succeeded", 4, None)


def test_the_last_failure_is_raised_even_with_retries(app, jobs):
    app.job(lambda: 1 / 0, name="fails").enqueue()
    with pytest.raises(ZeroDivisionError):
        jobs.drain(retries=True)
    assert jobs.assert_enqueued(state="dead").runs == 26


def test_a_misspelt_name_fails_the_drain_and_is_not_retried_for_ever(app, jobs):
    app.job(lambda: None, name="send")
    app.push("sned")
    with pytest.raises(sidework.UnknownJob, match="Did you mean 'send'"):
        jobs.drain(retries=True)
    assert jobs.drain(retries=True, raise_errors=False)[0].failures == 0


def test_delayed_jobs_wait_for_their_time_or_for_scheduled(app, jobs):
    echo = app.job(lambda value: value, name="echo")
    for delay in (300, 100, 200):
        echo.using(delay=delay).enqueue(delay)
    assert jobs.drain() == []
    echo.using(expires=50).enqueue("late")
    jobs.advance(100)
    assert [(each.state, each.result) for each in jobs.drain()] == [
        ("expired", None),
        ("succeeded", 100),
    ]
    assert [each.result for each in jobs.drain(scheduled=True)] == [200, 300]


def test_a_drain_that_would_never_end_fails(app, jobs):
    @app.job
    def waits():
        raise sidework.Snooze(30)

    waits.enqueue()
    jobs.drain()
    jobs.assert_enqueued(waits, state="scheduled", delay=30)
    with pytest.raises(AssertionError, match="does not end"):
        jobs.drain(scheduled=True, max_runs=20)


def test_timeouts_fire(app, jobs):
    @app.job(timeout=0.02)
    def spins():
        while True:
            time.sleep(0.005)

    @app.job(timeout=0.02)
    async def sleeps():
        await asyncio.sleep(60)

    app.enqueue_all([spins.bind(), sleeps.bind()])
    assert [type(each.error) for each in jobs.drain(raise_errors=False)] == [
        sidework.JobTimeout
    ] * 2


def test_ctrl_c_ends_a_drain_that_raises_no_errors(app, jobs):
    @app.job
    def interrupted():
        raise KeyboardInterrupt

    interrupted.enqueue()
    with pytest.raises(KeyboardInterrupt):
        jobs.drain(raise_errors=False, retries=True)


def test_waiting_for_a_result_before_the_drain_fails_at_once(app, jobs):
    handle = app.job(lambda: 1, name="one", keep_result=60).enqueue()
    with pytest.raises(TimeoutError, match="drain"):
        handle.result()


@pytest.fixture(params=["each", "keyed", "checkpoint", "aeach"])
def walk(request, app):
    """A job that appends 0 to 4 to `walk.seen`."""

    def each():
        for item in current().each(range(5)):
            seen.append(item)

    def keyed():
        for item in current().each(
            lambda last: range(0 if last is None else last + 1, 5), cursor=int
        ):
            seen.append(item)

    def checkpoint():
        for item in range(current().cursor or 0, 5):
            seen.append(item)
            current().checkpoint(item + 1)

    async def aeach():
        async for item in current().aeach(range(5)):
            seen.append(item)

    job = app.job({fn.__name__: fn for fn in (each, keyed, checkpoint, aeach)}[request.param])
    seen = job.seen = []
    return job


@pytest.mark.parametrize("after", [1, 2, 3, 4])
def test_a_cursor_job_can_be_interrupted_after_any_item(jobs, walk, after):
    walk.enqueue()
    walk.enqueue()
    (record,) = jobs.drain(interrupt_after=after)
    assert (walk.seen, record.state, record.failures) == (list(range(after)), "queued", 0)
    assert jobs.drain()[0] is record
    assert walk.seen == [0, 1, 2, 3, 4] * 2


def test_a_cursor_job_can_be_interrupted_after_every_item(jobs, walk):
    walk.enqueue()
    (record,) = jobs.drain(interrupt_every=1)
    assert (walk.seen, record.state) == ([0, 1, 2, 3, 4], "succeeded")
    assert record.runs >= 5


def test_limits_are_shown_and_hold_nothing_up(app, jobs):
    limits = [
        Concurrency(1, key=lambda tenant: tenant, name="tenant"),
        Rate(1, per=3600, name="api"),
    ]
    call = app.job(lambda tenant: None, name="call", limit=limits)
    call.enqueue("a")
    app.push("call", ["b"])
    assert [(each.state, each.runs, each.limits) for each in jobs.drain()] == [
        ("succeeded", 1, ["tenant|a", "api"]),
        ("succeeded", 1, ["tenant|b", "api"]),
    ]


def test_periodic_calls_fire_on_request(app, jobs):
    report, other = app.job(lambda kind: kind, name="report"), app.job(lambda: None, name="other")
    app.periodic(report.bind("daily"), "@daily")
    app.periodic(report.bind("often"), 60)
    assert jobs.drain() == []
    jobs.fire(report.bind("often"))
    assert len(jobs.fire()) == 2
    assert [each.result for each in jobs.drain()] == ["often", "daily", "often"]
    with pytest.raises(AssertionError, match="No periodic call is registered for other"):
        jobs.fire(other)


def test_a_tick_makes_a_unique_jobs_retry_due(app, jobs):
    @app.job(unique=True)
    def poll():
        raise ConnectionError

    app.periodic(poll.bind(), 60)
    for _ in range(2):
        jobs.fire(poll)
        jobs.drain(raise_errors=False)
    assert jobs.assert_enqueued(poll).runs == 2


@pytest.mark.parametrize(
    ("options", "hint"),
    [
        ({"retry": True}, "Did you mean 'retries'"),
        ({"interrupt_after": 0}, "1 or more"),
        ({"interrupt_after": 1, "interrupt_every": 1}, "one of them"),
    ],
)
def test_wrong_options_are_refused(jobs, options, hint):
    with pytest.raises(sidework.ArgumentError, match=hint):
        jobs.drain(**options)
