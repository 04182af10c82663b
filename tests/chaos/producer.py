"""Enqueues the seeded mix at a steady rate: `python -m tests.chaos.producer SEED JOBS RATE`."""

import os
import random
import sys
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import count, islice

import uvloop

import sidework
from tests.chaos import hostile, jobs, rules
from tests.chaos.records import Enqueued

# Calls a second. The rest of the rate is filled with quick jobs, in bulk.
MIX = {
    "single": 20,
    "awaited": 20,
    "slow": 4,
    "failing": 2,
    "doomed": 0.5,
    "delayed": 2,
    "cursor": 4,
    "steps": 8,
    "unique": 6,
    "limited": 2,
    "rated": 0.15,
    "batch": 2,
    "chain": 3,
    "large": 3,
    "large_awaited": 1,
    "large_run": 0.5,
    "huge_run": 0.06,
    "new_app": 8,
    "expiring": 6,
    "shortage": 1,
    "busy_executor": 0.2,
    "stuck": 0.1,
    "beside_hostile": 8,
}
if not jobs.LIMITS:
    del MIX["limited"], MIX["rated"]


class Producer:
    def __init__(self, seed):
        self.random, self.accepted = random.Random(seed), 0
        self._numbers, self._loop = count(1), uvloop.new_event_loop()
        self._doomed_batches = (
            20  # Each keeps its keys until the end, so their number must not grow with time.
        )

    @contextmanager
    def enqueue(self, name, size=1, **expected):
        enqueued = Enqueued(name, list(islice(self._numbers, size)), time.time(), **expected)
        try:
            yield enqueued
            self.accepted += size - len(enqueued.never)
        except sidework.Unavailable:
            enqueued.raised = True
        enqueued.end = time.time()
        enqueued.write()

    def many(self, job, size, *args, **options):
        with self.enqueue(job.name, size, **options) as enqueued:
            job.using(**options).enqueue_many((number, *args) for number in enqueued.numbers)

    def one(self, job, *args):
        with self.enqueue(job.name) as enqueued:
            job.enqueue(*enqueued.numbers, *args)

    def bulk(self):
        self.many(self.random.choice([jobs.sync, jobs.async_]), self.random.randint(1, 400))

    def single(self):
        self.one(jobs.sync)

    def awaited(self):
        with self.enqueue("async") as enqueued:
            self._loop.run_until_complete(jobs.async_.aenqueue(*enqueued.numbers))

    def large(self):
        with self.enqueue("large") as enqueued:
            self._large_call(*enqueued.numbers).enqueue()

    def large_awaited(self):
        with self.enqueue("large") as enqueued:
            self._loop.run_until_complete(self._large_call(*enqueued.numbers).aenqueue())

    def large_run(self):
        """Several large jobs in a row, which a worker claims without Lua reading them."""
        with self.enqueue("large", self.random.randint(2, 20)) as enqueued:
            if job := self.random.choice([jobs.sync, jobs.async_, None, None]):
                job.enqueue_many((number, jobs.text_for(number)) for number in enqueued.numbers)
            else:
                jobs.app.enqueue_all(list(map(self._large_call, enqueued.numbers)))

    def _large_call(self, number):
        kinds = {
            jobs.sync: 12,
            jobs.async_: 2,
            jobs.failing: 2,
            jobs.cursor: 1,
            jobs.steps: 1,
            jobs.slow: 1,
        }
        [job] = self.random.choices(list(kinds), kinds.values())
        return job.bind(number, *[0.3] * (job is jobs.slow), jobs.text_for(number))

    def huge_run(self):
        """Tiny jobs followed by jobs of up to the size limit, all due at once."""
        largest = self.random.choice(
            [10**6, 3 * 10**6, 7 * 10**6, jobs.app.producer.max_payload - 1000]
        )
        sizes = [0] * 16 + [largest] * (7 * 10**7 // largest)
        calls, job = [], jobs.huge.using(at=datetime.now(UTC) + timedelta(seconds=3))
        with self.enqueue("huge", len(sizes), size_in_bytes=max(sizes)) as enqueued:
            for number, size in zip(enqueued.numbers, sizes, strict=True):
                calls.append(job.bind(number, size, jobs.rows_for(number, size)))
            jobs.app.enqueue_all(calls)

    def new_app(self):
        """Enqueue from a new App, whose URL names only the first Sentinel or node."""
        with self.enqueue("sync") as enqueued:
            sidework.App(os.environ["CHAOS_PARTIAL_URL"]).push("sync", enqueued.numbers)

    def expiring(self):
        with self.enqueue("expiring", 3, optional=True) as enqueued:
            jobs.expiring.enqueue_many((number,) for number in enqueued.numbers)

    def shortage(self):
        self.one(jobs.shortage, self.random.choice(list(hostile.SHORTAGES)))

    def busy_executor(self):
        self.one(jobs.busy_executor)

    def stuck(self):
        self.one(jobs.stuck)

    def beside_hostile(self):
        with self.enqueue("beside hostile", self.random.randint(1, 10)) as enqueued:
            job = self.random.choice([jobs.sync, jobs.async_]).using(queue="hostile")
            job.enqueue_many((number,) for number in enqueued.numbers)

    def slow(self):
        self.one(jobs.slow, self.random.choice([0.3, 1.0, 3 * rules.STOP_TIMEOUT]))

    def failing(self):
        self.many(jobs.failing, 20)

    def doomed(self):
        self.one(jobs.doomed)

    def delayed(self):
        self.many(jobs.sync, 30, delay=self.random.uniform(0.1, 4))

    def cursor(self):
        self.one(self.random.choice([jobs.cursor, jobs.async_cursor]))

    def steps(self):
        self.one(self.random.choice([jobs.steps, jobs.async_steps]))

    def unique(self):
        key = self.random.randrange(5)
        for _ in range(3):
            with self.enqueue("unique") as enqueued:
                if (handle := jobs.unique.enqueue(*enqueued.numbers, key)).duplicate:
                    enqueued.never, enqueued.holder = enqueued.numbers, handle.id

    def limited(self):
        self.many(jobs.limited, 12, self.random.randrange(4))

    def rated(self):
        self.many(jobs.rated, 4 * rules.RATE)

    def batch(self):
        doomed = self.random.random() < 0.2 and self._doomed_batches > 0
        self._doomed_batches -= doomed
        with self.enqueue("batch", 4 + self.random.randint(1, 40)) as enqueued:
            on_success, on_complete, on_dead, first, *rest = enqueued.numbers
            enqueued.never = [on_success if doomed else on_dead]
            enqueued.after = {
                on_success: [first, *rest],
                on_complete: [first, *rest],
                on_dead: [first],
            }
            bind = jobs.callback.bind
            callbacks = {
                "on_success": bind(on_success),
                "on_complete": bind(on_complete),
                "on_dead": bind(on_dead),
            }
            with jobs.app.batch(**callbacks) as batch:
                batch.add((jobs.doomed if doomed else jobs.failing).bind(first))
                batch.add_many(jobs.async_, ((number,) for number in rest))

    def chain(self):
        with self.enqueue("chain", 4) as enqueued:
            a, b, c, d = enqueued.numbers
            enqueued.after = {b: [a], c: [a], d: [b, c]}
            bind = jobs.stage.bind
            jobs.app.chain(bind(a, None), [bind(b, a), bind(c, a)], bind(d, [b, c])).enqueue()


def main(seed, total, rate):
    producer, calls = Producer(seed), sum(MIX.values())
    # How far the mix has got. It follows no real clock, so a seed always makes the same calls.
    clock = 0.0
    started = time.monotonic()
    while producer.accepted < total:
        clock += 1 / calls
        getattr(producer, *producer.random.choices(list(MIX), MIX.values()))()
        if producer.accepted < min(clock * rate, total):
            producer.bulk()
        # After an outage it catches up on two seconds at most, so that the faults are not outrun.
        started = max(started, time.monotonic() - clock - 2)
        time.sleep(max(started + clock - time.monotonic(), 0))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
