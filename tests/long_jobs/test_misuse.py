"""A step or a loop that is given something it cannot run says so."""

import json

import sidework
from tests.support.workers import run_burst


async def coroutine(*_):
    return [1]


async def async_generator(*_):
    yield 1


def generator(*_):
    yield 1


MISUSES = {
    "a generator as a step": (lambda job: job.step("s", generator), "returned a generator"),
    "an async generator as a step": (
        lambda job: job.step("s", async_generator),
        "returned a generator",
    ),
    "an async step": (lambda job: job.step("s", lambda: coroutine()), "job.astep"),
    "an async source": (lambda job: list(job.each(coroutine, cursor=int)), "job.aeach"),
    "an async generator as a source": (
        lambda job: list(job.each(async_generator, cursor=int)),
        "job.aeach",
    ),
    "a source that hides it": (
        lambda job: list(job.each(lambda _: coroutine(), cursor=int)),
        "job.aeach",
    ),
    "a source that returns nothing": (
        lambda job: list(job.each(lambda _: None, cursor=int)),
        "must return",
    ),
    "a source with no order": (lambda job: list(job.each(lambda _: {1}, cursor=int)), "in order"),
    "an async key": (lambda job: job.aeach(generator, cursor=coroutine), "without async"),
    "a generator as a key": (lambda job: job.each(generator, cursor=generator), "without async"),
}


def test_what_would_not_run_is_refused_with_a_hint(app, redis):
    @app.job(retry=0)
    def misuse(name: str):
        MISUSES[name][0](sidework.current())

    misuse.enqueue_many((name,) for name in MISUSES)
    run_burst(app)
    errors = {
        job["args"][0]: job["error_message"] for job in map(json.loads, redis.zrange("dead", 0, -1))
    }
    assert [name for name, (_, hint) in MISUSES.items() if hint not in errors.get(name, "")] == []
