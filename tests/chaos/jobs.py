"""The app under test. Each job has a number of its own, which identifies it in the records."""

import asyncio
import logging
import os
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import msgspec

import sidework
from sidework import Concurrency, Rate
from tests.chaos import hostile, records, routes, rules, sabotage
from tests.chaos.records import Ended, Marked, Started

routes.install()
sabotage.install()
logging.getLogger("sidework.job").setLevel(logging.WARNING)

app = sidework.App(os.environ["CHAOS_URL"])
app.on("startup")(records.open_file)
_runs = count()
LIMITS = not os.environ.get("CHAOS_NO_LIMITS")


class Planned(Exception):
    pass


def soon(attempt, error):
    return 0.2


def text_for(number):
    """The argument that makes a job large: 20 to 200 kB as JSON, and no other job's."""
    return f'"{number:012}"\\\n' * (1000 + number * 7919 % 9000)


def rows_for(number, size):
    """An argument of about `size` bytes as JSON, with the names of a payload's fields as values."""
    row = {"number": number, "status": "cancelled", "crashes": "verdict", "note": "x" * 400}
    return [row] * (size // len(msgspec.json.encode(row) + b","))


@contextmanager
def recorded(number, text=None):
    """Records a run. Yields the job's context, and a function that marks what it does."""
    job, run = sidework.current(), next(_runs)
    Started(run, time.time(), job.name, number, job.id, job.attempt, job._run.shard.prefix).write()
    if text is not None and text != text_for(number):
        Marked(run, time.time(), "wrong", f"its text starts with {text[:20]!r}").write()
    try:
        yield job, lambda what, value: Marked(run, time.time(), what, value).write()
    except BaseException as error:
        Ended(run, time.time(), type(error).__name__).write()
        raise
    Ended(run, time.time(), "ok").write()


@app.job(name="sync")
def sync(number: int, text: str | None = None):
    with recorded(number, text):
        pass


@app.job(name="async", queue="other")
async def async_(number: int, text: str | None = None):
    with recorded(number, text):
        await asyncio.sleep(0)


@app.job(name="slow")
def slow(number: int, seconds: float, text: str | None = None):
    with recorded(number, text):
        for _ in range(round(seconds / 0.05)):
            time.sleep(0.05)


@app.job(name="failing", backoff=soon)
def failing(number: int, text: str | None = None):
    with recorded(number, text) as (job, _):
        if job.attempt <= 1 + number % 2:
            raise Planned


@app.job(name="huge", backoff=soon)
def huge(number: int, size: int, rows: list[dict[str, int | str]]):
    with recorded(number) as (job, mark):
        if rows != rows_for(number, size):
            mark("wrong", f"it has {len(rows)} rows")
        if number % 3 == 0 and job.attempt == 1:
            raise Planned


@app.job(name="shortage", queue="hostile")
def shortage(number: int, kind: str):
    with recorded(number):
        hostile.cause_shortage(kind)


@app.job(name="busy executor", queue="hostile")
async def busy_executor(number: int):
    with recorded(number):
        hostile.fill_default_executor()


@app.job(name="stuck", queue="hostile", timeout=rules.TIMEOUT, retry=0)
def stuck(number: int):
    with recorded(number):
        hostile.outlive_timeout()


@app.job(
    name="expiring",
    queue="expiring",
    expires=rules.EXPIRES,
    limit=Rate(5, per=1) if LIMITS else None,
)
def expiring(number: int):
    with recorded(number):
        pass


@app.job(name="doomed", retry=1, backoff=soon)
async def doomed(number: int):
    with recorded(number):
        raise Planned


@app.job(name="cursor", backoff=soon)
def cursor(number: int, text: str | None = None):
    with recorded(number, text) as (job, mark):
        for item in job.each(range(rules.ITEMS)):
            if number % 3 == 0 and job.attempt == 1 and item == rules.ITEMS // 2:
                raise Planned
            time.sleep(0.1 if number % 5 == 0 else 0.005)
            mark("item", item)


@app.job(name="async cursor", queue="other", backoff=soon)
async def async_cursor(number: int):
    def after(last):
        return range(0 if last is None else last + 1, rules.ITEMS)

    with recorded(number) as (job, mark):
        async for item in job.aeach(after, cursor=lambda item: item):
            await asyncio.sleep(0.02)
            mark("item", item)


def _step(mark, name: str, number: int) -> str:
    mark("step", name)
    return f"{name} {number}"


def _check_step(job, mark, name, number, result):
    mark("saved" if result == f"{name} {number}" else "wrong", name)
    if name == rules.STEPS[1] and number % 2 and job.attempt == 1:
        raise Planned


@app.job(name="steps", backoff=soon)
def steps(number: int, text: str | None = None):
    with recorded(number, text) as (job, mark):
        for name in rules.STEPS:
            _check_step(job, mark, name, number, job.step(name, _step, mark, name, number))
            time.sleep(0.03)


@app.job(name="async steps", queue="other", backoff=soon)
async def async_steps(number: int):
    with recorded(number) as (job, mark):
        for name in rules.STEPS:
            _check_step(job, mark, name, number, await job.astep(name, _step, mark, name, number))
            await asyncio.sleep(0.03)


def by_key(number, key):
    return key


@app.job(name="unique", unique=sidework.Unique(key=by_key))
def unique(number: int, key: int):
    with recorded(number) as (_, mark):
        mark("key", key)
        time.sleep(0.05)


@app.job(
    name="limited",
    limit=Concurrency(rules.AT_ONCE["limited"], key=by_key) if LIMITS else None,
    backoff=soon,
)
def limited(number: int, key: int):
    with recorded(number) as (job, mark):
        mark("key", key)
        time.sleep(0.03)
        if number % 7 == 0 and job.attempt == 1:
            raise Planned


@app.job(
    name="rated", queue="other", limit=Rate(rules.RATE, per=rules.RATE_PERIOD) if LIMITS else None
)
async def rated(number: int):
    with recorded(number):
        pass


@app.job(name="callback")
def callback(number: int):
    with recorded(number):
        pass


@app.job(name="stage", backoff=soon)
def stage(number: int, previous: int | list[int] | None) -> int:
    with recorded(number) as (job, mark):
        if job.previous != previous:
            mark("wrong", f"previous is {job.previous}")
        return number


def _hold(number: int):
    with recorded(number):
        while not Path(os.environ["CHAOS_DIRECTORY"], f"{os.environ['CHAOS_HOST']}.open").exists():
            time.sleep(0.05)


held = app.job(_hold, name="held")
unique_held = app.job(_hold, name="unique held", unique=True)


@app.job(name="tick")
def tick():
    with recorded(0) as (job, mark):
        mark("tick", msgspec.json.decode(job._run.raw)["created_at"])


if not os.environ.get("CHAOS_NO_TICKS"):
    app.periodic(tick.bind(), rules.TICK)
