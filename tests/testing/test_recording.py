import asyncio
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from unittest.mock import ANY

import pytest

import sidework
from sidework.testing import Jobs


@dataclass
class Order:
    items: list[str]


@pytest.fixture
def send(app):
    @app.job(name="send")
    def send(user_id: int, subject: str = "Hello"): ...

    return send


def failure_of(assertion, *args, **filters):
    with pytest.raises(AssertionError) as caught:
        assertion(*args, **filters)
    return str(caught.value)


def test_every_way_to_enqueue_is_recorded_in_order(app, jobs, send):
    async def enqueue():
        await send.aenqueue(5)
        await send.aenqueue_many([(6,)])

    handle = send.enqueue(0)
    assert send.enqueue_many([(1,), (2,)]) == 2
    app.enqueue_all([send.using(queue="low").bind(3)])
    app.push("send", [4])
    asyncio.run(enqueue())
    assert [each.args for each in jobs.enqueued(send)] == [(number,) for number in range(7)]
    assert jobs.enqueued()[0].id == handle.id


def test_arguments_are_those_that_a_worker_would_decode(app, jobs):
    @app.job
    def ship(order: Order): ...

    ship.enqueue(order := Order(["tea"]))
    order.items.append("added too late")
    assert jobs.assert_enqueued(ship).args == (Order(["tea"]),)
    assert jobs.assert_enqueued(ship).payload["args"] == [{"items": ["tea"]}]
    with pytest.raises(sidework.ArgumentError):
        ship.enqueue("no order")


def test_a_call_fits_however_its_arguments_were_passed(jobs, send):
    send.enqueue(user_id=1)
    jobs.assert_enqueued(send.bind(1))
    jobs.assert_enqueued(send.bind(1, subject="Hello"))
    jobs.assert_enqueued(send, arguments={"user_id": 1, "subject": ANY})
    jobs.assert_not_enqueued(send.bind(1, "Bye"))


def test_options_narrow_the_choice_as_filters_or_through_using(jobs, send):
    soon = datetime.now(UTC) + timedelta(hours=1)
    send.using(queue="low", at=soon, meta={"tenant": 1, "other": 2}).enqueue(1)
    send.enqueue(1)
    for options in [
        {"queue": "low"},
        {"at": soon},
        {"delay": timedelta(hours=1)},
        {"meta": {"tenant": 1}},
    ]:
        assert jobs.assert_enqueued(send, **options).state == "scheduled"
        assert jobs.assert_enqueued(send.using(**options).bind(1)).state == "scheduled"
    for options in [
        {"queue": "high"},
        {"at": soon + timedelta(seconds=5)},
        {"delay": 60},
        {"meta": {"x": None}},
    ]:
        jobs.assert_not_enqueued(send.using(**options))
    assert jobs.assert_enqueued(send, delay=0).state == "queued"
    jobs.assert_enqueued(send, times=2)


def test_a_job_of_another_program_is_recorded_and_left_alone(app, jobs):
    app.push("HardWorker", [1, "x"], queue="ruby")
    assert jobs.drain() == []
    jobs.assert_enqueued(app.bind("HardWorker", [1, "x"], queue="ruby"), state="queued")
    assert "args is (1, 'x'), not (2,)" in failure_of(
        jobs.assert_enqueued, app.bind("HardWorker", [2])
    )


def test_a_failed_assertion_shows_the_nearest_jobs_and_how_they_differ(app, jobs, send):
    assert (
        failure_of(jobs.assert_enqueued, send)
        == "Expected 1 job matching send, found 0.\nNothing was enqueued."
    )
    app.push("other")
    send.using(delay=5).enqueue(2, "Bye")
    send.using(queue="low").enqueue(1)
    assert failure_of(jobs.assert_enqueued, send.bind(1), queue="default").splitlines() == [
        "Expected 1 job matching send(1) with queue='default', found 0.",
        "Enqueued:",
        "  <send(1) queued, queue='low'>",
        "      queue is 'low', not 'default'",
        "  <send(2, 'Bye') scheduled, queue='default', delay=5>",
        "      user_id is 2, not 1",
        "      subject is 'Bye', not 'Hello'",
        "  <other() queued, queue='default'>",
    ]
    send.enqueue_many((number,) for number in range(20))
    assert failure_of(jobs.assert_not_enqueued, send).startswith(
        "Expected no job matching send, found 22."
    )
    assert failure_of(jobs.assert_enqueued, send).endswith("and 13 more")


def test_a_slip_in_an_assertion_is_an_error_and_no_pass(jobs, send):
    with pytest.raises(sidework.ArgumentError, match="Did you mean 'queue'"):
        jobs.assert_not_enqueued(send, qeue="low")
    with pytest.raises(sidework.ArgumentError, match="Did you mean 'user_id'"):
        jobs.assert_not_enqueued(send, arguments={"userid": 1})
    with pytest.raises(sidework.ArgumentError, match="Did you mean 'succeeded'"):
        jobs.assert_not_enqueued(send, state="succeded")
    with pytest.raises(sidework.ArgumentError, match="Name the job"):
        jobs.assert_not_enqueued(print)
    with pytest.raises(sidework.ArgumentError, match="another App"):
        jobs.assert_not_enqueued(sidework.App().job(lambda: None, name="send"))


def test_clear_forgets_jobs_and_locks(app, jobs):
    once = app.job(lambda: None, name="once", unique=True)
    once.enqueue()
    jobs.clear()
    jobs.assert_not_enqueued()
    assert not once.enqueue().duplicate


def test_the_app_is_as_it_was_after_the_block(app, send):
    with Jobs(app) as jobs:
        send.enqueue(1)
    with pytest.raises(sidework.Unavailable):
        send.enqueue(2)
    jobs.assert_enqueued(send)
    with pytest.raises(sidework.Error, match="only inside its block"):
        jobs.drain()


@pytest.mark.parametrize(
    "action",
    [
        lambda admin, id: admin.cancel(id),
        lambda admin, id: admin.cancel_batch(id),
        lambda admin, id: admin.batch(id),
        lambda admin, id: admin.job(id),
        lambda admin, id: admin.why(id),
        lambda admin, id: admin.pause("default"),
        lambda admin, id: admin.clear("default"),
        lambda admin, id: admin.jobs("dead").retry(),
        lambda admin, id: admin.doctor(),
        lambda admin, id: admin.shards(),
        lambda admin, id: asyncio.run(admin.astats()),
    ],
)
def test_every_admin_action_says_that_it_needs_a_server(app, jobs, action):
    id = app.push("job").id
    with pytest.raises(sidework.Error, match="needs a real Redis"):
        action(app.admin, id)
    jobs.assert_enqueued(state="queued")


@pytest.mark.parametrize(
    "start",
    [
        lambda worker: worker.run(),
        lambda worker: worker.start(),
        lambda worker: asyncio.run(worker.arun()),
        lambda worker: asyncio.run(worker.astart()),
    ],
)
def test_a_worker_says_that_it_needs_a_server_before_it_runs_any_hook(app, jobs, start):
    started = []
    app.on("startup")(lambda: started.append(True))
    with pytest.raises(sidework.Error, match="needs a real Redis"):
        start(sidework.Worker(app))
    assert started == []


@pytest.mark.parametrize("options", [{"retries": 3}, {"queue": ["mail"]}])
def test_options_that_would_be_misread_are_refused(jobs, options):
    with pytest.raises(sidework.ArgumentError, match=next(iter(options))):
        jobs.drain(**options)


def test_an_expired_job_frees_its_unique_key(app, jobs):
    job = app.job(name="job", unique=True, expires=10)(lambda: None)
    job.enqueue()
    jobs.advance(11)
    assert not job.enqueue().duplicate
    assert [each.state for each in jobs.enqueued()] == ["expired", "queued"]
