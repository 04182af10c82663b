"""Lets a test write a job once, with `async def`, and run it as an async job and a sync one."""

import asyncio
import functools
import inspect
import json
import time
from contextlib import ExitStack

import sidework
from tests.support import leftovers, wait_until

ENDS = ("succeeded", "dead", "cancelled", "expired")


def blocking(fn):
    """The `def` twin of an `async def` that never really waits."""
    if not inspect.iscoroutinefunction(fn):
        return fn

    @functools.wraps(fn)
    def twin(*args, **kwargs):
        try:
            fn(*args, **kwargs).send(None)
        except StopIteration as end:
            return end.value
        raise AssertionError("A sync job has awaited")

    return twin


class SyncContext:
    """A job's context, on which `aeach` and `astep` are `each` and `step`."""

    def __init__(self, context):
        self._context = context

    def __getattr__(self, name):
        return getattr(self._context, name)

    def aeach(self, *args, **kwargs):
        return _as_async(self._context.each(*args, **kwargs))

    async def astep(self, name, fn, /, *args, **kwargs):
        return self._context.step(name, blocking(fn), *args, **kwargs)


async def _as_async(items):
    for item in items:
        yield item


class Rig(ExitStack):
    def __init__(self, app, redis, is_async):
        super().__init__()
        self.app, self.redis, self.is_async = app, redis, is_async
        self.seen = []
        self.worker = None
        self._tripped = set()

    def job(self, fn=None, **options):
        """Like `app.job`, with the result kept and retries at once."""
        if fn is None:
            return functools.partial(self.job, **options)
        options = {
            "keep_result": 60,
            "retry": 50,
            "backoff": lambda attempt, error: 0,
            "name": fn.__name__,
        } | options
        return self.app.job(fn if self.is_async else blocking(fn), **options)

    def current(self):
        return sidework.current() if self.is_async else SyncContext(sidework.current())

    def start(self, **options):
        self.worker = sidework.Worker(self.app, **options)
        return self.enter_context(self.worker)

    def burst(self):
        """Run one worker until nothing is left to do, or a job has had it stop."""
        self._stopped = False
        self.worker = sidework.Worker(self.app, burst=True)
        self.worker.start()
        wait_until(lambda: self._stopped or not self.redis.exists("sidework:workers"))
        self.worker.stop()

    def finish(self, handle):
        """Run one worker after another until the job has ended. Gives its status."""
        return wait_until(lambda: self.burst() or ((status := handle.status()) in ENDS and status))

    def once(self, key="once"):
        """True the first time."""
        return key not in self._tripped and not self._tripped.add(key)

    def fail_once(self, key="failure"):
        if self.once(key):
            raise RuntimeError("once")

    async def deploy(self):
        """In a job: have its worker go quiet, and `burst` then stop it."""
        self.worker.quiet()
        await self.until(lambda: sidework.current().stopping)
        self._stopped = True

    async def until(self, condition):
        """In a job: wait for something."""
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline
            await asyncio.sleep(0.002) if self.is_async else time.sleep(0.002)

    def ask(self, handle, method, **kwargs):
        """Call a method of a handle, or its async twin."""
        if self.is_async:
            return asyncio.run(getattr(handle, f"a{method}")(**kwargs))
        return getattr(handle, method)(**kwargs)

    def dead(self):
        return [json.loads(raw) for raw in self.redis.zrange("dead", 0, -1)]

    def revive(self):
        """Do what Retry does on Sidekiq's page of dead jobs."""
        for raw, _ in self.redis.zpopmin("dead", 100):
            self.redis.lpush("queue:default", raw)

    def leftovers(self):
        """The keys that would stay for good."""
        return leftovers(self.redis)
