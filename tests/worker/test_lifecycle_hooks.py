"""The startup, quiet and shutdown hooks."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

import pytest

import sidework
from tests.support import wait_until

tenant = ContextVar("tenant", default=None)


@pytest.mark.parametrize("on_callers_loop", [False, True])
def test_each_hook_and_job_starts_from_an_empty_context(app, redis, on_callers_loop):
    seen = []

    def look():
        seen.append(tenant.get())
        tenant.set("left behind")

    async def alook():
        look()

    for event in ("startup", "quiet", "shutdown"):
        for hook in (look, alook, look, alook):
            app.on(event)(hook)
    app.job(look, name="look").enqueue(), app.job(alook, name="alook").enqueue()
    worker = sidework.Worker(app, burst=True)
    token = tenant.set("the caller's")
    try:
        asyncio.run(worker.arun()) if on_callers_loop else worker.run()
    finally:
        tenant.reset(token)
    assert seen == [None] * 14


def test_a_worker_starts_and_stops_while_the_default_executor_is_full(app, redis):
    async def main():
        loop, done = asyncio.get_running_loop(), threading.Event()
        loop.set_default_executor(ThreadPoolExecutor(1))
        blocker = loop.run_in_executor(None, done.wait, 15)
        async with sidework.Worker(app):
            pass
        done.set()
        return await blocker

    assert asyncio.run(main())


def test_what_a_startup_hook_registers_takes_effect(app, redis):
    seen = []

    @app.on("startup")
    def register():
        @app.job(name="late", queue="late")
        async def late():
            seen.append("job")

        app.periodic(late.bind(), 1)
        app.on("startup")(lambda: seen.append("startup"))
        app.on("shutdown")(lambda: seen.append("shutdown"))

    with sidework.Worker(app):
        wait_until(lambda: "job" in seen)
    assert list(dict.fromkeys(seen)) == ["startup", "job", "shutdown"]


def test_a_schedule_is_refused_only_while_a_worker_runs(app, redis):
    call = app.job(lambda: None, name="job").bind()
    with sidework.Worker(app), pytest.raises(sidework.Error, match="already started"):
        app.periodic(call, 60)
    app.periodic(call, 60)


@pytest.mark.parametrize("decorate", [lambda fn: fn, contextmanager])
def test_a_generator_behind_a_decorator_fails_the_start(app, redis, decorate):
    def connect():
        yield

    app.on("startup")(lambda: decorate(connect)())
    with pytest.raises(sidework.ArgumentError, match="Remove the yield"):
        sidework.Worker(app).start()


def test_a_job_can_register_the_first_quiet_and_shutdown_hooks(app, redis):
    seen = []

    @app.job(name="open_pool")
    def open_pool():
        app.on("quiet")(lambda: seen.append("quiet"))
        app.on("shutdown")(lambda: seen.append("shutdown"))

    open_pool.enqueue()
    sidework.Worker(app, burst=True).run()
    assert seen == ["quiet", "shutdown"]
