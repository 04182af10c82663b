"""Whatever a job raises, the failure is stored and the worker keeps its slot."""

import asyncio
import logging
import sys

import pytest

import sidework
from tests.support.payloads import backtrace_lines, payloads_in
from tests.support.workers import define_job, run_burst


class Unprintable(Exception):
    def __str__(self):
        raise SystemExit

    __repr__ = __str__


class Secretive(Exception):
    def __getattribute__(self, name):
        raise RuntimeError(name)


class Falsy(Exception):
    def __bool__(self):
        return False


def circular():
    first, second = ValueError("first"), ValueError("second")
    first.__cause__, second.__cause__ = second, first
    return first


def odd_errors():
    return [
        *(
            TimeoutError(),
            asyncio.CancelledError(),
            SystemExit(0),
            KeyboardInterrupt(),
            GeneratorExit(),
        ),
        *(
            StopAsyncIteration(),
            MemoryError(),
            BaseExceptionGroup("several", [SystemExit(1), ValueError()]),
        ),
        *(sidework.UnknownJob("the job's own"), sidework.Unavailable("the job's own")),
        *(Unprintable(), Secretive(), Falsy(), circular(), StopIteration()),
    ]


@pytest.mark.parametrize("wrapped", [False, True], ids=["bare", "in middleware"])
def test_anything_raised_is_an_ordinary_failure(app, redis, mode, wrapped):
    errors = odd_errors()

    def body(index):
        raise errors[index]

    def middleware(job):
        yield

    if wrapped:
        app.around_run(middleware)
    define_job(app, mode, body).enqueue_many((index,) for index in range(len(errors)))
    run_burst(app, concurrency=1)
    stored = sorted(payloads_in(redis, "retry"), key=lambda entry: entry["args"])
    expected = [type(error).__name__ for error in errors]
    if mode == "async":
        expected[-1] = "RuntimeError"  # Python's own doing
    assert [entry["error_class"].rpartition(".")[2] for entry in stored] == expected
    assert redis.get("stat:failed") == str(len(errors))


@pytest.mark.parametrize(
    ("error", "text"),
    [
        (ValueError("a\udc80b\0c"), "a\\udc80b\\x00c"),
        (Unprintable(), f"<unprintable {__name__}.Unprintable>"),
        (ValueError("é" * 10_000_000), "é" * 10_000),
    ],
    ids=["surrogate and NUL", "unprintable", "huge"],
)
def test_the_stored_text_is_safe_and_short(app, redis, caplog, monkeypatch, error, text):
    # Not to pytest's own report, which cannot carry a lone surrogate between processes.
    monkeypatch.setattr(logging.getLogger("sidework"), "propagate", False)
    monkeypatch.setattr(logging.getLogger("sidework"), "handlers", [caplog.handler])

    @app.job
    def job():
        try:
            raise ValueError("x" * 10_000_000)
        finally:
            raise error

    job.enqueue()
    run_burst(app)
    (entry,) = payloads_in(redis, "retry")
    assert entry["error_message"] == text
    assert sum(map(len, backtrace_lines(entry))) < 2000
    assert max(map(len, caplog.messages)) < 2000


def test_endless_recursion_keeps_its_innermost_frames(app, redis):
    @app.job
    def job():
        job._definition.fn()

    job.enqueue()
    run_burst(app)
    (entry,) = payloads_in(redis, "retry")
    assert (entry["error_class"], len(backtrace_lines(entry))) == ("RecursionError", 100)


def test_equal_code_in_two_files_is_traced_to_its_own_file(app, redis):
    for name in ("first", "second"):
        scope = {"__name__": name}
        exec(compile("def job(): raise ValueError", f"{name}.py", "exec"), scope)
        app.job(scope["job"], name=name).enqueue()
    run_burst(app)
    traces = {entry["class"]: backtrace_lines(entry) for entry in payloads_in(redis, "retry")}
    assert traces == {"first": ["first.py:1:in job"], "second": ["second.py:1:in job"]}


def test_an_async_job_cannot_end_the_loop(app):
    ran = []

    @app.job
    async def vandal():
        loop = asyncio.get_running_loop()
        loop.call_soon(sys.exit)
        await asyncio.sleep(0.01)
        loop.stop()
        asyncio.current_task().cancel()

    @app.job
    async def after():
        await asyncio.sleep(0)
        ran.append(True)

    vandal.enqueue()
    after.enqueue()
    run_burst(app, concurrency=1)
    assert ran == [True]


def test_a_job_that_cancels_every_task_costs_no_slot(app, redis):
    ran = []

    @app.job(retry=0)
    async def vandal():
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()

    @app.job(retry=0)
    async def bystander(number: int):
        ran.append(number)

    app.enqueue_all([vandal.bind(), *(bystander.bind(number) for number in range(20))])
    run_burst(app, concurrency=3)
    assert sorted(ran) == list(range(20))
