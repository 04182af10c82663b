import asyncio
import signal

import pytest

import sidework
from sidework import ArgumentError, Concurrency, Rate, Worker
from tests.support import wait_until


def test_unfinished_batches_are_listed_newest_first_and_can_be_cancelled(app, admin):
    ran = []
    job = app.job(lambda n: ran.append(n), name="job")
    with app.batch(description="first") as first:
        first.add_many(job, [(1,), (2,)])
    chain = app.chain(job.bind(3), job.bind(4)).enqueue()

    listed = admin.batches()
    assert [(each.id, each.total, each.stages) for each in listed.entries] == [
        (chain.id, 1, 2),
        (first.id, 2, 0),
    ]
    assert (admin.batches(1, 1).entries, listed.total) == ([first.status()], 2)

    assert asyncio.run(admin.acancel_batch(first.id)).state == "cancelled"
    Worker(app, burst=True).run()
    assert (ran, admin.batches().total, admin.batch(chain.id).state) == ([3, 4], 0, "succeeded")
    with pytest.raises(ArgumentError, match="no batch"):
        admin.cancel_batch(f"{chain.id}:dead")


def test_a_periodic_call_is_listed_masked_and_can_be_run_beside_its_schedule(app, admin):
    ran = []

    @app.job(name="sync", keep_result=60)
    def sync(token: str) -> int:
        ran.append(token)
        return len(ran)

    app.periodic(sync.bind("hunter2"), "0 0 1 1 *")
    with Worker(app):
        (call,) = wait_until(app.admin.periodic)
        assert (call.job.name, call.job.args, call.last_at, call.active) == (
            "sync",
            ["***"],
            None,
            True,
        )
        assert (call.schedule, call.next_at.month, call.next_at.day) == ("0 0 1 1 * (UTC)", 1, 1)
        assert [admin.run_periodic(call.id).result(timeout=15) for _ in range(2)] == [1, 2]
    assert ran == ["hunter2"] * 2
    assert admin.periodic()[0].last_at is None
    with pytest.raises(ArgumentError, match="no periodic call"):
        admin.run_periodic("nothing")


def test_limits_show_what_is_used_and_who_waits_by_key(app, admin):
    @app.job(limit=Concurrency(1, key=lambda shop: shop, name="shops"))
    async def visit(shop: str) -> None:
        await asyncio.Event().wait()

    mail = app.job(lambda: None, name="mail", limit=Rate(2, per=3600, name="mails"))
    visit.enqueue_many([("a",), ("b",), ("b",), ("b",)])
    mail.enqueue_many([()] * 5)

    def shown():
        return [
            (each.name, each.size, each.per, [(k.key, k.used, k.waiting) for k in each.keys])
            for each in limits()
        ]

    limits = admin.limits
    expected = [("mails", 2, 3600, [("", 2, 3)]), ("shops", 1, None, [("b", 1, 2), ("a", 1, 0)])]
    with Worker(app, timeout=0.1):
        wait_until(lambda: shown() == expected)


def test_freeing_a_lock_lets_an_equal_job_in_whose_lock_the_first_then_leaves_alone(app, admin):
    job = app.job(lambda: None, name="job", unique=True)
    first = job.enqueue()
    assert (admin.locks().holders, admin.dossier(first.id).locked) == ([first.id], True)

    assert [admin.unlock(first.id), admin.unlock(first.id), admin.unlock("nothing")] == [
        True,
        False,
        False,
    ]
    second = job.enqueue()
    assert not second.duplicate
    assert not admin.dossier(first.id).locked
    first.cancel()
    assert admin.locks().holders == [second.id]


def test_a_dossier_has_the_steps_and_the_checkpoint_with_secrets_masked(app, admin):
    @app.job(retry=0)
    def long() -> None:
        job = sidework.current()
        job.step("sign in", lambda: {"user": "ann", "token": "hunter2"})
        job.checkpoint(41)
        raise ValueError("no good")

    with app.batch() as batch:
        handle = batch.add(long.bind())
    Worker(app, burst=True).run()

    found = admin.dossier(handle.id)
    assert (found.job, found.why) == (admin.job(handle.id), admin.why(handle.id))
    assert (found.steps, found.checkpoint, found.batch) == (
        {"sign in": {"user": "ann", "token": "***"}},
        41,
        batch.id,
    )
    assert admin.dossier("nothing").job is None


def test_jobs_count_as_recovered_after_a_death_and_not_after_a_stop(project, admin):
    jobs = project.write("""
        @app.job
        def slow() -> None:
            record("started")
            hold()
    """)
    jobs.slow.enqueue()
    pool = project.start("-t", "0.1")
    project.wait_for("started")
    pool.workers()[0].send_signal(signal.SIGKILL)
    project.wait_for("started", 2)
    assert pool.stop() == 0
    assert admin.stats().recovered == 1


@pytest.mark.parametrize("key", [lambda api_key: api_key, lambda first, second: second])
def test_the_key_of_a_limit_is_masked_if_it_is_made_of_a_secret(app, admin, key):
    @app.job(
        limit=[
            Rate(1, per=3600, key=key, name="calls"),
            Rate(9, per=3600, key=lambda shop: shop, name="shops"),
        ]
    )
    def call(shop, api_key): ...

    handle = [call.enqueue("tea", "s3cret-key") for _ in range(2)][1]
    Worker(app, burst=True).run()
    assert [[usage.key for usage in limit.keys] for limit in admin.limits()] == [["***"], ["tea"]]
    assert "'calls' with the key '***'" in admin.why(handle.id)
    assert "s3cret" not in repr(admin.dossier(handle.id))
