import json
import logging
import random
import time
from collections import Counter

import pytest

from sidework import App, ArgumentError, Concurrency, Rate, Snooze, current
from tests.support import leftovers, wait_until


class Gauge:
    """The most jobs that have run at once, by key."""

    def __init__(self, harness):
        self._harness, self._inside, self.most = harness, [], Counter()

    async def visit(self, *keys):
        self._inside += keys
        self.most |= Counter(self._inside[:])
        await self._harness.sleep(0.002)
        for key in keys:
            self._inside.remove(key)


def calls(redis, command):
    return redis.info("commandstats")[f"cmdstat_{command}"]["calls"]


def lapse(redis):
    """As if no worker had had the limits for minutes."""
    for name, size in redis.hgetall("sidework:limits").items():
        redis.hset("sidework:limits", name, f"{size.rpartition(' ')[0]} 1")


def test_concurrency_holds_over_all_workers_for_each_key_and_is_used_in_full(harness):
    @harness.job(limit=Concurrency(2, key=lambda tenant: tenant))
    async def job(tenant: str, n: int):
        await harness.record_and_block(tenant)

    harness.call(job, "enqueue_many", [(tenant, n) for tenant in "ab" for n in range(20)])
    for _ in range(3):
        harness.start_worker(concurrency=2)
    harness.wait_for_counts(waiting=36, running=4)
    wait_until(lambda: sorted(harness.seen) == list("aabb"))
    harness.release()
    harness.finish_and_check_keys()
    assert len(harness.seen) == 40


def test_jobs_with_no_retries_all_pass_one_at_a_time_in_order_and_log_nothing(harness, caplog):
    gauge = Gauge(harness)

    @harness.job(limit=Concurrency(1, key=lambda key: key), retry=0)
    async def job(key: int, n: int):
        harness.seen.append((key, n, current().attempt))
        await gauge.visit(key)

    for _ in range(3):
        harness.start_worker()
    for n in range(50):
        job.enqueue_many([(0, n), (1, n)])
    harness.finish_and_check_keys()
    assert gauge.most == {0: 1, 1: 1}
    assert sorted(harness.seen, key=lambda each: each[0]) == [
        (key, n, 1) for key in (0, 1) for n in range(50)
    ]
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.parametrize("error", [ValueError(), Snooze(0)], ids=["failed", "snoozed"])
def test_a_failed_or_snoozed_job_rejoins_at_the_back(harness, error):
    @harness.job(limit=Concurrency(1))
    async def job(n: int):
        await harness.record_and_block(n)
        if harness.first_time():
            raise error

    job.enqueue_many((n,) for n in range(3))
    harness.start_worker()
    harness.wait_for_counts(waiting=2)
    harness.release()
    harness.finish_and_check_keys()
    assert harness.seen == [0, 1, 2, 0]


@pytest.mark.parametrize(
    "limit", [Concurrency(1), [Concurrency(1), Rate(1, per=0.3)]], ids=["alone", "with a rate"]
)
def test_an_interrupted_job_keeps_its_place(harness, limit):
    @harness.job(limit=limit)
    async def job(n: int):
        await harness.record_and_block(n)

    job.enqueue_many((n,) for n in range(3))
    worker = harness.start_worker()
    harness.wait_until_seen(0)
    worker.stop()
    harness.release()
    harness.start_worker()
    harness.finish_and_check_keys()
    assert harness.seen == [0, 0, 1, 2]


def test_the_job_of_a_killed_holder_keeps_its_place_and_then_frees_it(project):
    jobs = project.write("""
        @app.job(limit=sidework.Concurrency(1), retry=0)
        def job(n):
            record("began", n)
            hold()
    """)
    jobs.job.enqueue_many((n,) for n in range(20))
    command = project.start()
    project.wait_for("began")
    command.workers()[0].kill()
    project.wait_for("began", 2)
    project.release()
    project.wait_for("began", 21)
    assert project.values("began") == [0, *range(20)]


def test_a_rate_holds_over_all_workers_and_its_backlog_neither_holds_slots_nor_spins(harness):
    @harness.job(limit=Rate(10, per=600))
    async def job(n: int):
        harness.seen.append(n)

    job.enqueue_many((n,) for n in range(1000))
    harness.recording_job.enqueue("free")
    for _ in range(3):
        harness.start_worker(concurrency=1)
    harness.wait_until_seen("free")
    harness.wait_for_counts(waiting=990, running=0, queued=0)
    assert set(harness.seen) == {*range(10), "free"}
    before = calls(harness.redis, "sismember")
    time.sleep(0.3)
    assert calls(harness.redis, "sismember") == before


def test_no_window_has_more_admissions_than_the_rate(sync_harness):
    sync_harness.app.job(lambda: None, name="job", limit=Rate(4, per=0.1, name="api")).enqueue_many(
        [()] * 30
    )
    starts = []
    with sync_harness.redis.monitor() as monitor:
        sync_harness.start_worker(), sync_harness.start_worker()
        while len(starts) < 30:
            words = monitor.next_command()["command"].split()
            if words[:2] == ["LPUSH", "sidework:starts:api|"]:
                starts.append(float(words[2]))
    assert (
        min(later - earlier for earlier, later in zip(starts, starts[4:], strict=False))
        > 0.1 - 2e-6
    )
    sync_harness.finish_and_check_keys()


def test_a_rate_admits_only_into_a_free_slot(sync_harness):
    limited = sync_harness.app.job(
        lambda: sync_harness.seen.append("limited"), name="job", limit=Rate(5, per=600, name="api")
    )
    sync_harness.app.enqueue_all(
        [
            *(sync_harness.recording_job.bind("quick") for _ in range(500)),
            sync_harness.blocking_job.bind("slow"),
            limited.bind(),
        ]
    )
    sync_harness.start_worker(concurrency=1)
    sync_harness.wait_until_seen("slow")
    sync_harness.wait_for_counts(queued=1)
    assert not sync_harness.redis.exists("sidework:starts:api|")
    sync_harness.release()
    sync_harness.wait_until_seen("limited")
    assert sync_harness.redis.llen("sidework:starts:api|") == 1


@pytest.mark.parametrize("order", [1, -1])
def test_one_tenants_backlog_does_not_hold_up_another(sync_harness, order):
    @sync_harness.job(limit=[Concurrency(1, key=lambda tenant: tenant), Concurrency(2)][::order])
    async def job(tenant: str):
        await sync_harness.record_and_block(tenant)

    job.enqueue_many([("first",), ("second",), *[("first",)] * 3000, ("third",)])
    sync_harness.start_worker()
    sync_harness.wait_for_counts(waiting=3001)
    sync_harness.release("second")
    sync_harness.wait_until_seen("third")
    assert sync_harness.seen.count("first") == 1


def test_jobs_share_a_limit_by_name_and_a_rejection_by_one_limit_takes_nothing_from_another(
    sync_harness,
):
    @sync_harness.job(limit=Concurrency(1, name="a"))
    async def needs_a():
        await sync_harness.record_and_block("a")

    @sync_harness.job(limit=Concurrency(1, name="b"))
    async def needs_b():
        await sync_harness.record_and_block("b")

    @sync_harness.job(limit=[Concurrency(1, name="a"), Concurrency(1, name="b")])
    async def needs_both():
        sync_harness.seen.append("both")

    sync_harness.app.enqueue_all([needs_b.bind(), needs_both.bind(), needs_a.bind()])
    sync_harness.start_worker()
    sync_harness.wait_until_seen("a", "b")
    sync_harness.release("b")
    sync_harness.wait_for_counts(running=1, waiting=1)
    assert "both" not in sync_harness.seen
    sync_harness.release("a")
    sync_harness.wait_until_seen("both")
    sync_harness.finish_and_check_keys()


@pytest.mark.parametrize(
    "second", [Concurrency(1, name="b"), Rate(1, per=0.03, name="b")], ids=["concurrency", "rate"]
)
def test_jobs_that_keep_each_of_its_limits_full_do_not_starve_a_job(sync_harness, second):
    first = Concurrency(1, name="a")

    def hog(name, limit, seconds):
        @sync_harness.job(name=name, limit=limit)
        async def job():
            await sync_harness.sleep(seconds)
            if not {"one way", "the other"} <= set(sync_harness.seen):
                job.enqueue()

        job.enqueue_many([()] * 3)

    hog("a", first, 0.011), hog("b", second, 0.017)
    for name, limit in {"one way": [first, second], "the other": [second, first]}.items():
        sync_harness.app.job(
            lambda name: sync_harness.seen.append(name), name=name, limit=limit
        ).enqueue(name)
    sync_harness.start_worker()
    sync_harness.wait_until_seen("one way", "the other")
    sync_harness.finish_and_check_keys()


def look_again(redis):
    """As if the limits' timers had run down."""
    for timer in redis.zrange("sidework:timers", 0, -1):
        redis.zadd("sidework:timers", {timer: 0}, xx=True)


@pytest.mark.parametrize(
    "limit", [[Concurrency(1)], [Concurrency(1), Rate(50, per=0.1)]], ids=["one", "several"]
)
@pytest.mark.parametrize("how", ["paused", "quiet", "stopped", "paused with a holder"])
def test_a_queue_that_nobody_serves_keeps_out_no_other_and_keeps_its_order(
    sync_harness, limit, how
):
    @sync_harness.job(limit=limit)
    async def job(n: int | str):
        await sync_harness.record_and_block(n)

    idle = job.using(queue="idle")
    idle.enqueue_many((n,) for n in range(30))
    worker = sync_harness.start_worker(queues=["idle"])
    sync_harness.wait_for_counts(waiting=29)
    sync_harness.wait_until_seen(0)
    sync_harness.start_worker(queues=["default"])
    job.enqueue("first")
    sync_harness.wait_for_counts(waiting=30)
    idle.enqueue(30)
    sync_harness.wait_for_counts(waiting=31)
    if "paused" in how:
        sync_harness.app.admin.pause("idle")
    if how == "quiet":
        worker.quiet()
    elif how != "paused":
        worker.stop()
    interrupted = how != "paused"
    if interrupted:
        sync_harness.wait_for_counts(running=0)
    sync_harness.release()
    wait_until(lambda: look_again(sync_harness.redis) or "first" in sync_harness.seen)
    sync_harness.wait_for_counts(running=0, queued=1)
    job.enqueue("second")  # With no timer's help.
    sync_harness.wait_until_seen("second")
    assert sync_harness.seen == [0, "first", "second"]
    assert (
        sync_harness.count_jobs("waiting", queue="idle")
        + sync_harness.count_jobs("queued", queue="idle")
        == 30 + interrupted
    )
    idle.enqueue(31)
    sync_harness.app.admin.resume("idle")
    sync_harness.start_worker(queues=["idle"])
    sync_harness.finish_and_check_keys()
    assert sync_harness.seen[3:] == list(range(not interrupted, 32))


def test_a_long_backlog_in_a_paused_queue_is_passed_over_once(sync_harness):
    @sync_harness.job(limit=[Concurrency(1), Concurrency(2)])
    async def job(name: str):
        await sync_harness.record_and_block(name)

    job.using(queue="idle").enqueue_many([("idle",)] * 2500)
    sync_harness.start_worker(queues=["idle", "default"])
    sync_harness.wait_for_counts(waiting=2499)
    sync_harness.app.admin.pause("idle")
    job.enqueue("first")
    sync_harness.wait_for_counts(waiting=2500)
    sync_harness.release()
    sync_harness.wait_until_seen("first")
    sync_harness.wait_for_counts(queued=1, running=0)
    before = calls(sync_harness.redis, "zadd")
    job.enqueue("second")
    sync_harness.wait_until_seen("second")
    assert sync_harness.seen == ["idle", "first", "second"]
    assert calls(sync_harness.redis, "zadd") - before < 100


def test_a_paused_backlog_does_not_change_wait_lists_when_its_limits_take_turns(sync_harness):
    first, second = Concurrency(1, name="a"), Concurrency(1, name="b")

    async def hold(name: str):
        await sync_harness.record_and_block(name)

    both = sync_harness.job(hold, name="both", limit=[first, second])
    hogs = [sync_harness.job(hold, name=limit.name, limit=limit) for limit in (first, second)]
    hogs[0].enqueue("hog 0")
    sync_harness.start_worker(queues=["idle", "default"])
    sync_harness.wait_until_seen("hog 0")
    both.using(queue="idle").enqueue_many((str(n),) for n in range(300))
    sync_harness.wait_for_counts(waiting=300)
    sync_harness.app.admin.pause("idle")
    for turn in range(1, 7):
        if turn == 3:
            before = calls(sync_harness.redis, "zrem")
        hogs[turn % 2].enqueue(f"hog {turn}")
        sync_harness.wait_until_seen(f"hog {turn}")
        sync_harness.release(f"hog {turn - 1}")
        sync_harness.wait_for_counts(running=1)
    assert calls(sync_harness.redis, "zrem") - before < 200
    sync_harness.release()
    sync_harness.app.admin.resume("idle")
    sync_harness.finish_and_check_keys()
    assert sync_harness.seen[7:] == list(map(str, range(300)))


def test_an_interrupted_job_that_waits_for_its_rate_keeps_its_place_through_a_pause(sync_harness):
    @sync_harness.job(limit=[Concurrency(1, name="one"), Rate(1, per=600, name="rate")])
    async def job(n: int):
        await sync_harness.record_and_block(n)

    def refill():
        sync_harness.redis.delete("sidework:starts:rate|")
        look_again(sync_harness.redis)

    job.enqueue_many([(0,), (1,)])
    worker = sync_harness.start_worker()
    sync_harness.wait_for_counts(waiting=1)
    sync_harness.wait_until_seen(0)
    worker.stop()
    sync_harness.start_worker()
    sync_harness.wait_for_counts(waiting=2)
    sync_harness.app.admin.pause("default")
    wait_until(lambda: refill() or sync_harness.count_jobs("queued"))
    sync_harness.release()
    sync_harness.app.admin.resume("default")
    wait_until(lambda: refill() or len(sync_harness.seen) == 3)
    assert sync_harness.seen == [0, 0, 1]


def test_missed_turns_are_deleted_when_no_job_waits(sync_harness):
    sync_harness.app.job(lambda: None, name="job", limit=Concurrency(1))
    sync_harness.redis.hset("sidework:turns", "gone", 1)
    sync_harness.run_burst()
    assert leftovers(sync_harness.redis) == []


def test_a_limit_with_room_costs_no_deletion_for_each_claim(sync_harness):
    sync_harness.app.job(lambda: None, name="job", limit=Concurrency(5000)).enqueue_many(
        [()] * 2000
    )
    sync_harness.run_burst()
    assert calls(sync_harness.redis, "hdel") < 2000


def test_a_job_that_has_given_its_place_to_another_queue_can_be_cancelled(sync_harness):
    @sync_harness.job(limit=Concurrency(1))
    async def job(name: str):
        await sync_harness.record_and_block(name)

    evicted = job.using(queue="idle").enqueue("evicted")
    worker = sync_harness.start_worker(queues=["idle"])
    sync_harness.wait_until_seen("evicted")
    worker.stop()
    other = job.enqueue("other")
    sync_harness.start_worker()
    sync_harness.wait_until_seen("other")
    assert other.id in sync_harness.app.admin.why(evicted.id)
    assert evicted.cancel() == "cancelled"
    sync_harness.release()
    sync_harness.finish_and_check_keys()


def test_a_backlog_under_two_limits_does_not_change_wait_lists_with_every_start(sync_harness):
    limit = [Concurrency(1), Rate(2, per=0.05)]
    job = sync_harness.app.job(lambda n: sync_harness.seen.append(n), name="job", limit=limit)
    job.enqueue_many((n,) for n in range(2000))
    sync_harness.start_worker()
    wait_until(
        lambda: sync_harness.count_jobs("waiting") > 1000 and sync_harness.count_jobs("queued") < 2
    )
    done, before = len(sync_harness.seen), calls(sync_harness.redis, "zadd")
    wait_until(lambda: len(sync_harness.seen) > done + 10)
    assert calls(sync_harness.redis, "zadd") - before < 1000
    assert sync_harness.seen[:10] == list(range(10))


@pytest.mark.parametrize("seed", range(4))
def test_any_mix_of_limits_and_removals_exceeds_none_and_strands_nothing(sync_harness, seed):
    chance, gauge = random.Random(seed), Gauge(sync_harness)
    limits = {
        "all": Concurrency(3, name="all"),
        "pair": Concurrency(2, name="pair"),
        "key": Concurrency(1, name="key", key=lambda key: key),
        "rate": Rate(10, per=0.02, name="rate"),
    }

    def define(name, names):
        @sync_harness.job(name=name, limit=[limits[each] for each in names])
        async def job(key: int):
            await gauge.visit(*(key if each == "key" else each for each in names))
            if chance.random() < 0.1:
                raise ValueError
            sync_harness.seen.append(current().id)

        return job

    jobs = [define(f"job {n}", chance.sample(list(limits), chance.randint(1, 4))) for n in range(5)]
    jobs += [job.using(queue=queue) for job in jobs for queue in "ab"]
    ids = [chance.choice(jobs).enqueue(chance.randrange(3)).id for _ in range(150)]
    doomed = chance.sample(ids, 40)
    for _ in range(2):
        sync_harness.start_worker(concurrency=4, queues=["default", "a", "b"])
    wait_until(lambda: sync_harness.seen)
    for queue in chance.choices("ab", k=4):
        sync_harness.app.admin.pause(queue)
        goal = min(len(sync_harness.seen) + 8, 70)  # The other queues have more than that.
        wait_until(
            lambda goal=goal: look_again(sync_harness.redis) or len(sync_harness.seen) >= goal
        )
        sync_harness.app.admin.resume(queue)
    sync_harness.app.admin.jobs("waiting", ids=doomed[:30]).delete()
    sync_harness.app.admin.jobs("waiting", ids=chance.sample(ids, 20)).reschedule(delay=0)
    for id in doomed[30:]:
        sync_harness.app.handle(id).cancel()
    sync_harness.finish_and_check_keys()
    assert len(sync_harness.seen) == len(set(sync_harness.seen))
    assert set(sync_harness.seen) >= set(ids) - set(doomed)
    assert gauge.most <= Counter({"all": 3, "pair": 2, "rate": 8, 0: 1, 1: 1, 2: 1})


@pytest.mark.parametrize(
    "source", ["by name", "Ruby", "Ruby with no jid", "Ruby with a number", "before the limit"]
)
def test_the_workers_registration_decides(harness, source):
    gauge = Gauge(harness)

    @harness.job(limit=Concurrency(1, key=lambda key: key), retry=0)
    async def job(key: str):
        harness.seen.append(key)
        await gauge.visit(key)

    old = App().job(lambda key: None, name="job")
    for n in range(10):
        job.enqueue("a")
        if source.startswith("Ruby"):
            jid = {"Ruby": {"jid": f"{n:024x}"}, "Ruby with a number": {"jid": n + 1}}.get(
                source, {}
            )
            harness.redis.lpush("queue:default", json.dumps({"class": "job", "args": ["a"], **jid}))
        else:
            harness.app.push("job", ["a"]) if source == "by name" else old.enqueue("a")
    harness.start_worker(), harness.start_worker()
    wait_until(lambda: len(harness.seen) == 20)
    harness.finish_and_check_keys()
    assert gauge.most == {"a": 1}


@pytest.mark.parametrize(
    "key", ['"}{', "a|b", "two\nlines", "é" * 500, "", None, 1.5, ("a", 1)], ids=ascii
)
def test_a_key_may_be_anything_that_a_job_can_take(sync_harness, key):
    @sync_harness.job(limit=[Concurrency(1, key=lambda: key), Concurrency(5)])
    async def job():
        await sync_harness.record_and_block("run")

    job.enqueue_many([()] * 3)
    sync_harness.start_worker()
    sync_harness.wait_for_counts(waiting=2)
    sync_harness.release()
    sync_harness.finish_and_check_keys()
    assert len(sync_harness.seen) == 3


def test_a_key_function_that_keeps_changing_its_mind_does_not_keep_a_job_from_running(sync_harness):
    sync_harness.app.job(
        lambda: sync_harness.seen.append("run"), name="job", limit=Concurrency(1, key=random.random)
    ).enqueue()
    sync_harness.run_burst()
    assert (sync_harness.seen, leftovers(sync_harness.redis)) == (["run"], [])


def test_waiting_jobs_are_counted_listed_and_cancellable(harness):
    @harness.job(limit=[Concurrency(1), Concurrency(2, name="other")])
    async def job(n: int):
        await harness.record_and_block(n)

    handles = [job.enqueue(n) for n in range(4)]
    harness.start_worker()
    harness.wait_for_counts(waiting=3)
    assert {each.id for each in harness.app.admin.jobs("waiting").page().entries} == {
        each.id for each in handles[1:]
    }
    assert sum(key.waiting for limit in harness.app.admin.limits() for key in limit.keys) == 3
    assert handles[0].id in harness.app.admin.why(handles[3].id)
    assert [harness.call(handles[n], "cancel") for n in (1, 3)] == ["cancelled"] * 2
    harness.release()
    harness.finish_and_check_keys()
    assert harness.seen == [0, 2]


@pytest.mark.parametrize("limit", [Rate(5, per=600, name="api"), None], ids=["raised", "removed"])
def test_a_limit_that_a_deploy_raises_or_removes_lets_its_backlog_go(sync_harness, limit):
    sync_harness.app.job(lambda: None, name="job", limit=Rate(1, per=600, name="api")).enqueue_many(
        [()] * 5
    )
    sync_harness.run_burst()
    assert sync_harness.count_jobs("waiting") == 4
    new = App()
    new.job(lambda: sync_harness.seen.append("run"), name="job", limit=limit)
    lapse(sync_harness.redis)
    sync_harness.redis.zincrby("sidework:timers", -60, "limit api|")
    sync_harness.start_worker(new)
    sync_harness.finish_and_check_keys()
    assert len(sync_harness.seen) == 4


def test_a_limit_still_holds_after_its_workers_have_long_been_away(sync_harness):
    sync_harness.app.job(
        lambda: sync_harness.seen.append("run"), name="job", limit=Rate(1, per=600, name="api")
    ).enqueue_many([()] * 5)
    sync_harness.run_burst()
    lapse(sync_harness.redis)
    sync_harness.redis.zincrby("sidework:timers", -60, "limit api|")
    sync_harness.start_worker(App(), queues=["other"])
    sync_harness.wait_for_counts(queued=4)
    sync_harness.run_burst()
    assert (sync_harness.seen, sync_harness.count_jobs("waiting")) == (["run"], 4)


def test_a_backlog_whose_queue_redis_refuses_goes_to_dead_and_does_not_stick(sync_harness):
    @sync_harness.job(limit=Concurrency(1))
    async def job():
        await sync_harness.record_and_block("run")

    job.enqueue()
    job.using(queue="broken").enqueue_many([()] * 300)
    sync_harness.start_worker(queues=["default", "broken"])
    sync_harness.wait_for_counts(waiting=300)
    sync_harness.redis.set("queue:broken", "not a list")
    sync_harness.release()
    sync_harness.wait_for_counts(dead=300, waiting=0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda job: job("a", 5), "limit takes Concurrency"),
        (lambda job: Concurrency(0), "whole number of 1"),
        (lambda job: Rate(1.5), "whole number of 1"),
        (lambda job: Rate(1, per=0), "above zero"),
        (lambda job: Rate(1, key="n"), "must be a function"),
        (lambda job: Rate(1, name="a|b"), "printable text"),
        (lambda job: job("a", Rate(1, key=lambda a, b: a)), r"the job takes \(n\)"),
        (lambda job: job("a", [Rate(1, name="x"), Rate(2, name="x")]), "twice"),
        (
            lambda job: [job("a", Rate(1, name="x")), job("b", Rate(2, name="x"))],
            "Two different limits",
        ),
    ],
)
def test_a_mistake_is_named_where_it_is_made(app, make, message):
    with pytest.raises(ArgumentError, match=message):
        make(lambda name, limit: app.job(lambda n: None, name=name, limit=limit))
