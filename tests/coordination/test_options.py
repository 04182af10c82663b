"""What the features accept takes effect, and the rest is refused."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from sidework import ArgumentError, Concurrency, Error, Rate, Unique, current
from tests.support import wait_until


async def coroutine(tenant): ...


def generator(tenant):
    yield tenant


class AsyncKey:
    async def __call__(self, tenant): ...


class FalseKey(dict):
    def __call__(self, tenant):
        return tenant


@dataclass
class Key:
    tenant: str


def with_n(tenant, n):
    return f"{tenant} {n}"


@pytest.mark.parametrize("key", [coroutine, generator, partial(coroutine), AsyncKey()])
@pytest.mark.parametrize("option", [Unique, partial(Concurrency, 1), partial(Rate, 1)])
def test_a_key_function_that_does_not_return_its_answer_is_refused(option, key):
    with pytest.raises(ArgumentError, match="without async or yield"):
        option(key=key)


@pytest.mark.parametrize(
    "key", [FalseKey(), Key, partial(with_n, n=0), lambda tenant, prefix="t": f"{prefix}{tenant}"]
)
def test_any_other_callable_is_a_key_function(app, key):
    job = app.job(
        lambda n, tenant: None, name="job", unique=Unique(key), limit=Concurrency(1, key=key)
    )
    calls = [job.bind(1, "a"), job.bind(2, "a"), job.bind(1, "b")]
    assert [call.enqueue().duplicate for call in calls] == [False, True, False]
    assert calls[0].ties["limit"] == calls[1].ties["limit"] != calls[2].ties["limit"]


@pytest.mark.parametrize("option", ["at", "expires", "session"])
def test_a_periodic_call_refuses_what_cannot_hold_for_every_tick(app, option):
    value = object() if option == "session" else datetime.now(UTC) + timedelta(days=1)
    with pytest.raises(ArgumentError, match=f"periodic call.*{option}="):
        app.periodic(app.bind("job", **{option: value}), 60)


def test_a_periodic_call_and_a_callback_keep_their_delay(sync_harness):
    later = sync_harness.recording_job.using(delay=300)
    sync_harness.make_batch(on_success=later.bind("callback"), on_complete=None)
    assert sync_harness.count_jobs("scheduled") == 1
    sync_harness.app.periodic(later.bind("tick"), 0.05)
    sync_harness.start_worker()
    wait_until(lambda: sync_harness.count_jobs("scheduled") > 1)
    assert sync_harness.seen == []


def test_a_batch_or_chain_that_is_used_the_wrong_way_says_so(sync_harness):
    batch, call = sync_harness.app.batch(), sync_harness.recording_job.bind("")
    for use in (
        partial(batch.add, call),
        partial(batch.add_many, sync_harness.recording_job, [("",)]),
        batch.cancel,
    ):
        with pytest.raises(Error, match=r"with app\.batch"):
            use()
    with batch, pytest.raises(ArgumentError, match="detached"):
        batch.add(sync_harness.app.chain(call, detached=True))


def test_a_job_that_would_expire_while_it_is_debounced_is_refused(app):
    with pytest.raises(ArgumentError, match="longer than debounce"):
        app.job(lambda: None, name="job", unique=Unique(debounce=5), expires=5)


@pytest.mark.parametrize("unique", [True, Unique(debounce=0.01, until="finished")])
def test_a_tick_makes_the_next_attempt_of_a_unique_job_that_waits_for_a_retry(sync_harness, unique):
    @sync_harness.job(unique=unique, backoff=lambda attempt, error: 3600)
    async def job():
        sync_harness.seen.append(current().attempt)
        sync_harness.fail_once()

    sync_harness.app.periodic(job.bind(), 0.05)
    worker = sync_harness.start_worker()
    wait_until(lambda: len(sync_harness.seen) > 2)
    worker.stop()
    assert (sync_harness.seen[:3], sync_harness.count_jobs("retry")) == ([1, 2, 1], 0)


def test_the_limit_of_a_job_that_is_defined_after_the_worker_has_started_holds(sync_harness):
    sync_harness.start_worker()
    wait_until(sync_harness.app.admin.processes)

    @sync_harness.job(limit=Rate(1, per=300))
    async def late(token: str): ...

    wait_until(sync_harness.app.admin.limits)
    late.enqueue_many([("",)] * 3)
    sync_harness.wait_for_counts(waiting=2)
    assert sync_harness.redis.hget("sidework:parameters", "late") == '["token"]'
