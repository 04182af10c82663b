"""A search, an error group or an action reaches the jobs that were meant, and no others."""

import time
from datetime import timedelta

import pytest

import sidework
from sidework.admin import errors
from tests.support.seeding import (
    STATE_KEYS,
    all_entries,
    failed_payload,
    numbered_payload,
    store_payloads,
    stored_numbers,
)


def test_a_search_does_not_match_times_ids_or_field_names(app):
    @app.job(name="remind")
    def remind(order: int): ...

    later = remind.using(delay=timedelta(hours=1))
    digits = int(time.time()) // 100_000
    handles = [later.enqueue(order) for order in [*range(100, 200), digits]]
    for text in (
        "retry",
        "queue",
        "default",
        "jid",
        "class",
        '"',
        "[",
        ",",
        ":",
        handles[0].id[:7],
    ):
        assert app.admin.jobs("scheduled", text=text).count() == 0, text
    assert [job.id for job in all_entries(app.admin.jobs("scheduled", text=handles[5].id))] == [
        handles[5].id
    ]
    assert app.admin.jobs("scheduled", text=str(digits)).delete().moved == 1
    assert app.admin.jobs("scheduled", text="REMIND").count() == 100


def test_a_search_matches_each_value_as_it_reads(admin, redis):
    args = ["one\ntwo", 'C:\\dir "x"', {"city": "Straße", "ann@example.org": [2.5, None]}, 12, 34]
    kwargs = {"colour": "red", "password": "hunter2"}
    store_payloads(
        redis, "dead", [failed_payload(1, args=args, kwargs=kwargs, meta={"trace": "abc"})]
    )
    found = ("one\ntwo", ':\\dir "', "STRASSE", "ann@", "2.5", "red", "ValueError: no", "job")
    missed = (
        "\\n",
        "\\\\",
        '\\"',
        "city",
        "colour",
        "12,34",
        "1234",
        "abc",
        "hunter2",
        "***",
        "1700",
    )
    for text in found + missed:
        assert admin.jobs("dead", text=text).count() == (text in found), text


def test_the_members_of_a_batch_are_found_by_its_id(app):
    job = app.job(lambda n: None, name="Job")
    with app.batch() as batch:
        batch.add(job.bind(1))
    job.enqueue(batch.id)
    assert [entry.args for entry in all_entries(app.admin.jobs("queued", batch=batch.id))] == [[1]]


@pytest.mark.parametrize(
    ("error", "form", "values"),
    [
        ("RuntimeError", "HTTP {}", (401, 404, 503)),
        ("HTTPError", "HTTP Error {}: failed", (401, 404, 503)),
        ("HTTPError", "{} Client Error: x for url: https://a.example/1", (401, 404)),
        (
            "HTTPStatusError",
            "Client error '{}' for url 'https://a'",
            ("401 Unauthorized", "404 Not Found"),
        ),
        ("ClientResponseError", "{}, message='x', url='https://a'", (401, 503)),
        ("ApiError", "{}", (401, 503)),
        ("Error", "Error code: {} - overloaded", (429, 529)),
        ("Error", "upstream returned {} for order 7", (404, 503)),
        ("Error", "failed (status_code={})", (404, 503)),
        ("KeyError", "'{}'", ("email", "currency")),
        ("KeyError", 'key not found: "{}"', ("email", "currency")),
        ("AttributeError", "'NoneType' object has no attribute '{}'", ("email", "total")),
        ("ImportError", "No module named '{}'", ("a.b", "yaml")),
        ("UndefinedColumn", 'column "{}" does not exist', ("total", "user_id")),
        ("OSError", "[Errno {}] failed", (28, 111)),
        ("CalledProcessError", "Command 'x' returned non-zero exit status {}.", (1, 137)),
        ("OperationalError", '({}, "It failed for row 3")', (1062, 1213)),
        ("Error", "word " * 50 + "{}", ("refused", "closed")),
    ],
)
def test_different_errors_are_different_groups(error, form, values):
    found = {errors.digest((error, errors.pattern(form.format(value), error))) for value in values}
    assert len(found) == len(values)


@pytest.mark.parametrize(
    ("form", "values"),
    [
        ("order {} not found", (7, 404, 503, 123456)),
        ("{}", (7, 404, 503)),
        ("HTTP 503 from /orders/{0} after {0} tries", (1, 404, 503)),
        ("returned {} rows", (200, 404, 503)),
        ("no user '{}'", ("alice", "bob", "u17", "a@b.org")),
        ("'{}'", ("cus_9f8e", "cus_NffrFeUfNVqHib", "3f2a-11", "17")),
        ("lost {}", ("3fa9c1", "fadcbe", "550e8400-e29b-41d4")),
        ("invalid literal for int() with base 10: '{}'", ("abc", "x", "")),
        ("No such file or directory: '{}'", ("a.pdf", "/tmp/b")),
        (
            "expired {}",
            ("Mon, 04 Jan 2027 10:00:00 GMT", "Tue, 02 Feb 2027 11:00:01 GMT", "2027-01-04"),
        ),
        ("gave up after {}", ("900 ms", "2.5 s", "1 minute")),
        ("{} left", ("1 retry", "2 retries")),
        ("{} missing", ("1 row is", "20 rows are")),
        ("bad ids [{}]", ("1", "1, 2, 3")),
    ],
)
def test_errors_that_differ_in_ids_times_or_counts_are_one_group(form, values):
    assert (
        len(
            {
                errors.digest(("KeyError", errors.pattern(form.format(v), "KeyError")))
                for v in values
            }
        )
        == 1
    )


def test_an_action_on_a_group_takes_exactly_that_group(admin, redis):
    errors = [("HTTPError", f"HTTP {status} for order {{}}") for status in (401, 404, 503)]
    errors += [("KeyError", "'email'"), ("KeyError", "'currency'")]
    store_payloads(
        redis,
        "dead",
        [failed_payload(n, errors[n % 5][0], errors[n % 5][1].format(n)) for n in range(600)],
    )
    groups = {group.message: group for group in admin.jobs("dead").errors()}
    assert [group.count for group in groups.values()] == [120] * 5
    admin.jobs("dead", group=groups["HTTP 503 for order …"].id).retry()
    assert stored_numbers(redis, "queued") == list(range(2, 600, 5))


@pytest.mark.parametrize("state", STATE_KEYS)
def test_an_action_on_a_snapshot_spares_a_job_that_has_taken_the_place_of_another(
    admin, redis, state
):
    store_payloads(redis, state, [numbered_payload(n) for n in range(3)])
    snapshot = admin.jobs(state).snapshot()
    admin.jobs(state, ids=[f"{0:024x}"]).delete()
    late = numbered_payload(9, enqueued_at=time.time())
    redis.lpush(STATE_KEYS[state], late) if state == "queued" else redis.zadd(
        STATE_KEYS[state], {late: time.time()}
    )
    assert (snapshot.count, admin.jobs(state).delete(only=snapshot).moved) == (3, 2)
    assert stored_numbers(redis, state) == [9]


def test_an_action_is_refused_if_later_jobs_cannot_be_told_from_those_counted(admin, redis):
    store_payloads(redis, "retry", [numbered_payload(1)])
    snapshot = admin.jobs("retry").snapshot()
    store_payloads(redis, "retry", [numbered_payload(2)])
    with pytest.raises(sidework.ArgumentError, match="for 1 job, and now there are 2"):
        admin.jobs("retry").delete(only=snapshot)
    assert redis.zcard("retry") == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda admin: admin.jobs("dead", text=" \t"), "must be some text"),
        (lambda admin: admin.jobs("dead", error=" "), "must be some text"),
        (lambda admin: admin.jobs("dead", group="KeyError"), "not the id of an error group"),
        (lambda admin: admin.jobs("dead", queue="mial").delete(), "Did you mean 'mail'"),
        (lambda admin: admin.jobs("dead", name="sned_mail").retry(), "Did you mean 'send_mail'"),
        (lambda admin: admin.jobs("dead").delete(only=1), "snapshot"),
        (lambda admin: admin.clear("Default"), "Did you mean 'default'"),
        (lambda admin: admin.pause("default "), "Did you mean 'default'.*new=True"),
        (lambda admin: admin.pause(" "), "Name the queue"),
        (lambda admin: admin.resume("reprots"), "Did you mean 'reports'"),
        (lambda admin: admin.processes(only="a"), "as a list"),
    ],
)
def test_a_misspelt_or_empty_name_is_refused(admin, redis, call, message):
    store_payloads(redis, "dead", [failed_payload(1, name="send_mail", queue="mail")])
    store_payloads(redis, "queued", [numbered_payload(2)])
    admin.pause("reports")
    with pytest.raises(sidework.ArgumentError, match=message):
        call(admin)
    assert (
        stored_numbers(redis, "dead"),
        stored_numbers(redis, "queued"),
        redis.smembers("paused"),
    ) == (
        [1],
        [2],
        {"reports"},
    )


def test_a_queue_can_be_paused_before_its_first_job(admin, redis):
    for queue in ("mail-1", "mail-2", "reports"):
        admin.pause(queue)
    admin.pause("report", new=True)
    assert redis.scard("paused") == 4


def test_check_refuses_a_misspelt_queue_rather_than_pass(app, redis):
    store_payloads(redis, "queued", [numbered_payload(1)])
    for queues, message in ((["defualt"], "Did you mean 'default'"), ([], "Name each queue")):
        with pytest.raises(sidework.ArgumentError, match=message):
            app.admin.check(queues=queues)
