import asyncio
import contextvars
import functools
import threading

import pytest

import sidework
from tests.support.payloads import payloads_in
from tests.support.workers import define_job, run_burst


def fail():
    raise ValueError("no luck")


def test_middleware_nests_in_order_and_sees_the_result(app, mode):
    events = []
    for name in ("outer", "inner"):

        @app.around_run
        def middleware(job, name=name):
            events.append((name, job.args))
            events.append((name, (yield)))

    define_job(app, mode, lambda number: number * 2).enqueue(21)
    run_burst(app)
    assert events == [("outer", (21,)), ("inner", (21,)), ("inner", 42), ("outer", 42)]


def test_returning_before_the_yield_skips_the_job(app, redis, mode):
    events = []

    @app.around_run
    def outer(job):
        yield
        events.append("outer ended")

    @app.around_run
    def skip(job):
        return
        yield

    define_job(app, mode, lambda: events.append("ran")).enqueue()
    run_burst(app)
    assert events == ["outer ended"]
    assert not redis.exists("queue:default", "retry", "dead")


def test_middleware_can_swallow_replace_or_raise_an_error(app, redis, mode):
    @app.around_run
    def steer(job):
        if job.args == ("snooze",):
            raise sidework.Snooze(60)
        try:
            yield
        except ValueError:
            if job.args == ("replace",):
                raise sidework.GiveUp("replaced") from None

    define_job(app, mode, lambda word: fail()).enqueue_many(
        [("snooze",), ("replace",), ("swallow",)]
    )
    run_burst(app)
    assert [entry["args"] for entry in payloads_in(redis, "schedule")] == [["snooze"]]
    assert [entry["error_message"] for entry in payloads_in(redis, "dead")] == ["replaced"]
    assert not redis.exists("retry")


def test_yielding_twice_fails_the_job_and_unwinds(app, redis):
    events = []

    @app.around_run
    def twice(job):
        try:
            yield
            yield
        finally:
            events.append("unwound")

    app.on("error")(lambda context, error: events.append(str(error)))
    app.job(lambda: None, name="job").enqueue()
    run_burst(app)
    assert events == ["unwound", "The middleware twice yielded twice. It must yield once."]


def test_what_cannot_be_middleware_or_a_hook_is_refused_where_it_is_written():
    app = sidework.App()

    async def asynchronous(job):
        yield

    def no_parameter():
        yield

    for wrong, hint in [
        (lambda job: None, "yield"),
        (asynchronous, "plain def"),
        (no_parameter, "one argument"),
    ]:
        with pytest.raises(sidework.ArgumentError, match=hint):
            app.around_run(wrong)
    with pytest.raises(sidework.ArgumentError, match="Did you mean 'startup'"):
        app.on("start")
    with pytest.raises(sidework.ArgumentError, match=r"hook\(context, error\)"):
        app.on("error")(lambda: None)


def test_meta_travels_from_the_enqueue_and_across_retries(app, mode):
    seen = []

    @app.around_enqueue
    def stamp(job):
        job.meta["tenant"] = "acme"
        yield

    def body():
        meta = sidework.current().meta
        seen.append(dict(meta))
        meta["tried"] = True
        fail()

    define_job(app, mode, body, retry=1, backoff=lambda *_: 0).enqueue()
    run_burst(app)
    assert seen == [{"tenant": "acme"}, {"tenant": "acme", "tried": True}]


def test_current_describes_the_job_and_only_inside_it(app, mode):
    seen = []

    def body(*args, **kwargs):
        job = sidework.current()
        seen.append(
            (job.id, job.name, job.queue, job.args, job.kwargs, job.attempt, job.meta, job.stopping)
        )

    job = define_job(app, mode, body, queue="mail")
    handle = job.enqueue(1, to="me")
    run_burst(app)
    assert seen == [(handle.id, "job", "mail", (1,), {"to": "me"}, 1, {}, False)]
    with pytest.raises(sidework.Error, match="No job is running"):
        body()


def test_concurrent_async_jobs_and_their_helpers_each_see_their_own_job(app):
    seen = []

    async def child():
        await asyncio.sleep(0.01)
        return sidework.current().args[0]

    @app.job
    async def job(index):
        seen.append(
            (
                index,
                await asyncio.create_task(child()),
                (await asyncio.to_thread(sidework.current)).args[0],
            )
        )

    job.enqueue_many((index,) for index in range(30))
    run_burst(app)
    assert sorted(seen) == [(index,) * 3 for index in range(30)]


def test_context_variables_reach_the_job_from_middleware_and_never_the_next_job(app, mode):
    tenant, leak, seen = (
        contextvars.ContextVar("tenant"),
        contextvars.ContextVar("leak", default=None),
        [],
    )

    @app.around_run
    def set_tenant(job):
        token = tenant.set(job.args[0])
        yield
        tenant.reset(token)

    def body(index):
        seen.append((tenant.get(), leak.get()))
        leak.set(index)

    define_job(app, mode, body).enqueue_many((index,) for index in range(200))
    run_burst(app, concurrency=1)
    assert seen == [(index, None) for index in range(200)]


def test_an_async_def_under_a_sync_decorator_is_awaited(app):
    seen = []

    async def body():
        await asyncio.sleep(0)
        seen.append(sidework.current().name)

    app.job(functools.wraps(body)(lambda: body()), name="job").enqueue()
    run_burst(app)
    assert seen == ["job"]


@pytest.mark.parametrize("hook_mode", ["sync", "async"])
def test_hooks_run_once_each_in_order(app, mode, hook_mode):
    events = []

    def hook(event):
        def note(*args):
            events.append((event, sidework.current().attempt, str(args[1])) if args else event)

        async def anote(*args):
            await asyncio.sleep(0)
            note(*args)

        return note if hook_mode == "sync" else anote

    for event in ("startup", "quiet", "shutdown", "error", "dead"):
        app.on(event)(hook(event))
    job = define_job(app, mode, fail, retry=1, backoff=lambda *_: 0)
    job.on_dead(hook("on_dead"))
    job.enqueue()
    run_burst(app)
    failures = [
        ("error", 1, "no luck"),
        ("error", 2, "no luck"),
        ("on_dead", 2, "no luck"),
        ("dead", 2, "no luck"),
    ]
    assert events == ["startup", *failures, "quiet", "shutdown"]


@pytest.mark.parametrize("event", ["error", "dead", "quiet", "shutdown"])
def test_a_hook_that_raises_is_logged_and_changes_nothing(app, redis, caplog, mode, event):
    called = []

    @app.on(event)
    def broken(*args):
        raise SystemExit

    app.on(event)(lambda *args: called.append(event))
    define_job(app, mode, fail, retry=0).enqueue()
    run_burst(app)
    assert called == [event] and "broken failed" in caplog.text
    assert payloads_in(redis, "dead")[0]["error_message"] == "no luck"


def test_async_hooks_share_the_loop_of_async_jobs(app):
    places = []

    async def note():
        places.append((asyncio.get_running_loop(), threading.get_ident()))

    app.on("startup")(note)
    app.on("shutdown")(note)
    app.job(note).enqueue()
    run_burst(app)
    assert places == [places[0]] * 3
