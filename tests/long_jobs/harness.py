"""The harness for tests of cursors, steps, results and cancellation."""

import time

import sidework
from tests.support import wait_until
from tests.support.harness import Harness, as_sync
from tests.support.payloads import payloads_in

FINAL_STATUSES = ("succeeded", "dead", "cancelled", "expired")


class SyncContext:
    """A sync job's context, on which `aeach` and `astep` call `each` and `step`."""

    def __init__(self, context):
        self._context = context

    def __getattr__(self, name):
        return getattr(self._context, name)

    def aeach(self, *args, **kwargs):
        return _as_async(self._context.each(*args, **kwargs))

    async def astep(self, name, fn, /, *args, **kwargs):
        return self._context.step(name, as_sync(fn), *args, **kwargs)


async def _as_async(items):
    for item in items:
        yield item


class LongJobHarness(Harness):
    """A `Harness` that runs a job across failures and deploys. Its jobs keep their results."""

    def __init__(self, app, redis, is_async):
        super().__init__(app, redis, is_async, keep_result=60, retry=50)
        self.worker = None  # The one that was started last.
        self._deploying = False

    def current(self):
        """Returns the running job's context, on which `aeach` and `astep` work in either mode."""
        return sidework.current() if self.is_async else SyncContext(sidework.current())

    def start_worker(self, **options):
        """Starts and returns a worker."""
        self.worker = sidework.Worker(self.app, **options)
        return self.enter_context(self.worker)

    def run_burst(self):
        """Runs one worker until the queues are empty, or until a job calls `simulate_deploy`."""
        self._deploying = False
        self.worker = sidework.Worker(self.app, burst=True)
        self.worker.start()
        wait_until(lambda: self._deploying or not self.redis.exists("sidework:workers"))
        self.worker.stop()

    def run_to_end(self, handle):
        """Runs one worker after another until the job has ended, and returns its status."""

        def final_status():
            self.run_burst()
            status = handle.status()
            return status if status in FINAL_STATUSES else None

        return wait_until(final_status)

    async def simulate_deploy(self):
        """Inside a job, quiets its worker and has `run_burst` stop that worker."""
        self.worker.quiet()
        await self.wait_in_job(lambda: sidework.current().stopping)
        self._deploying = True

    async def wait_in_job(self, condition):
        """Inside a job, waits until `condition()` is true."""
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline
            await self.sleep(0.002)

    def dead_payloads(self):
        """Returns the parsed payloads of the dead jobs, oldest first."""
        return payloads_in(self.redis, "dead")

    def retry_dead_jobs(self):
        """Requeues the dead jobs, as Retry does in Sidekiq's Web UI."""
        for raw, _ in self.redis.zpopmin("dead", 100):
            self.redis.lpush("queue:default", raw)
