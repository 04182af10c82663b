import json
import random
import time
from datetime import UTC, datetime, timedelta

import pytest

import sidework
from sidework.admin import actions
from tests.support import wait_until
from tests.support.keys import leftovers
from tests.support.seeding import (
    SORTED_SET_STATES,
    STATE_KEYS,
    all_entries,
    failed_payload,
    numbered_payload,
    store_payloads,
    stored_numbers,
    stored_payloads,
)

ACTIONS = {
    "retry": (lambda jobs, **more: jobs.retry(**more), "queued"),
    "reschedule": (lambda jobs, **more: jobs.reschedule(delay=200_000, **more), "scheduled"),
    "kill": (lambda jobs, **more: jobs.kill(**more), "dead"),
    "delete": (lambda jobs, **more: jobs.delete(**more), None),
}
MOVES = [
    (state, name)
    for state in STATE_KEYS
    for name in ACTIONS
    if (state, name) not in {("queued", "retry"), ("dead", "kill")}
]


@pytest.mark.parametrize(("state", "action"), MOVES)
@pytest.mark.parametrize("share", [0.002, 0.5, 1])
def test_a_move_takes_the_matching_jobs_and_leaves_the_rest_in_order(
    admin, redis, state, action, share
):
    chosen = set(random.Random(1).sample(range(1300), round(1300 * share)))
    store_payloads(
        redis,
        state,
        [numbered_payload(n, "Chosen" if n in chosen else "Other") for n in range(1300)],
    )
    act, target = ACTIONS[action]
    assert act(admin.jobs(state, name="Chosen")).moved == len(chosen)
    expected = {each: [] for each in STATE_KEYS} | {
        state: [n for n in range(1300) if n not in chosen]
    }
    if target:
        expected[target] += sorted(chosen)
    assert {each: stored_numbers(redis, each) for each in STATE_KEYS} == expected


@pytest.mark.parametrize("state", SORTED_SET_STATES)
def test_jobs_of_one_score_are_all_found(admin, redis, state):
    store_payloads(
        redis, state, [numbered_payload(n, f"Job{n % 3}") for n in range(2100)], spacing=0
    )
    assert admin.jobs(state, name="Job1").delete().moved == 700
    assert admin.jobs(state).count() == 1400


@pytest.mark.parametrize("delay", [10, 100_500, 300_000])
def test_rescheduling_within_the_schedule_moves_each_job_once(admin, redis, delay):
    store_payloads(redis, "scheduled", [numbered_payload(n) for n in range(1200)])
    at = datetime.now(UTC) + timedelta(seconds=delay)
    assert admin.jobs("scheduled").reschedule(at=at).moved == 1200
    scores = [score for _, score in redis.zrange("schedule", 0, -1, withscores=True)]
    assert len(set(scores)) == 1200
    assert scores == pytest.approx([at.timestamp()] * 1200, abs=0.01)


def test_a_rate_spreads_the_retries_over_the_schedule(admin, redis):
    store_payloads(redis, "dead", [failed_payload(n) for n in range(600)])
    assert admin.jobs("dead").retry(rate=10).moved == 600
    scores = [score for _, score in redis.zrange("schedule", 0, -1, withscores=True)]
    assert [score - scores[0] for score in scores] == pytest.approx(
        [n / 10 for n in range(600)], abs=0.001
    )
    assert scores[0] == pytest.approx(time.time(), abs=10)


def test_moves_keep_the_text_of_every_value(admin, redis):
    args = (
        '[1180591620717411303424, 1.0, -0.0, 1.0e-07, [], {}, "\\u00e9é", '
        '{"z":1,"a":{"retry_count":9}}]'
    )
    raw = (
        f'{{"class":"Ruby", "args":{args},"jid":"abc","queue":"default",'
        '"created_at":1798880650542,"x":[ ]}'
    )
    store_payloads(redis, "queued", [raw])
    admin.jobs("queued").kill()
    assert stored_payloads(redis, "dead") == [raw]
    admin.jobs("dead").reschedule(delay=60)
    admin.jobs("scheduled").retry()
    (after,) = stored_payloads(redis, "queued")
    assert f'"args":{args},' in after
    assert '"x":[ ]' in after
    assert json.loads(after) == json.loads(raw) | {
        "enqueued_at": pytest.approx(time.time(), abs=10)
    }


def test_equal_jobs_with_no_id_stay_apart(admin, redis):
    redis.sadd("queues", "other")
    redis.lpush("queue:other", *['{"class":"A","args":[]}', '{"class":"B","args":[]}'] * 400)
    assert (
        admin.jobs("queued", name="A").kill().moved
        == redis.zcard("dead")
        == redis.llen("queue:other")
        == 400
    )
    admin.jobs("dead").retry()
    assert redis.llen("queue:other") == 800


def test_a_retried_dead_job_runs_once_more(app):
    attempts = []

    @app.job(retry=1, backoff=lambda attempt, error: 1000, keep_result=60)
    def flaky():
        attempts.append(sidework.current().attempt)
        raise ValueError

    handle = flaky.enqueue()
    with sidework.Worker(app):
        wait_until(lambda: app.admin.jobs("retry").retry().moved)
        wait_until(lambda: app.admin.jobs("retry").kill().moved)
        assert (attempts, handle.status()) == ([1, 1], "dead")
        app.admin.jobs("dead").reschedule(delay=1000)
        assert handle.status() == "scheduled"


def test_a_job_that_dies_again_is_not_retried_again(app):
    runs = []

    @app.job(retry=0)
    def hopeless(n):
        runs.append(n)
        raise ValueError

    hopeless.enqueue_many((n,) for n in range(1100))
    with sidework.Worker(app):
        wait_until(lambda: app.admin.stats().dead == 1100)
        outcome = app.admin.jobs("dead").retry(
            progress=lambda *_: wait_until(lambda: app.admin.stats().dead == 1100)
        )
    assert outcome.moved == 1100
    assert sorted(runs) == sorted([*range(1100)] * 2)


def test_a_dead_job_that_a_worker_would_drop_as_expired_stays_dead(admin, redis):
    past, future = int(time.time()) - 600, time.time() + 600
    jobs = [
        failed_payload(0, expires_at=past),
        failed_payload(1, expires_at=future),
        failed_payload(2, expires_at=past, ties={"state": 1}),
    ]
    store_payloads(redis, "dead", jobs)
    assert admin.jobs("dead", ids=[f"{1:024x}"]).reschedule(delay=3600).refused == 1
    outcome = admin.jobs("dead").retry()
    assert (stored_numbers(redis, "dead"), stored_numbers(redis, "queued")) == ([0], [1, 2])
    assert "expires" in outcome.reasons[f"{0:024x}"]
    assert "expired" not in admin.why(f"{2:024x}")


def test_a_dead_job_whose_unique_key_is_held_stays_dead(app, redis):
    @app.job(unique=True)
    def sync(n): ...

    ids = []
    for _ in range(2):
        ids.append(sync.enqueue(1).id)
        app.admin.jobs("queued").kill()
    outcome = app.admin.jobs("dead").retry()
    assert (outcome.moved, outcome.refused) == (1, 1)
    assert outcome.reasons == {ids[1]: f"its unique key is held by the job {ids[0]}"}
    assert sync.enqueue(1).id == ids[0]
    app.admin.clear("default")
    app.admin.jobs("dead").delete()
    assert leftovers(redis) == []


@pytest.mark.parametrize("action", ["reschedule", "kill", "delete"])
def test_jobs_over_a_limit_leave_nothing_behind(app, redis, action):
    @app.job(limit=sidework.Rate(1, per=1000, key=lambda n: n % 2))
    def call(n): ...

    call.enqueue_many((n,) for n in range(8))
    with sidework.Worker(app):
        wait_until(
            lambda: app.admin.jobs("waiting").count() == 6 and app.admin.stats().processed == 2
        )
    assert ACTIONS[action][0](app.admin.jobs("waiting")).moved == 6
    for state in SORTED_SET_STATES:
        app.admin.jobs(state).delete()
    assert leftovers(redis) == []


def test_what_cannot_be_queued_stays_and_says_why(admin, redis):
    redis.set("queue:odd", "text")
    store_payloads(
        redis, "dead", [numbered_payload(1, queue="odd"), "garbage", numbered_payload(3)]
    )
    outcome = admin.jobs("dead").retry()
    assert (outcome.moved, outcome.refused, redis.zcard("dead")) == (1, 2, 2)
    assert "WRONGTYPE" in outcome.reasons.pop(f"{1:024x}")
    assert "not a job" in outcome.reasons.popitem()[1]


@pytest.mark.parametrize(("action", "target"), [("kill", "dead"), ("reschedule", "schedule")])
def test_a_destination_that_redis_refuses_loses_nothing(admin, redis, action, target):
    redis.set(target, "text")
    store_payloads(redis, "queued", [numbered_payload(n) for n in range(3)])
    with pytest.raises(sidework.Unavailable, match="WRONGTYPE"):
        ACTIONS[action][0](admin.jobs("queued"))
    assert stored_numbers(redis, "queued") == [0, 1, 2]


@pytest.mark.parametrize("seed", range(6))
def test_a_queue_that_changes_meanwhile_is_swept_whole(admin, redis, seed):
    rng, claimed = random.Random(seed), []
    store_payloads(redis, "queued", [numbered_payload(n, f"Job{n % 2}") for n in range(4000)])

    def meddle(*_):
        claimed.extend(redis.rpop("queue:default", rng.randint(1, 400)) or [])
        redis.rpush(
            "queue:default",
            *(numbered_payload(rng.getrandbits(60), "Back") for _ in range(rng.randint(1, 400))),
        )
        redis.lpush(
            "queue:default",
            *(numbered_payload(rng.getrandbits(60), "New") for _ in range(rng.randint(1, 900))),
        )

    moved = admin.jobs("queued", name="Job1").kill(progress=meddle).moved
    left = stored_numbers(redis, "queued")
    assert moved == redis.zcard("dead")
    assert not [n for n in left if n < 4000 and n % 2]
    everywhere = [
        *left,
        *stored_numbers(redis, "dead"),
        *(json.loads(raw)["args"][0] for raw in claimed),
    ]
    assert sorted(n for n in everywhere if n < 4000) == list(range(4000))


def test_deep_in_a_queue_that_moves_few_calls_take_many_jobs_and_keep_the_order(admin, redis):
    store_payloads(
        redis,
        "queued",
        [numbered_payload(n, "Other" if n < 30_000 or n % 5 else "Chosen") for n in range(45_000)],
    )
    claimed = []
    jobs = admin.jobs("queued", name="Chosen")
    assert (
        jobs.kill(progress=lambda *_: claimed.extend(redis.rpop("queue:default", 7))).moved == 3000
    )
    assert stored_numbers(redis, "dead") == list(range(30_000, 45_000, 5))
    assert stored_numbers(redis, "queued") == [
        n for n in range(len(claimed), 45_000) if n < 30_000 or n % 5
    ]
    assert redis.info("commandstats")["cmdstat_lrem"]["calls"] <= 14


def test_jobs_that_change_position_between_the_read_and_the_move_take_no_other_with_them(
    admin, redis, monkeypatch
):
    store_payloads(redis, "queued", [numbered_payload(n) for n in range(4)])
    identity = actions._identity

    def give_back_in_another_order(place, head):
        if head.jid == f"{0:024x}":
            redis.delete("queue:default")
            store_payloads(
                redis,
                "queued",
                [
                    numbered_payload(0),
                    numbered_payload(9, "Other"),
                    numbered_payload(2),
                    numbered_payload(1),
                ],
            )
        return identity(place, head)

    monkeypatch.setattr(actions, "_identity", give_back_in_another_order)
    assert admin.jobs("queued", name="Job").kill().moved == 3
    assert (stored_numbers(redis, "queued"), sorted(stored_numbers(redis, "dead"))) == (
        [9],
        [0, 1, 2],
    )


def test_a_job_is_either_run_or_killed_when_a_worker_races_the_operator(app):
    runs = []

    @app.job
    def work(n):
        runs.append(n)

    work.enqueue_many((n,) for n in range(20_000))
    with sidework.Worker(app):
        moved = app.admin.jobs("queued", text="55").kill().moved
        wait_until(lambda: len(runs) + moved >= 20_000)
    assert sorted(runs + [entry.args[0] for entry in all_entries(app.admin.jobs("dead"))]) == list(
        range(20_000)
    )


def test_clear_removes_the_jobs_that_were_there_and_then_the_queue(app, redis):
    app.enqueue_all(app.bind("Job", [n]) for n in range(1200))
    assert app.admin.clear("default", progress=lambda *_: app.push("Late", [0])).moved == 1200
    assert {entry.name for entry in all_entries(app.admin.jobs("queued"))} == {"Late"}
    app.admin.clear("default")
    assert app.admin.queues() == []


@pytest.mark.server("--maxmemory", "20mb")
def test_a_full_server_can_be_emptied(admin, redis):
    store_payloads(redis, "dead", [numbered_payload(n) for n in range(100)])
    redis.config_set("maxmemory", 1)
    assert (
        admin.stats().dead
        == len(all_entries(admin.jobs("dead")))
        == admin.jobs("dead").delete().moved
        == 100
    )
