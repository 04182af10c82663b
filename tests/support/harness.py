"""Lets a test be written once, with `async def`, and run with both sync and async jobs."""

import asyncio
import functools
import inspect
import time
from contextlib import ExitStack


def as_sync(fn):
    """Returns a `def` version of an `async def` that never suspends."""
    if not inspect.iscoroutinefunction(fn):
        return fn

    @functools.wraps(fn)
    def sync_version(*args, **kwargs):
        try:
            fn(*args, **kwargs).send(None)
        except StopIteration as end:
            return end.value
        raise AssertionError("A sync job has awaited")

    return sync_version


class Harness(ExitStack):
    """An app whose jobs and calls are all sync or all async, as `is_async` says.

    Jobs append to `seen` what the test is to check. Leaving the `with` block stops the workers.
    """

    def __init__(self, app, redis, is_async, **job_defaults):
        super().__init__()
        self.app, self.redis, self.is_async = app, redis, is_async
        self.seen = []
        self._job_defaults = {"backoff": lambda attempt, error: 0, **job_defaults}
        self._used_keys = set()

    def job(self, fn=None, **options):
        """Defines a job from an `async def`, as `app.job` does. Its retries are due at once."""
        if fn is None:
            return functools.partial(self.job, **options)
        options = {"name": fn.__name__} | self._job_defaults | options
        return self.app.job(fn if self.is_async else as_sync(fn), **options)

    def call(self, target, method, *args, **kwargs):
        """Calls a method by name, or its async version, such as `aenqueue` for "enqueue"."""
        return self.run_coroutine(self.acall(target, method, *args, **kwargs))

    async def acall(self, target, method, *args, **kwargs):
        """Does what `call` does, inside a job or a coroutine."""
        if self.is_async:
            return await getattr(target, f"a{method}")(*args, **kwargs)
        return getattr(target, method)(*args, **kwargs)

    def run_coroutine(self, coroutine):
        """Runs a coroutine and returns its result. In sync mode no event loop is running."""

        async def body():
            return await coroutine

        return asyncio.run(body()) if self.is_async else as_sync(body)()

    async def sleep(self, seconds=0.005):
        """Sleeps inside a job."""
        if self.is_async:
            await asyncio.sleep(seconds)
        else:
            time.sleep(seconds)

    def first_time(self, key="once"):
        """Returns whether this is the first call with `key`."""
        if key in self._used_keys:
            return False
        self._used_keys.add(key)
        return True

    def fail_once(self, key="failure"):
        """Raises RuntimeError on the first call with `key`."""
        if self.first_time(key):
            raise RuntimeError("once")
