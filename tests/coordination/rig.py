"""Lets a test be written once, and run with sync jobs and calls as well as async ones."""

import asyncio
import functools
import time
from contextlib import ExitStack, asynccontextmanager

import sidework
from tests.long_jobs.rig import blocking
from tests.support import wait_until
from tests.support.keys import leftovers


class Rig(ExitStack):
    def __init__(self, app, redis, is_async):
        super().__init__()
        self.app, self.redis, self.is_async = app, redis, is_async
        self.seen = []
        self._open, self._tripped, self._workers = set(), set(), []

        @self.job
        async def note(value: str) -> None:
            self.seen.append(value)

        @self.job
        async def held(value: str) -> None:
            await self.hold(value)

        @self.job(retry=0)
        async def fails_once(value: str) -> None:
            self.fail_once(value)
            self.seen.append(value)

        self.note, self.held, self.fails_once = note, held, fails_once

    def job(self, fn=None, **options):
        """Like `app.job`, for an `async def`, with retries at once."""
        if fn is None:
            return functools.partial(self.job, **options)
        options = {"backoff": lambda attempt, error: 0, "name": fn.__name__} | options
        return self.app.job(fn if self.is_async else blocking(fn), **options)

    def start(self, app=None, **options):
        worker = self.enter_context(sidework.Worker(app or self.app, **{"timeout": 0} | options))
        self._workers.append(worker)
        return worker

    def burst(self, **options):
        sidework.Worker(self.app, burst=True, **options).run()

    def call(self, target, method, *args, **kwargs):
        """Call a method, or its async twin."""
        return self.run(self.do(target, method, *args, **kwargs))

    def run(self, coroutine):
        async def body():
            return await coroutine

        return asyncio.run(body()) if self.is_async else blocking(body)()

    async def do(self, target, method, *args, **kwargs):
        """`call`, in a job or in what is passed to `run`."""
        if self.is_async:
            return await getattr(target, f"a{method}")(*args, **kwargs)
        return getattr(target, method)(*args, **kwargs)

    @asynccontextmanager
    async def opened(self, batch):
        if self.is_async:
            async with batch:
                yield batch
        else:
            with batch:
                yield batch

    def callbacks(self, prefix=""):
        return {
            f"on_{event}": self.note.bind(prefix + event)
            for event in ("success", "complete", "dead")
        }

    def batch(self, *members, **options):
        """A closed batch whose callbacks note "success", "complete" and "dead"."""

        async def fill():
            async with self.opened(self.app.batch(**self.callbacks() | options)) as batch:
                for member in members:
                    await self.do(batch, "add", member)
            return batch

        return self.run(fill())

    def once(self, key="once"):
        """True the first time."""
        return key not in self._tripped and not self._tripped.add(key)

    def fail_once(self, key="failure"):
        if self.once(key):
            raise RuntimeError("once")

    async def pause(self, seconds=0.005):
        await asyncio.sleep(seconds) if self.is_async else time.sleep(seconds)

    async def hold(self, value):
        """In a job: note the value, and wait until it is released or the job is to stop."""
        self.seen.append(value)
        await self.gate(value)

    async def gate(self, name):
        while not self._open & {name, None}:
            sidework.current().stopping and sidework.current().checkpoint(0)
            await self.pause()

    def release(self, name=None):
        self._open.add(name)

    def saw(self, *values):
        """Wait for these, in any order."""
        wait_until(lambda: set(values) <= set(self.seen), what=f"{values} in what jobs have noted")

    def count(self, state, **filters):
        return self.app.admin.jobs(state, **filters).count()

    def until(self, **counts):
        wait_until(
            lambda: all(self.count(state) == count for state, count in counts.items()),
            what=repr(counts),
        )

    def leftovers(self):
        return leftovers(self.redis)

    def finish(self):
        """Wait until no job is left, stop the workers, and see that nothing else is left either."""
        wait_until(lambda: not self.redis.exists("sidework:tied", "queue:default"))
        self.until(running=0)
        for worker in self._workers:
            worker.stop()
        assert self.leftovers() == []
