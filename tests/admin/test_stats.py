import json
import logging
import threading
import time
from datetime import UTC, datetime

import pytest

import sidework
from sidework.admin import BOUNDS, Admin
from sidework.storage import metrics
from sidework.storage.keys import Keys
from tests.support import wait_until
from tests.support.seeding import failed_payload, numbered_payload, register_process, store_payloads


def test_totals_queues_and_history(admin, redis):
    now = time.time()
    store_payloads(
        redis,
        "queued",
        [
            numbered_payload(0, enqueued_at=int((now - 500) * 1000)),
            numbered_payload(1, enqueued_at=now),
        ],
    )
    for count, state in enumerate(("scheduled", "retry", "dead"), 3):
        store_payloads(redis, state, [numbered_payload(n) for n in range(count)])
    today = datetime.now(UTC).date()
    redis.mset(
        {
            "stat:processed": 70,
            "stat:failed": 7,
            f"stat:processed:{today}": 20,
            f"stat:failed:{today}": 2,
        }
    )
    register_process(redis, queues=["default", "idle"], busy=2)
    admin.pause("held")
    stats = admin.stats()
    assert (
        stats.enqueued,
        stats.scheduled,
        stats.retry,
        stats.dead,
        stats.processed,
        stats.failed,
    ) == (
        2,
        3,
        4,
        5,
        70,
        7,
    )
    assert (stats.busy, stats.slots, stats.processes, stats.latency) == (
        2,
        5,
        1,
        pytest.approx(500, abs=20),
    )
    queues = [(queue.name, queue.size, queue.paused, queue.workers) for queue in admin.queues()]
    assert queues == [("default", 2, False, 1), ("held", 0, True, 0), ("idle", 0, False, 1)]
    days = admin.history(3)
    assert len(days) == 3
    assert [(day.date, day.processed, day.failed) for day in days if day.processed] == [
        (today, 20, 2)
    ]


def test_thousands_of_queues(admin, redis):
    with redis.pipeline() as pipeline:
        for n in range(2500):
            pipeline.sadd("queues", f"q{n}").lpush(
                f"queue:q{n}", numbered_payload(n, pad="x" * 2000)
            )
        pipeline.execute()
    assert (admin.stats().enqueued, len(admin.queues())) == (2500, 2500)


def test_a_paused_queue_waits_until_it_is_resumed(app):
    runs = []

    @app.job
    def work(queue):
        runs.append(queue)

    with sidework.Worker(app, queues=["default", "other"], concurrency=1):
        app.admin.pause("default")
        handle = work.enqueue("default")
        work.using(queue="other").enqueue("other")
        wait_until(lambda: runs)
        wait_until(lambda: app.admin.why(handle.id) == "Its queue default is paused.")
        assert runs == ["other"]
        app.admin.resume("default")
        wait_until(lambda: runs == ["other", "default"])


def test_a_worker_shows_its_jobs_and_obeys_orders(app, caplog):
    gate = threading.Event()

    @app.job
    def hold_on(n):
        sidework.current().progress(1, 4)
        gate.wait()

    handle = hold_on.enqueue(7)
    caplog.set_level(logging.INFO)
    with sidework.Worker(app, tag="blue", concurrency=3):
        try:
            wait_until(
                lambda: [job for each in app.admin.processes() for job in each.jobs if job.progress]
            )
            (process,) = app.admin.processes()
            assert (process.tag, process.ours, process.busy, process.concurrency) == (
                "blue",
                True,
                1,
                3,
            )
            assert [(job.id, job.args, job.progress) for job in process.jobs] == [
                (handle.id, [7], (1, 4))
            ]
            assert [job.worker for job in app.admin.jobs("running").page().entries] == [
                process.identity
            ]
            assert app.admin.jobs("running").count() == 1
            assert app.admin.why(handle.id) == f"It is running on {process.identity}."
            assert app.admin.dump() == app.admin.quiet([process.identity]) == [process.identity]
            wait_until(lambda: "gate.wait()" in caplog.text and app.admin.processes()[0].quiet)
            assert "is quiet" in app.admin.why(hold_on.enqueue(8).id)
        finally:
            gate.set()
        app.admin.stop()
        wait_until(lambda: not app.admin.processes())


@pytest.mark.parametrize("suffix", [":work", ":workers"])
def test_rubys_processes_are_listed_and_told_only_by_name(admin, redis, suffix):
    work = {
        "a": json.dumps(
            {"queue": "default", "payload": numbered_payload(5), "run_at": 1_700_000_000}
        ),
        "b": "garbage",
    }
    register_process(redis, work=work, suffix=suffix, busy=2, rss="nan")
    (process,) = admin.processes()
    assert (process.ours, process.concurrency) == (False, 5)
    assert [job.args for job in process.jobs if job.corrupt is None] == [[5]]
    assert admin.stop() == []
    with pytest.raises(sidework.ArgumentError, match="cannot drain"):
        admin.stop([process.identity], drain=True)
    admin.quiet([process.identity])
    assert redis.lrange(f"{process.identity}-signals", 0, -1) == ["TSTP"]
    assert redis.ttl(f"{process.identity}-signals") > 0


def test_why(app, redis):
    why = app.admin.why
    first, _, third = (app.push("Job").id for _ in range(3))
    assert why(first) == "No worker serves its queue default."
    register_process(redis, beat=time.time() - 45)
    assert why(first) == "No worker serves its queue default."
    register_process(redis)
    assert why(first) == "It is next in the queue default, and is waiting for a free slot."
    assert why(third) == "It is behind 2 other jobs in the queue default."
    assert why(app.push("Job", at=datetime(2040, 1, 2, tzinfo=UTC)).id).startswith(
        "It is due at 2040-01-02 00:00:00 UTC, in"
    )
    store_payloads(redis, "retry", [failed_payload(1)])
    store_payloads(redis, "dead", [failed_payload(2), numbered_payload(3)])
    store_payloads(redis, "queued", [numbered_payload(4, expires_at=time.time() - 600)])
    redis.rpush("sidework:suspects:default", numbered_payload(5))
    redis.zadd("schedule", {numbered_payload(6): 1})
    parts = [
        "Attempt 5 is due",
        "last error was ValueError: no good.",
        "by hand",
        "expired 10 min",
        "run alone",
        "about to",
    ]
    for number, part in enumerate(parts, 1):
        assert part in why(f"{number:024x}")
    kept = app.push("Job", keep_result=60).id
    assert (app.admin.cancel(kept), why(kept)) == ("cancelled", "It was cancelled.")
    assert why("other").startswith("No such job")


def test_check_names_the_jobs_that_the_app_could_not_run(app, redis):
    @app.job(name="send", aliases=["mail"])
    def send(user: int): ...

    for name, args in [("send", [1]), ("mail", [1]), ("send", ["x"]), ("gone", [])]:
        app.push(name, args)
        app.push(name, args, delay=100)
    example = app.push("send", [1], {"usr": 2}).id
    app.push("Ruby", queue="ruby")
    store_payloads(redis, "queued", ["garbage"])
    store_payloads(redis, "dead", [numbered_payload(1, "old")])
    misfits = app.admin.check(queues=["default"])
    both = {"queued": 1, "scheduled": 1}
    assert [(each.name, each.states) for each in misfits] == [
        ("send", both),
        ("gone", both),
        ("send", {"queued": 1}),
    ]
    assert "argument user: Expected `int`" in misfits[0].problem
    assert misfits[2].example == example
    assert {each.name for each in app.admin.check(dead=True)} == {"send", "gone", "Ruby", "old"}


def levels(admin):
    return {
        finding.topic: finding.level for finding in admin.doctor() if finding.topic != "round trip"
    }


def test_doctor(admin, redis):
    assert levels(admin) == {
        "version": "ok",
        "eviction": "ok",
        "persistence": "warning",
        "memory": "ok",
        "queues": "ok",
    }
    store_payloads(redis, "queued", [numbered_payload(1)])
    redis.config_set("maxmemory-policy", "allkeys-lru")
    assert (levels(admin)["eviction"], levels(admin)["queues"]) == ("problem", "problem")
    assert "default (1 job)" in admin.doctor()[-1].text


def test_a_user_with_few_rights_gets_answers_or_an_error_and_never_a_wrong_zero(server, redis):
    redis.execute_command("ACL SETUSER ops on >pw ~* &* +@all -@dangerous")
    admin = Admin(server.url.replace("://", "://ops:pw@"))
    assert (levels(admin)["eviction"], levels(admin)["queues"]) == ("unknown", "ok")
    redis.execute_command("ACL SETUSER ops -zcard")
    with pytest.raises(sidework.Unavailable):
        admin.stats()


def test_workers_count_and_time_their_jobs(app, redis):
    @app.job(name="a.quick", retry=0, keep_result=5)
    def quick(fails):
        assert not fails

    @app.job(name="a.slow")
    async def slow():
        time.sleep(0.031)

    quick.enqueue_many((n < 3,) for n in range(50))
    slow.enqueue()
    app.push("unknown")
    sidework.Worker(app, burst=True).run()
    figures = app.admin.metrics()
    assert [(each.name, each.processed, each.failed) for each in figures] == [
        ("a.quick", 50, 3),
        ("a.slow", 1, 0),
    ]
    assert figures[1].mean >= 0.031
    assert figures[1].p99 >= figures[1].p50 >= 0.03
    assert figures == app.admin.metrics(None) == app.admin.metrics(86400)
    assert sum(job.processed for period in app.admin.timeline() for job in period.jobs) == 51
    assert all(
        redis.ttl(key) > 0
        for pattern in ("?|*", "a.*", "sidework:metrics:*")
        for key in redis.keys(pattern)
    )


def test_a_running_worker_flushes_its_counts(app):
    @app.job
    def work(): ...

    work.enqueue_many(() for _ in range(12_000))
    with sidework.Worker(app):
        wait_until(lambda: [each.processed for each in app.admin.metrics()] == [12_000])


def test_counts_go_into_the_keys_of_sidekiq_7_and_8(admin, redis):
    tally = metrics.JobCounts(2, 0.1234)
    tally.buckets.update({0: 70_000, BOUNDS.index(0.045): 3, len(BOUNDS): 1})
    for words in metrics.record(
        Keys(), datetime(2027, 1, 2, 8, 5, tzinfo=UTC).timestamp(), {"a.b": tally}
    ):
        redis.execute_command(*words)
    for key in ("j|270102|8:05", "j|270102|8:0", "j|20270102|8:5"):
        assert redis.hgetall(key) == {"a.b|p": "70006", "a.b|f": "2", "a.b|ms": "123"}
    for key in ("h|a.b-2-8:5", "a.b-02-08:5"):
        counts = redis.execute_command(
            "BITFIELD", key, *(word for i in range(26) for word in ("GET", "u16", f"#{i}"))
        )
        assert counts == [65535, 0, 3, *[0] * 22, 1]
    (figures,) = admin.metrics(None)
    assert (figures.processed, figures.p50) == (70_006, pytest.approx(0.0005, rel=0.01))
