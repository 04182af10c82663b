import json
import random
import string
import threading
from dataclasses import dataclass
from urllib.parse import quote

import pytest

import sidework
from sidework.admin import Admin
from sidework.core.masking import mask_labelled
from tests.support import wait_until
from tests.support.seeding import (
    all_entries,
    failed_payload,
    numbered_payload,
    register_process,
    store_payloads,
)


def test_secrets_are_masked_by_the_names_that_a_worker_has_published(app, admin):
    started, gate = threading.Event(), threading.Event()

    @app.job(retry=0)
    def login(user, password, options, *tokens, apiKey=None, author=None):
        started.set()
        gate.wait()
        raise ValueError(f"{password} is wrong for {user}")

    options = {"db": "postgres://me:s3cret-url@host/db", "deep": [{"client_secret": "s3cret-deep"}]}
    handle = login.enqueue(
        "ann", "s3cret-word", options, "s3cret-1", "s3cret-2", apiKey="s3cret-key", author="bo"
    )
    assert "s3cret" not in repr(app.admin.job(handle.id))
    with sidework.Worker(app):
        started.wait()
        running = wait_until(lambda: [job for process in admin.processes() for job in process.jobs])
        gate.set()
        wait_until(lambda: admin.stats().dead)
    job = admin.job(handle.id)
    assert job.args == [
        "ann",
        "***",
        {"db": "postgres://me:***@host/db", "deep": [{"client_secret": "***"}]},
        "***",
        "***",
    ]
    assert (job.kwargs, job.error_message) == (
        {"apiKey": "***", "author": "bo"},
        "*** is wrong for ann",
    )
    assert "in test_secrets" in job.traceback[0]
    dead = admin.jobs("dead")
    assert "s3cret" not in repr([running, job, dead.page(), dead.errors(), admin.why(handle.id)])
    assert admin.job(handle.id, reveal=True).args[1] == "s3cret-word"


def test_secrets_are_masked_in_queries_in_escaped_quotes_and_in_steps(app, admin):
    @app.job(retry=0)
    def fetch(url, private_key):
        job = sidework.current()
        job.step("sign", lambda: [private_key])
        job.checkpoint(private_key)
        raise ValueError(f"{private_key!r} is refused at {url}")

    handle = fetch.enqueue("https://host/a?page=2&access_token=s3cret&b=1", "s3cret\nlines")
    sidework.Worker(app, burst=True).run()
    found = admin.dossier(handle.id)
    assert (
        found.job.error_message == "'***' is refused at https://host/a?page=2&access_token=***&b=1"
    )
    assert found.steps == {"sign": ["***"]}
    assert "s3cret" not in repr(found)


@pytest.mark.parametrize("name", ["shop.login", "Shop::Login"])
def test_positional_arguments_are_masked_until_a_worker_has_named_them(app, admin, name):
    login = app.job(name=name)(lambda user, password, page=1: None)
    id = login.using(delay=1000).enqueue("ann", "s3cret", page=2).id
    assert (admin.job(id).args, admin.job(id).kwargs) == (["***", "***"], {"page": 2})
    assert admin.jobs("scheduled", text="s3cret").count() == 0
    assert admin.job(id, reveal=True).args == ["ann", "s3cret"]
    sidework.Worker(app, burst=True).run()
    assert admin.job(id).args == ["ann", "***"]
    assert admin.job(app.push(name, ["ann", "s3cret", 2, "from newer code"]).id).args == [
        "ann",
        "***",
        2,
        "***",
    ]


def test_rubys_jobs_stay_readable(app, admin, redis):
    store_payloads(
        redis, "queued", [numbered_payload(1, "Shop::Mail"), numbered_payload(2, "shop.login")]
    )
    assert [entry.args for entry in all_entries(admin.jobs("queued"))] == [[1], ["***"]]
    for_ruby, for_python = (
        app.push("Shop::Mail", [3], queue=queue).id for queue in ("ruby", "python")
    )
    register_process(redis, queues=["ruby"])
    assert (admin.job(for_ruby).args, admin.job(for_python).args) == ([3], ["***"])


def test_no_filter_matches_what_is_masked(app, admin, redis):
    @app.job(retry=0, limit=sidework.Concurrency(1, key=lambda password: password[:3]))
    def login(user, password, url, options):
        raise ValueError(f"{password} is wrong") from KeyError(password)

    for password in ("qqxw-word", "zzyv-word"):
        login.enqueue(
            "ann", password, "https://me:jjkv@host/?token=vvkj", {"deep": [{"pin": 7.0625}]}
        )
    sidework.Worker(app, burst=True).run()
    packed = json.loads(redis.zrange("dead", 0, 0)[0])["error_backtrace"]
    redis.zadd("dead", {'{"class":"login","args":["qqxw-word",NaN]}': 1})
    for guess in ("qqx", "jjk", "vvk", "7.0625", packed[10:30]):
        assert (
            all_entries(admin.jobs("dead", text=guess))
            == all_entries(admin.jobs("dead", error=guess))
            == []
        )
    assert admin.jobs("dead", text="ann", error="*** is wrong").count() == 2
    group, _ = admin.jobs("dead").errors()
    assert (group.count, group.message) == (
        admin.jobs("dead", group=group.id).count(),
        "… is wrong",
    )
    assert "qqx" not in repr([admin.job(entry.id) for entry in all_entries(admin.jobs("dead"))])


KEY = "Zq7/Xw+9 Kv'é\nJj4Yy8Qq2Wz"


@pytest.mark.parametrize(
    ("kwargs", "message", "shown"),
    [
        ({"key": {"token": KEY}}, f"bad {KEY!r}", 'bad "***"'),
        ({"token": KEY}, f"bad {json.dumps(KEY)}", 'bad "***"'),
        ({"token": KEY}, f"GET /{quote(KEY, safe='')}", "GET /***"),
        ({"token": KEY}, f"bad {KEY[:8]}...{KEY[-7:]}", "bad ***...***"),
        ({"token": KEY}, f"bad {KEY.upper()}", "bad ***"),
        ({"token": "aHVudGVyMg=="}, "bad b'hunter2'", "bad b'***'"),
        ({"password": "a b c d"}, "no password=a b c d", "no password=***"),
        ({"cvv": 123}, "123 is wrong for 41234", "*** is wrong for 41234"),
        ({"url": "redis://:p%40ss@host"}, "p@ss is wrong", "*** is wrong"),
        ({"body": '{"user": "ann", "password": "hunter2"}'}, "ann, hunter2", "ann, ***"),
        ({"rows": [*range(50), [[[[{"token": "hunter2"}]]]]]}, "hunter2", "***"),
        ({"tokens": [f"hunter{n}x" for n in range(400)]}, "bad hunter0x", "bad ***"),
        ({"tokens": {"k-41x": True}}, "bad k-41x", "bad ***"),
        (
            {},
            "Login(user='ann', password='a b', pin=12)",
            "Login(user='ann', password='***', pin=***)",
        ),
        ({}, "GET /?token=YWJj==&page=2", "GET /?token=***&page=2"),
        ({}, '{"token"=>"abc", :pin=>12}', '{"token"=>"***", :pin=>***}'),
        ({"token": "hunter2"}, "InvalidToken: token = expired", "InvalidToken: token = expired"),
    ],
)
def test_an_error_that_quotes_a_secret_in_any_form_is_masked(admin, redis, kwargs, message, shown):
    store_payloads(
        redis,
        "dead",
        [
            failed_payload(
                1, message=message, kwargs=kwargs, error_backtrace=[f"Caused by E: {message}"]
            )
        ],
    )
    (entry,) = all_entries(admin.jobs("dead"))
    job = admin.job(entry.id)
    assert (entry.error_message, job.error_message, job.traceback) == (
        shown,
        shown,
        [f"Caused by E: {shown}"],
    )
    assert admin.why(entry.id).endswith(f"{shown}.")
    assert admin.job(entry.id, reveal=True).error_message == message


@pytest.mark.parametrize("secret", [[f"hunter{n}" for n in range(600)], "hunter0" * 5000])
def test_an_error_is_masked_whole_if_there_is_too_much_to_look_for(admin, redis, secret):
    lines = ["a.py:1:in f", "Caused by E: hunter0"]
    store_payloads(
        redis,
        "dead",
        [
            failed_payload(
                1, message="bad hunter0", kwargs={"tokens": secret}, error_backtrace=lines
            )
        ],
    )
    job = admin.job(f"{1:024x}")
    assert (job.error_message, job.traceback) == ("***", ["a.py:1:in f", "***"])


def test_no_six_characters_of_a_secret_get_through_an_error(admin, redis):
    rng, secrets = random.Random(1), []
    for number in range(200):
        secrets.append(
            secret := "".join(rng.choices(string.printable + "éß漢", k=rng.choice([6, 20, 3000])))
        )
        spelt = rng.choice([str, repr, json.dumps])(secret)
        start = rng.randrange(len(spelt) // 2)
        store_payloads(
            redis,
            "queued",
            [
                failed_payload(
                    number, message=f"no {spelt[start:]} here", kwargs={"password": secret}
                )
            ],
        )
    for entry, secret in zip(all_entries(admin.jobs("queued")), secrets, strict=True):
        shown = admin.job(entry.id).error_message
        assert not [at for at in range(len(secret) - 5) if secret[at : at + 6] in shown]


def test_an_argument_that_repeats_a_later_secret_is_masked(admin, redis):
    store_payloads(
        redis,
        "queued",
        [
            numbered_payload(
                1, args=["use hunter2", {"hunter2": 4711}], meta={"pin": 4711, "pw": "hunter2"}
            )
        ],
    )
    assert all_entries(admin.jobs("queued"))[0].args == ["use ***", {"***": "***"}]


def test_a_limits_key_is_masked_like_any_value_and_wholly_if_its_source_is_unknown(
    app, admin, redis
):
    @app.job(limit=sidework.Rate(1, per=1000, key=lambda url: url))
    def fetch(url): ...

    fetch.enqueue_many([("redis://me:hunter2@host",)] * 2)
    with sidework.Worker(app):
        wait_until(admin.jobs("waiting").count)
        assert admin.limits()[0].keys[0].key == "redis://me:***@host"
    redis.delete("sidework:parameters")
    assert admin.limits()[0].keys[0].key == "***"


def test_check_does_not_quote_a_secret(app, server):
    @dataclass
    class Login:
        token: str

        def __post_init__(self):
            raise ValueError(f"{self.token} is too short")

    @app.job(name="login")
    def login(who: Login): ...

    app.push("login", [{"token": "hunter2"}])
    (misfit,) = Admin(server.url, app.definitions).check()
    assert "***" in misfit.problem
    assert "hunter2" not in misfit.problem


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("redis://me:hun@ter2@host/0", "redis://me:***@host/0"),
        ("https://me:hunter2@host?to=ann@example.com", "https://me:***@host?to=ann@example.com"),
        ("Authorization: Bearer hunter2 was refused", "Authorization: Bearer *** was refused"),
        ("authorization=Basic hunter2", "authorization=*** ***"),
        ('{"tokens": ["hun]ter2", "other"], "id": 7}', '{"tokens": ***, "id": 7}'),
        ("Login(credentials=('ann', 'hunter2'), id=7)", "Login(credentials=***, id=7)"),
        ("{'secret': {'a': 'hunter2'}, 'id': 7}", "{'secret': ***, 'id': 7}"),
        ("password=(a)hunter2 id=7", "password=*** id=7"),
    ],
)
def test_all_of_a_secret_that_a_text_points_out_is_masked(text, shown):
    assert mask_labelled(text) == shown
