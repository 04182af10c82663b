import asyncio
import functools
import math
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

import pytest

import sidework


@dataclass
class Receipt:
    amount: Decimal
    at: datetime


RECEIPT = Receipt(Decimal("9.90"), datetime(2024, 1, 1, tzinfo=UTC))


def test_a_finished_step_gives_its_typed_result_without_running(rig):
    async def charge(order: int, *, name: str) -> Receipt:
        rig.seen.append((order, name))
        return RECEIPT

    @rig.job
    async def order():
        receipts.append(await rig.current().astep("charge", charge, 7, name="Ann"))
        rig.fail_once()

    receipts = []
    assert rig.finish(order.enqueue()) == "succeeded"
    assert (rig.seen, receipts, rig.leftovers()) == ([(7, "Ann")], [RECEIPT, RECEIPT], [])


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
def test_any_callable_can_be_a_step(rig, fn, args, result):
    @rig.job
    async def work():
        rig.seen.append(await rig.current().astep("it", fn, *args))
        rig.fail_once()

    assert (rig.finish(work.enqueue()), rig.seen) == ("succeeded", [result, result])


def test_a_step_is_in_redis_before_it_returns_at_the_cost_of_one_round_trip(rig, proxy):
    rig.app = sidework.App(proxy.url)

    @rig.job
    async def work():
        job = rig.current()
        await job.astep("load the script", int)
        before = proxy.round_trips
        for n in range(200):
            await job.astep(f"step {n}", int, n)
            assert rig.redis.hget(f"it-{job.id}", f"step:step {n}") == str(n)
        return proxy.round_trips - before

    rig.start()
    assert (
        200 <= work.using(retry=0).enqueue().result(30) < 300
    )  # The rest are the worker's heartbeats.


def test_a_step_whose_reply_is_lost_does_not_run_again(rig, proxy):
    rig.app = sidework.App(proxy.url)
    swallowed = proxy.swallow_reply(b"step:charge")

    @rig.job(retry=0)
    async def order():
        await rig.current().astep("charge", rig.seen.append, "charged")

    assert (rig.finish(order.enqueue()), rig.seen, swallowed.is_set()) == (
        "succeeded",
        ["charged"],
        True,
    )


def test_a_step_that_ends_while_redis_is_away_does_not_run_again(rig, proxy):
    rig.app = sidework.App(proxy.url)

    def charge():
        rig.seen.append("charged")
        proxy.refuse()

    @rig.job
    async def order():
        try:
            await rig.current().astep("charge", charge)
        finally:
            proxy.restore()
        return rig.current().attempt

    handle = sidework.App().handle(order.enqueue().id)
    rig.start()
    assert (handle.result(15), rig.seen) == (2, ["charged"])


def test_a_step_key_is_the_same_on_every_attempt_and_differs_by_job_and_step(rig):
    @rig.job
    async def order():
        job = rig.current()
        rig.seen.extend([job.step_key("charge"), job.step_key("refund")])
        rig.fail_once(job.id)

    rig.finish(order.enqueue())
    rig.finish(order.enqueue())
    assert sorted(map(rig.seen.count, set(rig.seen))) == [2, 2, 2, 2]


def test_a_name_used_twice_is_an_error_on_every_attempt(rig):
    @rig.job(retry=1)
    async def work():
        for n in range(2):
            await rig.current().astep("send", rig.seen.append, n)

    assert (rig.finish(work.enqueue()), rig.seen) == ("dead", [0])
    assert "'send' is used twice" in rig.dead()[0]["error_message"]


def test_a_step_that_has_failed_can_be_tried_again_in_the_same_run(rig):
    @rig.job(retry=0)
    async def work():
        with pytest.raises(RuntimeError):
            await rig.current().astep("flaky", rig.fail_once)
        await rig.current().astep("flaky", rig.fail_once)

    assert rig.finish(work.enqueue()) == "succeeded"


@pytest.mark.parametrize("result", [object(), math.nan, "\ud800"], ids=type)
def test_a_step_that_cannot_be_saved_is_not_repeated(rig, result):
    @rig.job
    async def order():
        await rig.current().astep("charge", lambda: rig.seen.append("charged") or result)

    assert (rig.finish(order.enqueue()), rig.seen) == ("dead", ["charged"])
    assert "'charge' has run and cannot be saved" in rig.dead()[0]["error_message"]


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
