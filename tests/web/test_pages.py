import html
import random
import re
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

import sidework
from sidework.web import background, charts
from sidework.web.jobs import SAMPLE
from tests.support import wait_until
from tests.support.seeding import (
    INVALID_PAYLOADS,
    STATE_KEYS,
    failed_payload,
    numbered_payload,
    register_process,
    store_payloads,
    stored_numbers,
)
from tests.web.serving import PAGE_PATHS, allow_anyone, visible_text


def links(response, mark):
    """The targets of the links whose tag has `mark` in it."""
    tags = (tag for tag in re.findall(r"<a [^>]*>", response.text) if mark in tag)
    return [
        response.url.join(html.unescape(re.search(r'href="([^"]*)"', tag)[1]))
        for tag in tags
        if "href" in tag
    ]


def test_empty_pages_say_what_to_do(client):
    said = {path: visible_text(client.get(path).raise_for_status()) for path in PAGE_PATHS}
    assert "sidework run MODULE:APP" in said[""]
    assert "sidework run MODULE:APP" in said["busy"]
    assert "using(delay=60)" in said["scheduled"]
    assert "app.periodic(" in said["periodic"]
    assert "app.batch()" in said["batches"]
    assert "Concurrency(2)" in said["limits"]


@pytest.mark.parametrize("kind", ["asgi", "wsgi"])
def test_the_prefix_alone_leads_to_the_overview(mount, kind):
    client = mount(kind, auth=allow_anyone)
    assert visible_text(client.get(str(client.base_url).rstrip("/"))).startswith("Overview")


def test_with_redis_away_every_page_says_so_and_shows_no_password(mount):
    client = mount(
        of=sidework.App("unix://:hunter2@/nonexistent/redis.sock", redis_timeout=0.05),
        auth=allow_anyone,
    )
    for response in (
        *map(client.get, (*PAGE_PATHS, "job?id=1")),
        client.post("dead", data={"action": "delete", "all": 1}),
    ):
        assert (response.status_code, visible_text(response)[:20], "hunter2" in response.text) == (
            503,
            "Redis is unavailable",
            False,
        )
    assert client.get("metrics").status_code == 503


def test_bad_input_gets_a_page_that_names_it_and_changes_nothing(client, redis):
    store_payloads(redis, "dead", [failed_payload(1)])
    for response, status, said in (
        (client.get("nothing"), 404, "no such page"),
        (client.get("static/nothing"), 404, "no such page"),
        (client.get("job?id=abc"), 404, "No such job"),
        (client.get("batches?id=abc"), 200, "no such batch"),
        (client.get("dead?cursor=x"), 400, "not a valid cursor"),
        (client.post("dead?group=", data={"action": "delete", "all": 1}), 400, "must be some text"),
        (client.get("busy?from=-1"), 400, "whole number"),
        (client.get("performance?last=1y"), 400, "1h, 24h, 7d"),
        (client.post("dead", data={"action": "burn", "all": 1}), 400, "retry, kill, delete"),
        (client.post("dead", data={"action": "delete"}), 200, "No job was selected"),
        (client.post("job", data={"action": "delete", "state": "dead"}), 200, "Deleted 0 jobs"),
        (client.post("queues", data={"action": "clear"}), 400, "Name the queue"),
        (client.post("busy", data={"action": "stop", "identity": "x"}), 400, "no process"),
        (client.post("dead", content=b"x" * (2**20 + 1)), 413, "Large"),
    ):
        assert (response.status_code, said in visible_text(response)) == (status, True), (
            visible_text(response)
        )
    assert stored_numbers(redis, "dead") == [1]


def test_no_query_and_no_entry_breaks_a_page(client, raw_redis):
    odd = [
        failed_payload(
            1,
            retry_count="x",
            enqueued_at=1e300,
            ties={"unique": 1, "batch": []},
            kwargs=[1],
            queue=7,
        )
    ]
    odd += [
        numbered_payload(2, jid=None, created_at=-1e10, error_backtrace="x"),
        numbered_payload(3, ties=[], meta="x"),
    ]
    for state in STATE_KEYS:
        store_payloads(raw_redis, state, [*INVALID_PAYLOADS, *odd])
    register_process(
        raw_redis,
        work={"a": "{", "b": '{"payload": 7, "run_at": 1e99, "progress": [1e308, 0]}'},
        rss="x",
    )
    for path in (*PAGE_PATHS, "metrics"):
        for link in links(client.get(path).raise_for_status(), "/job?"):
            assert client.get(link).status_code in (200, 404)
    chance = random.Random(1)
    names = (
        "q",
        "id",
        "queue",
        "name",
        "group",
        "cursor",
        "from",
        "searched",
        "state",
        "last",
        "self",
        "path",
    )
    values = (
        "",
        "0",
        "99999999999",
        "9" * 30,
        "-1",
        "~",
        "~0~dead",
        "inf~1~",
        "%00",
        "%ff",
        "%ED%A0%80",
        "²",
        "a:b",
    )
    for _ in range(150):
        query = "&".join(f"{name}={chance.choice(values)}" for name in chance.sample(names, 2))
        assert (
            client.get(target := f"{chance.choice((*PAGE_PATHS, 'job'))}?{query}").status_code < 500
        ), target


@pytest.mark.parametrize(
    ("state", "path"), [("queued", "queued"), ("retry", "retries"), ("dead", "dead")]
)
@pytest.mark.parametrize(("query", "step"), [("", 1), ("?q=NEEDLE", 2)])
def test_paging_shows_every_job_once(client, redis, state, path, query, step):
    store_payloads(
        redis,
        state,
        [failed_payload(n, message="hay" if n % 2 else "needle") for n in range(70)],
        spacing=0,
    )
    seen, pages = [], [path + query]
    while pages:
        page = client.get(pages[0])
        seen += [int(link.params["id"], 16) for link in links(page, "/job?")]
        pages = links(page, 'rel="next"')
    assert sorted(seen) == list(range(0, 70, step))


def test_many_processes_are_paged_with_their_own_jobs(client, redis):
    for n in range(30):
        register_process(
            redis,
            f"ruby:{n:02}:abc",
            work={"t": f'{{"payload": {numbered_payload(n, name=f"Job{n}")}}}'},
            busy=1,
        )
    first = client.get("busy")
    second = visible_text(client.get(links(first, 'rel="next"')[0]))
    assert re.findall(r"Job(\d+)", visible_text(first)) + re.findall(r"Job(\d+)", second) == list(
        map(str, range(30))
    )


def test_huge_jobs_give_small_pages(client, redis):
    big = "x" * 2**20
    store_payloads(
        redis,
        "dead",
        [failed_payload(n, args=[big]) for n in range(30)]
        + [failed_payload(99, message=big * 10, args=[big] * 5)],
    )
    listing = client.get("dead")
    assert len(links(listing, "/job?")) == 25
    assert len(listing.content) < 50_000
    assert len(client.get("errors").content) < 20_000
    assert len(client.get(links(listing, "/job?")[0]).raise_for_status().content) < 100_000


def test_errors_are_grouped_among_the_newest_until_all_are_asked_for(client, redis):
    store_payloads(
        redis, "dead", [failed_payload(n, "Old" if n < 10 else "New") for n in range(SAMPLE + 10)]
    )
    some = client.get("errors")
    assert (
        "Old" in visible_text(some),
        f"newest {SAMPLE:,} of {SAMPLE + 10:,}" in visible_text(some),
    ) == (
        False,
        True,
    )
    assert "Old no good Job 10" in visible_text(client.get(links(some, "all=1")[0]))


def test_a_row_that_no_filter_can_name_does_not_lead_to_every_job(client, redis):
    store_payloads(redis, "dead", [failed_payload(n, f"Error{n}") for n in range(1200)])
    errors = client.get("errors")
    assert "(other errors)" in visible_text(errors)
    assert [bool(link.params.get("group")) for link in links(errors, "name error")] == [True] * 99
    redis.sadd("queues", "", "mail")
    queues = client.get("queues")
    assert "(no name)" in visible_text(queues)
    assert [link.params.get("queue") for link in links(queues, 'class="name"')] == ["mail"]


def test_a_job_whose_parameters_have_no_names_yet_says_why_it_is_masked(mount, app):
    said = visible_text(
        mount(auth=allow_anyone).get("job", params={"id": app.push("shop.login", ["hunter2"]).id})
    )
    assert ("hunter2" in said, "masked until a worker" in said) == (False, True)


def test_long_work_streams_its_progress_and_then_its_outcome(client, redis, monkeypatch):
    monkeypatch.setattr(background, "STREAM_AFTER", 0)
    store_payloads(redis, "dead", [failed_payload(n) for n in range(3000)])
    redis.client_pause(500)
    response = client.post("dead", data={"action": "delete", "all": 1})
    assert response.headers["transfer-encoding"] == "chunked"
    assert visible_text(response).endswith("Deleted 3,000 jobs. Go back")


def test_the_live_chart_shows_the_rate_between_samples_and_starts_anew_after_a_reset(
    app, redis, monkeypatch
):
    sampler = charts.RateSampler()

    def sample(second, processed):
        redis.mset({"stat:processed": processed, "stat:failed": processed // 10})
        stats = app.admin.stats()
        with monkeypatch.context() as patch:
            patch.setattr(time, "monotonic", lambda: second)
            return [point[1:] for point in sampler.chart(stats).points if point]

    assert sample(100, 5000) == []
    assert sample(104, 5400) == [(100, 10), (100, 10)]
    assert sample(110, 5400)[-1] == (0, 0)
    assert sample(112, 0) == []


def test_performance_is_shown_for_all_jobs_or_one(client, app):
    app.job(lambda n: 1 / n, name="divide", retry=0).enqueue_many([(0,), (1,), (2,), (3,)])
    app.job(lambda: None, name="rest").enqueue()
    sidework.Worker(app, burst=True).run()
    assert re.search(
        "5 processed 1 failed.*divide 4 0.07 25% .* rest 1 0.02 0%",
        visible_text(client.get("performance")),
    )
    one = visible_text(client.get("performance?name=rest&last=7d"))
    assert ("Each hour 1 processed 0 failed" in one, "divide" in one) == (True, False)


def test_metrics_are_what_prometheus_reads(client, shop):
    def scrape():
        families = text_string_to_metric_families(client.get("metrics").text)
        return {
            (each.name, *each.labels.values()): each.value
            for family in families
            for each in family.samples
        }

    shop.app.admin.pause("search")
    wait_until(lambda: scrape().get(("sidework_job_processed_total", "crm.sync")) == 5)
    found = scrape()
    expected = {
        ("sidework_queue_size", "search"): 2,
        ("sidework_queue_paused", "search"): 1,
        ("sidework_queue_workers", "mail"): 1,
        ("sidework_queue_latency_seconds", "mail"): 0,
        ("sidework_jobs", "retry"): 30,
        ("sidework_jobs", "dead"): 3,
        ("sidework_slots", "busy"): 3,
        ("sidework_slots", "free"): 7,
        ("sidework_recovered_total",): 0,
        ("sidework_failed_total",): 33,
        ("sidework_job_failed_total", "billing.charge"): 3,
        ("sidework_job_duration_seconds_count", "crm.sync"): 5,
        ("sidework_job_duration_seconds_bucket", "0.01", "crm.sync"): 0,
        ("sidework_job_duration_seconds_bucket", "+Inf", "crm.sync"): 5,
    }
    assert {key: found.get(key) for key in expected} == expected
    assert found["sidework_queue_latency_seconds", "search"] > 0
    assert found["sidework_job_duration_seconds_sum", "crm.sync"] >= 0.1
    assert client.get(
        "metrics", headers={"accept": "application/openmetrics-text; version=1.0.0"}
    ).text.endswith("# EOF\n")
