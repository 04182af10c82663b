import asyncio
import json
import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any
from zoneinfo import ZoneInfo

import pytest

import sidework
from tests.support import leftovers, wait_until


@dataclass
class Report:
    day: date
    rows: tuple[int, ...]


def test_a_result_has_the_type_of_the_return_annotation(harness):
    @harness.job
    async def report() -> Report:
        return Report(date(2024, 1, 1), (1, 2**70))

    harness.start_worker()
    handle = report.enqueue()
    assert harness.call(handle, "result", timeout=15) == Report(date(2024, 1, 1), (1, 2**70))
    assert harness.app.handle(handle.id).result(0) == handle.result(0)
    assert sidework.App().handle(handle.id).result(0) == {"day": "2024-01-01", "rows": [1, 2**70]}


@pytest.mark.parametrize("kind", [list[datetime], Any])
def test_a_time_keeps_its_zone_as_a_result_a_step_and_a_stage(harness, kind):
    times = [datetime(2030, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"), fold=1)]

    def made() -> kind:
        return times

    @harness.job
    async def work() -> kind:
        job = harness.current()
        harness.seen.append(await job.astep("it", made))
        harness.seen.append(list(harness.app.admin.dossier(job.id).steps))
        harness.fail_once()
        return times

    after = harness.app.job(lambda: harness.seen.append(sidework.current().previous), name="after")
    harness.start_worker()
    assert repr(work.enqueue().result(15)) == repr(times)
    assert repr(harness.seen) == repr([times, ["it"]] * 2)
    harness.app.chain(work.bind(), after.bind()).enqueue()
    wait_until(lambda: len(harness.seen) == 7)
    assert repr(harness.seen[-1]) == repr(times)


def test_status_follows_the_job(harness):
    @harness.job(backoff=lambda attempt, error: 3600)
    async def work():
        harness.seen.append(
            await asyncio.to_thread(handle.status) if harness.is_async else handle.status()
        )
        harness.fail_once()

    def make_due(name):
        harness.redis.zadd(name, {harness.redis.zrange(name, 0, 0)[0]: 1})

    assert harness.call(work.using(queue="other").enqueue(), "status") == "queued"
    handle = work.using(delay=3600).enqueue()
    assert harness.call(handle, "status") == "scheduled"
    make_due("schedule")
    harness.run_burst()
    assert harness.call(handle, "status") == "retrying"
    make_due("retry")
    harness.run_burst()
    assert (harness.call(handle, "status"), harness.seen) == ("succeeded", ["running", "running"])
    assert harness.call(harness.app.handle("0" * 24), "status") == "unknown"


def test_an_expired_job_says_so(harness):
    @harness.job
    async def work():
        harness.seen.append("ran")

    handle = work.using(expires=0.000_001).enqueue()
    assert (harness.run_to_end(handle), harness.seen, leftovers(harness.redis)) == (
        "expired",
        [],
        [],
    )
    with pytest.raises(sidework.JobFailed, match="expired"):
        harness.call(handle, "result")


def test_progress_shows_while_the_job_runs(harness):
    @harness.job
    async def work():
        job = harness.current()
        job.progress(1, 10)
        await harness.wait_in_job(lambda: harness.seen)
        for bad in (math.nan, math.inf, "1"):
            with pytest.raises(sidework.ArgumentError):
                job.progress(bad)
        job.progress(2.5)
        async for _ in job.aeach(range(3)):  # A job that reports for itself is not overruled.
            pass

    handle = work.enqueue()
    assert harness.call(handle, "progress") is None
    harness.start_worker()
    assert wait_until(lambda: harness.call(handle, "progress")) == (1, 10)
    harness.seen.append("go")
    handle.result(15)
    assert (handle.progress().done, handle.progress().total) == (2.5, None)


@pytest.mark.parametrize(
    "fields", [{"retry": 1}, {"retry": False}, {"retry": 0, "dead": False}], ids=str
)
def test_a_failure_is_raised_with_its_traceback(harness, fields):
    @harness.job
    async def work():
        raise KeyError("the cause")

    handle = work.enqueue()
    harness.redis.lpush(
        "queue:default", json.dumps(json.loads(harness.redis.rpop("queue:default")) | fields)
    )
    harness.start_worker()
    with pytest.raises(sidework.JobFailed) as caught:
        harness.call(handle, "result", timeout=15)
    failure = caught.value
    assert (failure.status, failure.error_class, failure.error_message) == (
        "dead",
        "KeyError",
        "'the cause'",
    )
    assert 'raise KeyError("the cause")' in failure.traceback
    assert failure.traceback in str(failure)


def test_a_timeout_leaves_the_job_alone(harness):
    handle = harness.app.push("elsewhere", keep_result=60)
    for timeout in (0, 0.05):
        with pytest.raises(TimeoutError, match="has not ended"):
            harness.call(handle, "result", timeout=timeout)
    with pytest.raises(sidework.ArgumentError):
        harness.call(handle, "result", timeout=math.nan)
    assert handle.status() == "queued"


def test_a_result_that_is_not_kept_is_a_clear_error(harness):
    with pytest.raises(sidework.Error, match="keep_result"):
        harness.call(harness.app.push("elsewhere"), "result")


def test_a_result_goes_when_its_time_has_passed(harness):
    @harness.job(keep_result=0.05)
    async def work():
        pass

    harness.start_worker()
    handle = work.enqueue()
    wait_until(lambda: handle.status() == "unknown")
    assert harness.redis.keys("*result*") == []


@pytest.mark.parametrize(
    "result",
    [math.nan, [math.inf], "\ud800", object(), "x" * 2000],
    ids=["nan", "inf", "surrogate", "object", "big"],
)
def test_a_result_that_cannot_be_stored_does_not_make_the_job_run_again(harness, result):
    harness.app = sidework.App(max_payload=1000)

    @harness.job
    async def work():
        harness.seen.append("ran")
        return result

    handle = work.enqueue()
    assert (harness.run_to_end(handle), harness.seen, leftovers(harness.redis)) == (
        "succeeded",
        ["ran"],
        [],
    )
    with pytest.raises(sidework.Error, match="succeeded, but its result could not be kept"):
        harness.call(handle, "result")


def test_a_return_annotation_that_cannot_be_served_is_refused_at_once(app):
    def work() -> asyncio.Lock: ...

    with pytest.raises(sidework.ArgumentError, match="Lock"):
        app.job(work, keep_result=60)


def test_a_job_from_another_client_has_its_result_kept_too(harness):
    @harness.job
    async def work() -> date:
        return date.min

    harness.redis.lpush("queue:default", json.dumps({"class": "work", "args": [], "jid": "abc"}))
    handle = harness.app.handle("abc")
    assert (harness.run_to_end(handle), handle.result(0), leftovers(harness.redis)) == (
        "succeeded",
        date.min,
        [],
    )


def test_a_waiter_sends_nothing_while_it_waits_and_is_woken(harness, proxy):
    @harness.job
    async def work():
        return 5

    handle = sidework.App(proxy.url).handle(work.enqueue().id)
    with pytest.raises(TimeoutError):
        harness.call(handle, "result", timeout=0.5)
    assert proxy.round_trips <= 6
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(harness.call, handle, "result", timeout=15)
        wait_until(lambda: harness.redis.info("clients")["blocked_clients"])
        proxy.cut()
        harness.start_worker()
        assert waiter.result() == 5


def test_many_tasks_wait_on_few_connections(app, proxy):
    @app.job(keep_result=60)
    def double(n: int) -> int:
        return 2 * n

    async def main():
        remote = sidework.App(proxy.url)
        waiters = asyncio.gather(
            *[remote.handle(double.enqueue(n).id).aresult(30) for n in range(300)]
        )
        async with sidework.Worker(app):
            return await waiters

    assert asyncio.run(main()) == list(range(0, 600, 2))
    assert proxy.connections < 40


def test_a_job_that_is_back_from_dead_keeps_its_record(harness):
    @harness.job(retry=0)
    async def work() -> date:
        harness.fail_once()
        harness.seen.append(harness.redis.ttl(f"sidework:result:{handle.id}"))
        return date.min

    handle = work.enqueue()
    assert harness.run_to_end(handle) == "dead"
    harness.retry_dead_jobs()
    assert (harness.run_to_end(handle), handle.result(0), harness.seen) == (
        "succeeded",
        date.min,
        [-1],
    )


def test_a_dead_job_that_is_trimmed_leaves_only_its_failure(harness):
    harness.app = sidework.App(keep_dead=0.001)

    @harness.job(retry=0)
    async def work():
        harness.current().checkpoint(1)
        raise KeyError

    handle = work.enqueue()
    harness.run_to_end(handle)
    wait_until(lambda: harness.run_burst() or not harness.dead_payloads())
    assert leftovers(harness.redis) == []
    with pytest.raises(sidework.JobFailed, match="KeyError"):
        handle.result(0)


TYPED = """
from collections.abc import AsyncIterator, Iterator
from typing import assert_type
import sidework

app = sidework.App()

def rows(after: int | None) -> Iterator[tuple[int, str]]: yield 1, ""
async def arows(after: int | None) -> AsyncIterator[bytes]: yield b""
def price(item: str) -> float: return 1
async def aprice(item: str) -> float: return 1

@app.job(keep_result=60)
def plain() -> list[int]:
    job = sidework.current()
    assert_type(job.step("price", price, "tea"), float)
    job.step("price", price, 5)  # type: ignore[arg-type]
    job.each({1})  # type: ignore[call-overload]
    for row in job.each(rows, cursor=lambda row: row[0]):
        assert_type(row, tuple[int, str])
    return [assert_type(n, int) for n in job.each(range(3))]

@app.job(keep_result=60)
async def awaited() -> str:
    job = sidework.current()
    assert_type(await job.astep("a", aprice, "tea"), float)
    assert_type(await job.astep("b", price, "tea"), float)
    async for row in job.aeach(arows, cursor=len):
        assert_type(row, bytes)
    assert_type(await (await plain.aenqueue()).aresult(), list[int])
    return assert_type(awaited.enqueue().result(timeout=1), str)

plain.enqueue().status() == "done"  # type: ignore[comparison-overlap]
"""


def test_results_steps_and_items_are_typed_for_mypy(tmp_path):
    (tmp_path / "typed.py").write_text(TYPED)
    check = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "typed.py"], cwd=tmp_path, capture_output=True
    )
    assert check.returncode == 0, check.stdout.decode()


def test_the_timeout_of_a_wait_is_not_a_job_timeout(app):
    @app.job(keep_result=60)
    def work(): ...

    with pytest.raises(TimeoutError) as caught:
        work.enqueue().result(timeout=0)
    assert not isinstance(caught.value, sidework.JobTimeout)
