"""The harness for tests of batches, chains, limits, unique jobs and periodic jobs."""

from contextlib import asynccontextmanager

import sidework
from tests.support import leftovers, wait_until
from tests.support.harness import Harness


class CoordinationHarness(Harness):
    """A `Harness` with jobs that block until they are released, and helpers for batches.

    It defines three jobs, each of which appends its one argument to `seen`. `recording_job` does
    only that, `blocking_job` then blocks until `release`, and `flaky_job` dies on its first run.
    """

    def __init__(self, app, redis, is_async):
        super().__init__(app, redis, is_async)
        self._released = set()
        self._workers = []

        @self.job
        async def recording_job(value: str) -> None:
            self.seen.append(value)

        @self.job
        async def blocking_job(value: str) -> None:
            await self.record_and_block(value)

        @self.job(retry=0)
        async def flaky_job(value: str) -> None:
            self.fail_once(value)
            self.seen.append(value)

        self.recording_job = recording_job
        self.blocking_job = blocking_job
        self.flaky_job = flaky_job

    def start_worker(self, app=None, **options):
        """Starts and returns a worker that gives its jobs no time to finish when it stops."""
        worker = self.enter_context(sidework.Worker(app or self.app, **{"timeout": 0} | options))
        self._workers.append(worker)
        return worker

    def run_burst(self, **options):
        """Runs a worker until the queues are empty."""
        sidework.Worker(self.app, burst=True, **options).run()

    @asynccontextmanager
    async def open_batch(self, batch):
        """Enters a batch, by `with` or by `async with`."""
        if self.is_async:
            async with batch:
                yield batch
        else:
            with batch:
                yield batch

    def batch_callbacks(self, prefix=""):
        """Returns a batch's three callback options. Each appends `prefix + event` to `seen`."""
        return {
            f"on_{event}": self.recording_job.bind(prefix + event)
            for event in ("success", "complete", "dead")
        }

    def make_batch(self, *members, **options):
        """Returns a closed batch whose callbacks record "success", "complete" and "dead"."""
        options = self.batch_callbacks() | options

        async def fill():
            async with self.open_batch(self.app.batch(**options)) as batch:
                for member in members:
                    await self.acall(batch, "add", member)
            return batch

        return self.run_coroutine(fill())

    async def record_and_block(self, value):
        """Inside a job, appends `value` to `seen` and then blocks until `release(value)`."""
        self.seen.append(value)
        await self.block_until_released(value)

    async def block_until_released(self, name):
        """Inside a job, waits for `release(name)`. A job that is told to stop stops here."""
        while not self._released & {name, None}:
            if sidework.current().stopping:
                sidework.current().checkpoint(0)
            await self.sleep()

    def release(self, name=None):
        """Unblocks the jobs that wait for `name`, or all jobs, now and from now on."""
        self._released.add(name)

    def wait_until_seen(self, *values):
        """Waits until all these values are in `seen`, in any order."""
        wait_until(lambda: set(values) <= set(self.seen), what=f"jobs to record {values}")

    def count_jobs(self, state, **filters):
        """Returns how many jobs the admin API finds in a state."""
        return self.app.admin.jobs(state, **filters).count()

    def wait_for_counts(self, **counts):
        """Waits until each state has that many jobs, as in `wait_for_counts(running=2)`."""
        wait_until(
            lambda: all(self.count_jobs(state) == count for state, count in counts.items()),
            what=repr(counts),
        )

    def finish_and_check_keys(self):
        """Waits until no job is left, stops the workers, and asserts that no key has leaked."""
        wait_until(lambda: not self.redis.exists("sidework:tied", "queue:default"))
        self.wait_for_counts(running=0)
        for worker in self._workers:
            worker.stop()
        assert leftovers(self.redis) == []
