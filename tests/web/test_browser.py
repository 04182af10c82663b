import json
import re
import time
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

import sidework
from sidework import web
from tests.support import wait_until
from tests.support.seeding import (
    STATE_KEYS,
    failed_payload,
    numbered_payload,
    register_process,
    store_payloads,
    stored_numbers,
)
from tests.web.browser import chromium
from tests.web.serving import PAGE_PATHS, allow_anyone, serve_asgi, serve_wsgi, start_web_command

pytestmark = pytest.mark.browser
expect.set_options(timeout=20_000)


def at_the_root_and_under(mount):
    return pytest.mark.parametrize("url", ["command", mount], indirect=True)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def url(request, app, project, stack):
    kind = getattr(request, "param", "asgi")
    if kind == "command":
        return start_web_command(project)[1]
    return stack.enter_context(
        serve_asgi(web.asgi(app, auth=allow_anyone))
        if kind == "asgi"
        else serve_wsgi(web.wsgi(app, auth=allow_anyone))
    )


@pytest.fixture
def page(browser, url):
    """A browser page that accepts every dialog.

    It fails the test on any error, and on any request outside the dashboard.
    """
    with browser.new_context(base_url=url, timezone_id="Asia/Tokyo", locale="en-GB") as context:
        page = context.new_page()
        page.faults, page.questions, page.agrees = [], [], True

        def answer(dialog):
            page.questions.append(dialog.message)
            dialog.accept() if page.agrees else dialog.dismiss()

        page.on("dialog", answer)
        page.on(
            "console",
            lambda line: line.type in ("error", "warning") and page.faults.append(line.text),
        )
        page.on("pageerror", lambda error: page.faults.append(error))
        page.on(
            "request",
            lambda request: request.url.startswith(url) or page.faults.append(request.url),
        )
        yield page
        assert page.faults == []


def press(page, label, said, row=None):
    within = page.locator("tr", has_text=row).first if row else page
    with page.expect_navigation():
        within.get_by_role("button", name=label, exact=True).first.click()
    expect(page.locator(".notice[role=status]")).to_contain_text(said)


def follow(page, link):
    with page.expect_navigation():
        page.locator("main").get_by_role("link", name=link).first.click()


def search(page, text):
    page.keyboard.press("/")
    page.keyboard.type(text)
    with page.expect_navigation():
        page.keyboard.press("Enter")


@at_the_root_and_under("asgi")
def test_every_page_shows_what_real_workers_did_and_fits_a_phone(page, shop):
    wait_until(lambda: len(shop.app.admin.metrics()) == 5)
    shown = {
        "": r"No worker serves search.*Busy\s*3\s*of 10 slots.*Retries\s*30.*33 failed",
        "performance": (
            r"33 failed.*hooks.deliver\s+30\s+0.5\s+100%"
            r".*crm.sync\s+5\s+0.08\s+0%\s+[\d.]+ m?s"
        ),
        "busy": r"3 / 10.*reports.export\s+\"acme\"\s+[\d.]+%",
        "queues": r"search\s+No worker\s+2\s",
        "queued": r"search.reindex\s+\"products\".*\"customers\"",
        "waiting": r"crm.sync.*1.5 of 5",
        "scheduled": r"5201, \"customer1@example.com\"\s+mail\s+in (89|90) min",
        "retries": r"TimeoutError\s*No answer from.*1.25 of 30",
        "dead": r"4812, \"\*\*\*\", cents=2999",
        "errors": r"No answer from … within … s\s+hooks.deliver\s+20",
        "batches": r"Chain, at stage 2 of 3.*January's invoices\s+Stalled.*12 / 15",
        "periodic": r"images.resize.*0 9 \* \* MON \(Europe/Berlin\)",
        "limits": r"5 / 5\s+3.*globex\s+2 / 2\s+2.*Unique keys 2",
    }
    page.set_viewport_size({"width": 360, "height": 700})
    for path in PAGE_PATHS:
        page.goto(path or ".")
        expect(page.locator("main")).to_contain_text(re.compile(shown[path], re.S))
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path

    page.goto("dead")
    follow(page, "billing.charge")
    for text in (
        "It is dead",
        'card_token = "***"',
        "in charge: raise CardDeclined",
        "reserve stock",
        "Cursor481",
    ):
        expect(page.locator("main")).to_contain_text(text)
    assert "tok_9f8e7d6c" not in page.content()


@at_the_root_and_under("wsgi")
def test_jobs_are_moved_by_selection_by_search_by_error_and_from_their_own_page(page, redis):
    store_payloads(
        redis,
        "retry",
        [failed_payload(n, "Odd" if n % 2 else "Even", f"shard {n % 3}") for n in range(60)],
    )
    store_payloads(redis, "scheduled", [numbered_payload(100)])
    page.goto("retries")
    expect(page.get_by_role("button", name="Delete")).to_be_disabled()
    follow(page, "Next")
    for box in page.locator("tbody [name=id]").all()[1:3]:
        box.check()
    press(page, "Retry now", "Enqueued 2 jobs.")
    assert stored_numbers(redis, "queued") == [26, 27]

    search(page, "shard 0")
    page.get_by_label("All that match").check()
    press(page, "Kill", "Killed 19 jobs.")
    assert stored_numbers(redis, "dead") == [n for n in range(0, 60, 3) if n != 27]

    page.goto("errors")
    follow(page, "Odd")
    page.get_by_label("Select this page").check()
    press(page, "Delete", "Deleted 20 jobs.")
    assert page.questions[-1] == "Delete 20 jobs, Job(1), Job(5), Job(7) and 17 more, permanently?"
    assert stored_numbers(redis, "retry") == [n for n in range(0, 60, 2) if n % 3 and n != 26]

    page.goto("scheduled")
    follow(page, "Job")
    press(page, "Run now", "Enqueued 1 job.")
    page.get_by_label("Find a job by id").fill(f" {100:024x} ")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    expect(page.locator("#why")).to_have_text("No worker serves its queue default.")
    press(page, "Delete", "Deleted 1 job.")
    assert stored_numbers(redis, "queued") == [26, 27]


@at_the_root_and_under("asgi")
def test_queues_batches_periodic_calls_locks_and_processes_obey_their_buttons(page, shop):
    admin = shop.app.admin
    page.goto("queues")
    press(page, "Pause", "Paused the queue mail.", row="mail")
    page.goto("periodic")
    press(page, "Run now", "Enqueued the job", row="mail.send_receipt")
    assert admin.jobs("queued", queue="mail").page().entries[0].args == [0, "audit@example.com"]
    page.goto("queues")
    press(page, "Resume", "Resumed the queue mail.")
    wait_until(lambda: admin.jobs("queued", queue="mail").count() == 0)

    page.goto("limits")
    press(page, "Free", "Freed")
    follow(page, admin.locks().holders[0])
    press(page, "Free its unique key", "Freed")
    assert admin.locks().total == 0
    page.goto("queues")
    press(page, "Clear", "Deleted 2 jobs.", row="search")

    page.goto("batches")
    press(page, "Cancel", "The batch is now cancelled.", row="January")
    page.goto("busy")
    follow(page, "reports.export")
    expect(page.locator("dl")).to_contain_text(re.compile(r"Progress.*%.*Started", re.S))
    press(page, "Cancel", "told to stop")
    press(page, "Quiet", "Told 1 process to take no more jobs.")
    expect(page.locator("#processes .badge", has_text="Quiet")).to_be_visible()
    press(page, "Stop all", "Told 1 process to stop.")
    assert shop.pool.wait() == 0


def test_saying_no_changes_nothing_and_nor_does_enter_on_a_checkbox(page, redis):
    store_payloads(redis, "dead", [failed_payload(n) for n in range(30)])
    page.goto("dead")
    page.agrees = False
    page.get_by_label("All 30").check()
    page.keyboard.press("Enter")
    for label in ("Delete", "Retry now"):
        page.get_by_role("button", name=label).click()
    assert page.questions == [
        "Delete all 30 jobs in Dead permanently?",
        "Retry now: all 30 jobs in Dead?",
    ]
    assert redis.zcard("dead") == 30


def test_with_no_script_a_change_takes_a_tick(browser, url, redis):
    store_payloads(redis, "dead", [failed_payload(1)])
    with browser.new_context(base_url=url, java_script_enabled=False) as context:
        page = context.new_page()
        page.goto("dead")
        page.get_by_label("All 1").check()
        page.get_by_role("button", name="Delete").click()
        page.locator("noscript input").check()
        assert redis.zcard("dead") == 1
        press(page, "Delete", "Deleted 1 job.")


def test_a_button_that_a_refresh_has_brought_works(page, redis):
    page.goto("queues")
    store_payloads(redis, "queued", [numbered_payload(1)])
    press(page, "Pause", "Paused the queue default.")


def test_a_refresh_brings_new_jobs_but_never_drops_a_selection_made_by_keyboard(page, redis):
    store_payloads(redis, "dead", [failed_payload(1), failed_payload(2)])
    page.goto("dead")
    for key in "jjx":
        page.keyboard.press(key)
    page.locator("h1").click()
    redis.zadd("dead", {failed_payload(3): time.time()})
    expect(page.locator("#count-dead")).to_have_text("3")
    expect(page.locator("#live")).to_have_text("Held")
    expect(page.locator("tbody :checked")).to_have_value(f"{1:024x}")

    page.locator("tbody :checked").click()
    page.mouse.move(0, 0)
    expect(page.locator("tbody tr")).to_have_count(3)
    expect(page.locator("#live")).to_have_text("Live")


def test_a_long_search_goes_on_by_itself(page, redis):
    store_payloads(
        redis,
        "dead",
        [failed_payload(n, message="hay" if n % 20_000 else "needle") for n in range(60_000)],
    )
    page.goto("dead?q=needle")
    expect(page.locator("footer")).to_have_text("3 found in 60,000 of 60,000 jobs")
    page.get_by_label("Select this page").check()
    press(page, "Delete", "Deleted 3 jobs.")
    page.goto("dead?q=needle")
    expect(page.get_by_text("No job matches")).to_be_visible()


def test_markup_from_redis_or_the_address_is_shown_as_text(page, redis, app):
    bait = "\"'></title><u id=bait>{{7*7}}</u>"
    fields = {
        "args": [bait, {bait: bait}],
        "kwargs": {bait: 1},
        "queue": bait,
        "jid": bait,
        "error_backtrace": [bait],
    }
    job = failed_payload(1, bait, bait, name=bait, **fields, **{bait: bait})
    for state in STATE_KEYS:
        store_payloads(redis, state, [job, bait])
    redis.sadd("queues", bait)
    redis.hset(f"sidework:metrics:60:{int(time.time()) // 60 * 60}", f"{bait}|f", 1)
    redis.hset(f"it-{bait}", mapping={f"step:{bait}": json.dumps(bait), "c": json.dumps(bait)})
    info = json.dumps({"hostname": bait, "tag": bait, "queues": [bait]})
    register_process(
        redis, bait, work={"t": json.dumps({"payload": job, "queue": bait})}, info=info, busy=1
    )

    limited = app.job(
        lambda text: None, name="limited", limit=sidework.Rate(1, per=600, key=str, name="rate")
    )
    app.periodic(limited.bind(bait), "@yearly")
    with app.batch(description=bait) as batch:
        batch.add_many(limited.using(queue="own"), [(bait,)] * 2)
    with sidework.Worker(app, queues=["own"]):
        wait_until(lambda: app.admin.periodic() and app.admin.stats().states["waiting"])

    text = quote(bait)
    for path in (
        *PAGE_PATHS[1:],
        ".",
        f"job?id={text}",
        f"dead?q={text}&queue={text}",
        f"performance?name={text}",
    ):
        page.goto(path)
        expect(page.locator("main")).to_contain_text("<u id=bait>{{7*7}}</u>")
        assert page.locator("u").count() == 0, path
    page.goto("queues")
    press(page, "Pause", bait, row="bait")
    assert redis.smembers("paused") == {bait}


def test_times_are_in_the_readers_zone_and_the_theme_follows_the_system_until_it_is_chosen(
    page, redis
):
    redis.zadd("schedule", {numbered_payload(1): 4_102_444_800})  # The year 2100 begins in UTC.
    page.goto(f"job?id={1:024x}")
    expect(page.locator("dd time")).to_contain_text("1 Jan 2100, 09:00:00")

    light, dark = "rgb(246, 246, 244)", "rgb(17, 20, 19)"
    expect(page.locator("body")).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", dark)
    page.get_by_label("Switch between light and dark").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", light)


def middle(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def button_in(page, row, label):
    return page.locator("tr", has_text=row).get_by_role("button", name=label, exact=True)


def register_ours(redis, host):
    info = {"hostname": host, "pid": 1, "version": "sidework 1", "queues": ["default"]}
    register_process(redis, f"{host}:1:abc", info=json.dumps(info))


def test_a_refresh_leaves_the_button_under_the_pointer_and_stop_all_means_those_counted(
    page, redis
):
    for host in ("host-b", "host-c"):
        register_ours(redis, host)
    page.goto("busy")
    point = middle(button_in(page, "host-c", "Stop"))
    page.mouse.move(*point)
    register_ours(redis, "host-a")
    expect(page.locator("#live")).to_have_text("Held")
    with page.expect_navigation():
        page.mouse.click(*point)
    assert page.questions == ["Stop the process host-c:1:abc, which is running 0 jobs?"]
    expect(page.locator(".outcome")).to_have_text("host-c:1:abc: Told 1 process to stop.")
    assert redis.keys("*-signals") == ["host-c:1:abc-signals"]

    page.get_by_role("button", name="Stop all").hover()
    register_ours(redis, "host-d")
    press(page, "Stop all", "Told 3 processes to stop.")
    assert page.questions[-1].startswith("Stop 3 sidework processes (host-a:1:abc, ")
    assert not redis.exists("host-d:1:abc-signals")


def test_stats_stay_live_under_the_pointer_and_clear_spares_later_jobs(page, redis):
    store_payloads(redis, "queued", [numbered_payload(1)])
    page.goto("queues")
    button_in(page, "default", "Clear").hover()
    store_payloads(redis, "queued", [numbered_payload(2)])
    expect(page.locator("tbody .figure").first).to_have_text("2")
    page.locator("#live").click()
    store_payloads(redis, "queued", [numbered_payload(3)])
    press(page, "Clear", "Queue default: Deleted 2 jobs.")
    assert page.questions == ["Delete the queue default and its 2 jobs permanently?"]
    assert stored_numbers(redis, "queued") == [3]


@pytest.mark.parametrize("gap", [0, 250])
@pytest.mark.parametrize("touch", [False, True])
def test_a_double_press_is_one_action_and_its_notice_moves_nothing(browser, url, redis, touch, gap):
    redis.sadd("queues", *(f"q{n:02}" for n in range(40)))
    phone = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}
    with browser.new_context(base_url=url, **(phone if touch else {})) as context:
        page, posts = context.new_page(), []
        page.on("request", lambda request: request.method == "POST" and posts.append(request))
        page.goto("queues")
        button_in(page, "q20", "Pause").evaluate(
            "button => button.scrollIntoView({block: 'center'})"
        )
        point, clear = (
            middle(button_in(page, "q20", "Pause")),
            middle(button_in(page, "q20", "Clear")),
        )
        for _ in range(2):
            page.touchscreen.tap(*point) if touch else page.mouse.click(*point)
            page.wait_for_timeout(gap)
        expect(page.locator(".outcome")).to_have_text("Paused the queue q20.")
        expect(button_in(page, "q20", "Resume")).to_have_css("pointer-events", "auto")
        assert middle(button_in(page, "q20", "Clear"))[1] == pytest.approx(clear[1], abs=1)
        assert (len(posts), redis.smembers("paused")) == (1, {"q20"})


def test_the_question_about_all_that_match_has_their_count_and_holds_the_action_to_it(page, redis):
    store_payloads(
        redis,
        "dead",
        [failed_payload(n, message="hay" if n % 2 else "$& needle") for n in range(80)],
    )
    page.goto("dead?q=" + quote("$& needle"))
    page.get_by_label("All that match").check()

    def after_a_death(route):
        if route.request.method == "POST":
            redis.zadd("dead", {failed_payload(100, message="$& needle"): time.time()})
        route.continue_()

    page.route("**/dead?*", after_a_death)
    press(page, "Delete", "Dead matching '$& needle': Deleted 40 jobs.")
    assert page.questions == ["Delete all 40 jobs in Dead matching '$& needle' permanently?"]
    assert stored_numbers(redis, "dead") == [*range(1, 80, 2), 100]


def test_ticking_a_row_on_a_phone_moves_no_row(page, redis):
    store_payloads(redis, "retry", [failed_payload(n) for n in range(30)])
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto("retries")
    box = page.locator("tbody [name=id]").first
    before = middle(box)
    for each in (box, page.get_by_label("All 30")):
        each.check()
        assert middle(box) == before
