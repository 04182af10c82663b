import asyncio
import functools
import math
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

import pytest

import sidework
from tests.support import leftovers


@dataclass
class Receipt:
    amount: Decimal
    at: datetime


RECEIPT = Receipt(Decimal("9.90"), datetime(2024, 1, 1, tzinfo=UTC))


def test_a_finished_step_returns_its_typed_result_without_running(harness):
    async def charge(order: int, *, name: str) -> Receipt:
        harness.seen.append((order, name))
        return RECEIPT

    @harness.job
    async def order():
        receipts.append(await harness.current().astep("charge", charge, 7, name="Ann"))
        harness.fail_once()

    receipts = []
    assert harness.run_to_end(order.enqueue()) == "succeeded"
    assert (harness.seen, receipts, leftovers(harness.redis)) == (
        [(7, "Ann")],
        [RECEIPT, RECEIPT],
        [],
    )


@pytest.mark.parametrize(
    ("fn", "args", "result"),
    [
        (lambda: (1, RECEIPT.at), (), (1, RECEIPT.at)),
        (sorted, ("ba",), ["a", "b"]),
        (Receipt, (RECEIPT.amount, RECEIPT.at), RECEIPT),
        (functools.partial(max, 1), (2,), 2),
        ("a".upper, (), "A"),
        (lambda: None, (), None),
    ],
    ids=["lambda", "builtin", "class", "partial", "method", "none"],
)
def test_any_callable_can_be_a_step(harness, fn, args, result):
    @harness.job
    async def work():
        harness.seen.append(await harness.current().astep("it", fn, *args))
        harness.fail_once()

    assert (harness.run_to_end(work.enqueue()), harness.seen) == ("succeeded", [result, result])


def test_a_step_is_in_redis_before_it_returns_at_the_cost_of_one_round_trip(harness, proxy):
    harness.app = sidework.App(proxy.url)

    @harness.job
    async def work():
        job = harness.current()
        await job.astep("load the script", int)
        before = proxy.round_trips
        for n in range(200):
            await job.astep(f"step {n}", int, n)
            assert harness.redis.hget(f"it-{job.id}", f"step:step {n}") == str(n)
        return proxy.round_trips - before

    harness.start_worker()
    assert (
        200 <= work.using(retry=0).enqueue().result(30) < 300
    )  # The rest are the worker's heartbeats.


def test_a_step_whose_reply_is_lost_does_not_run_again(harness, proxy):
    harness.app = sidework.App(proxy.url)
    swallowed = proxy.swallow_reply(b"step:charge")

    @harness.job(retry=0)
    async def order():
        await harness.current().astep("charge", harness.seen.append, "charged")

    assert (harness.run_to_end(order.enqueue()), harness.seen, swallowed.is_set()) == (
        "succeeded",
        ["charged"],
        True,
    )


def test_a_step_that_ends_while_redis_is_away_does_not_run_again(harness, proxy):
    harness.app = sidework.App(proxy.url)

    def charge():
        harness.seen.append("charged")
        proxy.refuse()

    @harness.job
    async def order():
        try:
            await harness.current().astep("charge", charge)
        finally:
            proxy.restore()
        return harness.current().attempt

    handle = sidework.App().handle(order.enqueue().id)
    harness.start_worker()
    assert (handle.result(15), harness.seen) == (2, ["charged"])


def test_a_step_key_is_the_same_on_every_attempt_and_differs_by_job_and_step(harness):
    @harness.job
    async def order():
        job = harness.current()
        harness.seen.extend([job.step_key("charge"), job.step_key("refund")])
        harness.fail_once(job.id)

    harness.run_to_end(order.enqueue())
    harness.run_to_end(order.enqueue())
    assert sorted(map(harness.seen.count, set(harness.seen))) == [2, 2, 2, 2]


def test_a_name_used_twice_is_an_error_on_every_attempt(harness):
    @harness.job(retry=1)
    async def work():
        for n in range(2):
            await harness.current().astep("send", harness.seen.append, n)

    assert (harness.run_to_end(work.enqueue()), harness.seen) == ("dead", [0])
    assert "'send' is used twice" in harness.dead_payloads()[0]["error_message"]


def test_a_step_that_has_failed_can_be_tried_again_in_the_same_run(harness):
    @harness.job(retry=0)
    async def work():
        with pytest.raises(RuntimeError):
            await harness.current().astep("flaky", harness.fail_once)
        await harness.current().astep("flaky", harness.fail_once)

    assert harness.run_to_end(work.enqueue()) == "succeeded"


@pytest.mark.parametrize("result", [object(), math.nan, "\ud800"], ids=type)
def test_a_step_that_cannot_be_saved_is_not_repeated(harness, result):
    @harness.job
    async def order():
        await harness.current().astep("charge", lambda: harness.seen.append("charged") or result)

    assert (harness.run_to_end(order.enqueue()), harness.seen) == ("dead", ["charged"])
    assert "'charge' has run and cannot be saved" in harness.dead_payloads()[0]["error_message"]


def test_a_step_given_a_result_or_a_coroutine_says_what_to_write(app):
    @app.job(keep_result=60, retry=0)
    def work():
        job = sidework.current()
        with pytest.raises(sidework.ArgumentError, match="not its result"):
            job.step("charge", 5)
        with pytest.raises(sidework.ArgumentError, match="astep"):
            job.step("nap", asyncio.sleep, 0)

    with sidework.Worker(app):
        work.enqueue().result(15)


def test_steps_side_by_side_keep_their_own_loops(app):
    seen, failed = [], set()

    async def walk(name):
        async for n in sidework.current().aeach(range(4)):
            await asyncio.sleep(0)
            if (name, n) in {("a", 1), ("b", 3)} - failed:
                failed.add((name, n))
                raise RuntimeError
            seen.append((name, n))

    @app.job(keep_result=60, backoff=lambda attempt, error: 0)
    async def both():
        job = sidework.current()
        async with asyncio.TaskGroup() as group:
            for name in "ab" if job.attempt % 2 else "ba":
                group.create_task(job.astep(name, walk, name))

    with sidework.Worker(app):
        both.enqueue().result(15)
    assert sorted(seen) == [(name, n) for name in "ab" for n in range(4)]
