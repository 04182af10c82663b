import asyncio
import inspect
import json
import random
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import sidework
from sidework.admin import STATES, Admin, Selection
from sidework.storage.keys import Keys
from sidework.storage.store import Store
from tests.support.seeding import (
    INVALID_PAYLOADS,
    STATE_KEYS,
    all_entries,
    failed_payload,
    numbered_payload,
    store_payloads,
)


@pytest.mark.parametrize("spacing", [1, 0])
@pytest.mark.parametrize("state", STATE_KEYS)
def test_pages_return_every_job_once_in_order(admin, redis, state, spacing):
    store_payloads(redis, state, [numbered_payload(n) for n in range(1000, 2203)], spacing)
    expected = sorted(range(1000, 2203), reverse=state == "dead")
    assert admin.jobs(state).count() == 1203
    for limit in (70, 401, 5000):
        assert [entry.args[0] for entry in all_entries(admin.jobs(state), limit)] == expected
    assert [entry.args[0] for entry in all_entries(admin.jobs(state, text="7"), 7)] == [
        n for n in expected if "7" in str(n)
    ]


@pytest.mark.parametrize("state", ["retry", "dead"])
def test_the_shards_of_a_set_are_listed_as_one(redis, state):
    store, rng = Store(), random.Random(1)
    store.topology.known_shards += [Keys(shard_tag="{a}"), Keys(shard_tag="{b}")]
    scores = {n: rng.randrange(400) for n in range(2000)}
    shards = {n: rng.choice(["", "{a}", "{a}", "{b}"]) for n in scores}
    for prefix in set(shards.values()):
        redis.zadd(
            prefix + state, {numbered_payload(n): scores[n] for n in scores if shards[n] == prefix}
        )
    admin = Admin(store)
    for limit, text in [(37, None), (900, None), (11, "77")]:
        found = [entry.args[0] for entry in all_entries(admin.jobs(state, text=text), limit)]
        assert sorted(found) == [n for n in scores if not text or text in str(n)]
        assert [scores[n] for n in found] == sorted(map(scores.get, found), reverse=state == "dead")
    assert admin.jobs(state).retry().moved == admin.stats().enqueued == 2000


def test_pages_go_on_from_one_queue_to_the_next(app):
    app.job(name="Job")(lambda n: None)
    for queue in "cab":
        app.enqueue_all(app.bind("Job", [n], queue=queue) for n in range(3))
    for limit in (2, 3):
        found = [
            (entry.queue, entry.args[0]) for entry in all_entries(app.admin.jobs("queued"), limit)
        ]
        assert found == [(queue, n) for queue in "abc" for n in range(3)]
    assert app.admin.jobs("queued", queue="b").count() == 3


def test_jobs_over_a_limit_are_listed(admin, redis):
    redis.hset("sidework:waiting", mapping={n: numbered_payload(n) for n in range(700)})
    assert sorted(entry.args[0] for entry in all_entries(admin.jobs("waiting"), 33)) == list(
        range(700)
    )
    assert admin.stats().states["waiting"] == 700


def test_the_next_page_misses_nothing_after_the_first_is_deleted(admin, redis):
    store_payloads(redis, "retry", [numbered_payload(n) for n in range(6)])
    first = admin.jobs("retry").page(3)
    admin.jobs("retry", ids=[entry.id for entry in first.entries]).delete()
    assert [entry.args for entry in admin.jobs("retry").page(3, first.cursor).entries] == [
        [3],
        [4],
        [5],
    ]


def test_filters(admin, redis):
    jobs = [
        failed_payload(0, "KeyError", "'x'"),
        failed_payload(1, name="Mail", queue="low"),
        failed_payload(2, name="Mail", args=[2, 'Zoë said "hi"']),
    ]
    store_payloads(redis, "retry", jobs)

    def found(**filters):
        return [entry.args[0] for entry in all_entries(admin.jobs("retry", **filters))]

    assert found(name="Mail") == [1, 2]
    assert found(name="Mail", queue="default") == [2]
    assert found(error="keyerr") == [0]
    assert found(error="NO GOOD") == [1, 2]
    assert found(text='ZOË said "hi"') == [2]
    assert found(ids=[f"{1:024x}", "other"]) == [1]
    assert found(ids=[]) == []
    assert found(name=None) == [0, 1, 2]
    assert admin.jobs("retry", name="Mail").count() == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda admin: admin.jobs("retries"), "Did you mean 'retry'"),
        (lambda admin: admin.jobs("dead", nam="x"), "Did you mean 'name'"),
        (lambda admin: admin.jobs("dead", name=""), "must be some text"),
        (lambda admin: admin.jobs("dead", ids="abc"), "must be a list"),
        (lambda admin: admin.jobs("dead").page(0), "limit"),
        (lambda admin: admin.jobs("dead").page(5, "nan~1~dead"), "not a valid cursor"),
        (lambda admin: admin.jobs("dead").retry(rate=0), "above zero"),
        (lambda admin: admin.jobs("dead").kill(), "dead already"),
        (lambda admin: admin.jobs("dead").reschedule(), "at= or delay="),
        (lambda admin: admin.jobs("queued").retry(), "scheduled, retry or dead"),
        (lambda admin: admin.jobs("running").delete(), "Cancel it"),
        (lambda admin: admin.job(""), "handle.id"),
        (lambda admin: admin.pause(None), "Name the queue"),
        (lambda admin: admin.history(10**9), "five years"),
        (lambda admin: admin.metrics(10**8), "8 days"),
        (lambda admin: admin.stop(["nobody"]), "no process 'nobody'"),
        (lambda admin: admin.check(), "app.admin"),
    ],
)
def test_a_wrong_call_says_what_is_wrong(admin, call, message):
    with pytest.raises(sidework.ArgumentError, match=message):
        call(admin)


@pytest.mark.parametrize("state", STATE_KEYS)
def test_what_is_no_job_shows_as_such_and_can_be_deleted(admin, raw_redis, state):
    store_payloads(raw_redis, state, [*INVALID_PAYLOADS, numbered_payload(1)])
    entries = all_entries(admin.jobs(state))
    corrupt = [entry for entry in entries if entry.corrupt is not None]
    assert len(corrupt) == len(entries) - 1 == len(INVALID_PAYLOADS)
    assert sum(group.count for group in admin.jobs(state).errors()) == len(entries)
    assert admin.jobs(state, name="Job", text="1").count() == 1
    assert admin.stats().states[state] == len(entries)
    for entry in corrupt:
        assert admin.job(entry.id).corrupt is not None
        assert "not a job" in admin.why(entry.id)
        assert admin.jobs(state, ids=[entry.id]).delete().moved == 1
    assert admin.jobs(state).count() == 1


@pytest.mark.parametrize("depth", [400, 900, 5000, 50_000])
def test_a_deeply_nested_job_is_listed_whether_or_not_this_python_can_read_it(
    admin, raw_redis, depth
):
    store_payloads(
        raw_redis,
        "dead",
        [
            b'{"class":"A","jid":"deep","args":[%b{"password":"hunter2"}%b]}'
            % (b"[" * depth, b"]" * depth)
        ],
    )
    (entry,) = all_entries(admin.jobs("dead"))
    assert admin.jobs("dead", text="hunter2").count() == 0
    assert admin.job(entry.id).state == "dead"
    assert admin.jobs("dead").delete().moved == 1


FIELDS = (
    "jid queue kwargs wrapped retry_count uncounted "
    "error_class error_message error_backtrace ties meta expires_at"
)
TIMES = "created_at enqueued_at failed_at retried_at unknown_since"
ANY_JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.just(10**400)
    | st.floats(allow_nan=False)
    | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=3,
)


@settings(
    max_examples=120, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(
    st.dictionaries(st.sampled_from(f"{FIELDS} {TIMES}".split()), ANY_JSON),
    st.sampled_from(list(STATE_KEYS)),
)
def test_no_value_of_any_field_breaks_a_call_or_loses_the_job(admin, redis, fields, state):
    redis.flushall()
    store_payloads(redis, state, [numbered_payload(1, **fields)])
    (entry,) = all_entries(admin.jobs(state))
    assert admin.job(entry.id).id == entry.id
    assert admin.why(entry.id).endswith(".")
    assert admin.jobs(state).errors()[0].count == 1
    admin.jobs(state).reschedule(delay=60)
    admin.jobs("scheduled").retry()
    assert sum(admin.stats().states.values()) == 1


def test_keys_of_the_wrong_type_and_endless_scores_break_nothing(admin, redis):
    redis.sadd("queues", "odd")
    redis.sadd("processes", "text", "expired")
    redis.mset({"queue:odd": "x", "retry": "x", "text": "x", "stat:processed": "many"})
    redis.zadd(
        "schedule",
        {numbered_payload(1): "inf", numbered_payload(2): "-inf", numbered_payload(3): 1e300},
    )
    assert [
        len(all_entries(admin.jobs(state), 1)) for state in ("queued", "retry", "scheduled")
    ] == [
        0,
        0,
        3,
    ]
    assert (admin.stats().scheduled, admin.stats().processed, admin.processes()) == (3, 0, [])
    assert admin.why(f"{1:024x}") == "It is never due."


def test_a_list_shows_previews_and_one_job_shows_all(admin, redis):
    store_payloads(
        redis,
        "dead",
        [
            failed_payload(n, message="m" * 9000, args=["x" * 10**6, list(range(99))])
            for n in range(20)
        ],
    )
    entries = admin.jobs("dead").page(100).entries
    assert len(entries) == 20
    assert len(repr(entries[0])) < 1500
    assert admin.job(entries[0].id).args == ["x" * 10**6, list(range(99))]
    assert admin.jobs("dead").retry().moved == 20


def test_an_entrys_cursor_saves_the_search(admin, redis):
    store_payloads(redis, "dead", [numbered_payload(n) for n in range(30_000)])
    (entry,) = all_entries(admin.jobs("dead", text=f"{5:024x}"))
    redis.config_resetstat()
    assert admin.job(entry.id, cursor=entry.cursor).args == [5]
    assert admin.jobs("dead", ids=[entry.id], cursor=entry.cursor).delete().moved == 1
    assert redis.info("commandstats")["cmdstat_evalsha"]["calls"] < 20
    assert admin.job(f"{20_000:024x}", cursor=entry.cursor).args == [20_000]
    assert admin.job(entry.id) is None


def test_failures_are_grouped_by_error(admin, redis):
    causes = [
        ("TimeoutError", "10.0.0.{0}:443 gave no answer in {0}.5 s."),
        ("LookupError", "no user 'name{0}' (u{0}@example.org)\nmore {0}"),
        ("LookupError", "it's gone"),
    ]
    errors = [causes[n % 6 % 4 % 3] for n in range(9000)]
    jobs = [
        failed_payload(n, kind, text.format(n), name=f"Job{n % 2}")
        for n, (kind, text) in enumerate(errors)
    ]
    store_payloads(redis, "dead", jobs)
    groups = admin.jobs("dead").errors()
    assert [(group.count, group.error_class, group.message) for group in groups] == [
        (4500, "TimeoutError", "… gave no answer in … s."),
        (3000, "LookupError", "no user … (…)"),
        (1500, "LookupError", "it's gone"),
    ]
    assert groups[0].names == {"Job0": 3000, "Job1": 1500}
    assert admin.jobs("dead", group=groups[1].id).retry().moved == 3000
    assert [group.count for group in admin.jobs("dead").errors()] == [4500, 1500]


def test_endless_error_groups_take_bounded_memory(admin, redis):
    store_payloads(redis, "dead", [failed_payload(n, f"Error{n}") for n in range(1200)])
    groups = admin.jobs("dead").errors()
    assert (len(groups), groups[0].id, groups[0].count) == (1001, None, 200)


def test_an_active_job_shows_its_own_name_and_arguments(admin, redis):
    wrapper = [{"job_class": "MailJob", "arguments": [1, {"token": "abc"}]}]
    store_payloads(
        redis,
        "queued",
        [numbered_payload(1, "Sidekiq::ActiveJob::Wrapper", wrapped="MailJob", args=wrapper)],
    )
    (entry,) = all_entries(admin.jobs("queued", name="MailJob"))
    assert entry.args == [1, {"token": "***"}]


def test_every_call_has_an_async_version(admin, redis):
    for holder in (Admin, Selection):
        calls = {
            name: call
            for name, call in vars(holder).items()
            if not name.startswith("_") and name != "jobs"
        }
        async_names = {name for name, call in calls.items() if inspect.iscoroutinefunction(call)}
        assert async_names == {f"a{name}" for name in calls.keys() - async_names}
    store_payloads(redis, "dead", [failed_payload(n) for n in range(3)])

    async def main():
        assert await admin.jobs("dead").apage() == admin.jobs("dead").page()
        assert (await admin.jobs("dead").aretry()).moved == 3
        return await admin.astats()

    assert asyncio.run(main()).enqueued == 3


def test_an_empty_server_has_empty_lists(admin):
    assert [all_entries(admin.jobs(state)) for state in STATES] == [[]] * len(STATES)


def test_enqueueing_does_not_import_the_admin_api(server):
    code = (
        "import sidework, sys, json; sidework.App().push('Job'); "
        "print(json.dumps(list(sys.modules)))"
    )
    assert "sidework.admin" not in json.loads(subprocess.check_output([sys.executable, "-c", code]))
