"""Options and URLs. None of this needs a server."""

import builtins
import pickle
import traceback
from datetime import UTC, datetime, timedelta
from math import inf, nan

import pytest

import sidework
from sidework import App, ArgumentError


def send(): ...


def refusal(attempt, *args, **kwargs):
    with pytest.raises(ArgumentError) as caught:
        attempt(*args, **kwargs)
    return str(caught.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_payloads": 1}, "Did you mean 'max_payload'?"),
        ({"timeout": 1}, "Did you mean 'redis_timeout'?"),
        ({"uri": "unix:///redis.sock"}, "Did you mean 'url'?"),
        ({"max_payload": "1mb"}, "max_payload must be a whole number"),
        ({"redis_timeout": 0}, "redis_timeout must be above zero"),
    ],
)
def test_wrong_app_option(options, message):
    assert message in refusal(App, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"retries": 3}, "Did you mean 'retry'?"),
        ({"max_retries": 3}, "Did you mean 'retry'?"),
        ({"retry": -1}, "retry must be a whole number of 0 or more"),
        ({"queue": "a b"}, "queue must be"),
        ({"timeout": nan}, "timeout must be a number"),
        ({"backoff": 5}, "backoff must be a function"),
        ({"aliases": "old"}, "such as ['old']"),
        ({"name": ""}, "name must be printable"),
        ({"delay": 5}, "Give delay= to job.using(...)"),
        ({"bind": True}, "sidework.current()"),
    ],
)
def test_wrong_job_option(options, message):
    assert message in refusal(App().job, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dealy": 5}, "Did you mean 'delay'?"),
        ({"countdown": 5}, "Did you mean 'delay'?"),
        ({"time_limit": 5}, "Give timeout= to @app.job(...)"),
        ({"priority": 5}, "a queue of their own"),
        ({"keep_result": datetime.now(UTC)}, "the time that is left"),
        *(({"delay": value}, "delay must be a number") for value in (nan, -inf, "5", True)),
        ({"delay": inf}, "over 30 years"),
        ({"delay": 1.9e9}, "pass a datetime"),
        ({"delay": datetime.now(UTC)}, "use at="),
        ({"at": timedelta(1)}, "use delay="),
        ({"at": datetime(2030, 1, 1)}, "no time zone"),
        ({"at": datetime.now(UTC), "delay": 1}, "Give one of them"),
        ({"delay": 60, "expires": 30}, "expire before it is due"),
        ({"expires": nan}, "expires must be a number"),
        ({"queue": None}, "queue must be"),
        ({"meta": {"n": nan}}, "meta['n']: JSON has no NaN"),
    ],
)
def test_wrong_enqueue_option(options, message):
    app = App()
    assert message in refusal(app.job(send).using, **options)
    assert message in refusal(app.push, "Ruby", **options)


def test_wrong_push():
    app = App()
    assert "[value]" in refusal(app.push, "Ruby", "text")
    assert "strings for keys" in refusal(app.push, "Ruby", [], {1: 2})
    assert "Ruby: argument args[1]: the set" in refusal(app.push, "Ruby", [1, {2}])
    assert "name must be" in refusal(app.push, 7)


def test_what_cannot_be_a_job():
    def generator():
        yield

    app = App()
    assert "name=" in refusal(app.job, "a name")
    assert "name=" in refusal(app.job, lambda: None)
    assert "Remove the yield" in refusal(app.job, generator)


def test_two_jobs_cannot_share_a_name_or_an_alias():
    app = App()
    app.job(name="new", aliases=["old"])(send)
    for options in ({"name": "new"}, {"name": "old"}, {"name": "other", "aliases": ["old"]}):
        assert "Two jobs go by the name" in refusal(app.job(**options), send)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("", "redis://[user:password@]host"),
        (":hunter2@db.invalid:6379", "does not start with a scheme"),
        ("reddis://:hunter2@db.invalid", "Did you mean 'redis"),
        (b"redis://:hunter2@db.invalid", "must be text"),
        ("redis://:hunter2@db.invalid:port", "no valid host and port"),
        ("redis://:hunter2@db.invalid:0", "no valid host and port"),
        ("redis://:hunter2@db..invalid", "no valid host and port"),
        ("redis://:hunter2", "no valid host and port"),
        *((f"redis://:hunter2{mark}x@db.invalid", "percent-encode") for mark in "/?#["),
        ("redis://user:1/hunter2@db.invalid", "percent-encode"),
        ("redis://hunter2@db.invalid", "follows a colon"),
        ("redis://:hunter2@db.invalid/jobs", "by number"),
        ("redis://db.invalid/1?db=2", "Keep one"),
        ("redis://db.invalid?password=hunter2", "//user:password@"),
        ("redis://db.invalid?socket_timeout=5", "redis_timeout"),
        ("redis://db.invalid?ssl_cert_reqs=none", "rediss://"),
        ("rediss://db.invalid?ssl_cert_req=none", "Did you mean 'ssl_cert_reqs'?"),
        ("rediss://db.invalid?ssl_cert_reqs=no", "Did you mean 'none'?"),
        ("rediss://db.invalid?ssl_ca_certs=/nonexistent.pem", "not a file"),
        (f"rediss://db.invalid?ssl_keyfile={__file__}", "no ssl_certfile"),
        ("unix://run/redis.sock", "three slashes"),
    ],
)
def test_wrong_url_is_explained_without_its_password(url, message):
    with pytest.raises(ArgumentError) as caught:
        App(url)
    assert message in str(caught.value)
    assert "hunter2" not in str(caught.value)
    assert caught.value.__context__ is None or caught.value.__suppress_context__


def test_wrong_url_from_the_environment_names_the_variable(monkeypatch):
    monkeypatch.setenv("REDIS_URL", "db.invalid")
    assert refusal(App).startswith("$REDIS_URL")


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("valkey://user:hunter2@db.invalid:7000/3\n", "valkey://db.invalid:7000/3"),
        ("redis://:hunter2@hunter2@[2001:db8::1]?db=2", "redis://[2001:db8::1]/2"),
        ("unix://:hunter2@/nonexistent.sock?db=1", "unix:///nonexistent.sock?db=1"),
    ],
)
def test_app_shows_its_server_and_no_password(url, shown):
    assert repr(App(url)) == f"<App {shown}>"


@pytest.mark.parametrize(
    ("owner", "name", "hint"),
    [
        ("job", "delay", "job.enqueue("),
        ("job", "send", "job.enqueue("),
        ("job", "apply_async", "job.using("),
        ("app", "task", "@app.job"),
        ("app", "actor", "@app.job"),
        ("app", "enqueue", "job.enqueue("),
        ("handle", "get", "handle.result("),
    ],
)
def test_another_systems_name_says_what_to_write(owner, name, hint):
    app = App()
    subject = {"app": app, "job": app.job(send), "handle": app.handle("abc")}[owner]
    with pytest.raises(AttributeError) as caught:
        getattr(subject, name)
    assert hint in str(caught.value) and name not in dir(subject)


def test_another_systems_name_can_still_be_given_a_meaning():
    job = App().job(send)
    job.delay = job.bind
    assert job.delay().args == ()


def test_push_of_a_function_points_to_its_enqueue():
    app = App()
    assert "Write send.enqueue(" in refusal(app.push, app.job(send), [])
    assert "@app.job, and write send.enqueue(" in refusal(app.push, send, [])


def test_hook_with_other_parameters():
    assert "A hook for 'error' is called as hook(context, error)" in refusal(
        App().on("error"), send
    )


def test_plain_call_with_options_for_an_enqueue_is_refused():
    ran = []
    job = App().job(lambda text: ran.append(text), name="greet")
    assert "Add .enqueue(" in refusal(job.using(delay=5), "later")
    job("now")
    assert ran == ["now"]


def test_traceback_has_the_documented_name_of_an_error(tmp_path):
    with pytest.raises(sidework.Unavailable) as caught:
        App(f"unix://{tmp_path}/none.sock").push("job")
    assert (
        traceback.format_exception_only(caught.value)[0].partition(":")[0].endswith(".Unavailable")
    )
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), copy.args, vars(copy)) == (
        type(caught.value),
        caught.value.args,
        vars(caught.value),
    )


def test_every_error_goes_by_a_name_that_users_can_catch():
    kinds = [sidework.Error]
    for kind in kinds:
        kinds += [
            each for each in kind.__subclasses__() if not each.__module__.startswith("tests.")
        ]
        assert issubclass(
            kind,
            getattr(builtins if kind.__module__ == "builtins" else sidework, kind.__qualname__),
        )
