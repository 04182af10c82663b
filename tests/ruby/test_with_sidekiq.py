"""Beside a real Sidekiq: its client, worker, poller, API and Web UI."""

import json
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

import sidework
from tests.support import wait_until
from tests.support.payloads import make_due, payloads_in
from tests.support.workers import Gate, run_burst

pytestmark = pytest.mark.ruby

VALUES = [2**70, 1.0, 1e-7, 'é "\\ 😀', None, True, [], {}, {"b": [1], "a": 2}]
IN_RUBY = f"JSON.parse({json.dumps(json.dumps(VALUES, ensure_ascii=False), ensure_ascii=False)})"


def exactly(values):
    return json.dumps(list(values))


@pytest.fixture
def ran(app):
    """The arguments of each run of Work, which fails while `ran.failing`."""

    class Runs(list):
        failing = False

    @app.job(name="Work")
    def work(*args):
        runs.append(args)
        if runs.failing:
            fail()

    def fail():
        raise ValueError("from <Python>") from KeyError("<b>&lt;")

    runs = Runs()
    return runs


def test_ruby_enqueues_and_python_runs(app, redis, ruby, ran):
    ruby(f"""
        Work.perform_async(*{IN_RUBY})
        Work.perform_in(3600, *{IN_RUBY})
        Sidekiq::Client.push_bulk("class" => Work, "args" => [{IN_RUBY}] * 2)
    """)
    run_burst(app)
    assert len(ran) == 3
    make_due(redis, "schedule")
    run_burst(app)
    assert list(map(exactly, ran)) == [exactly(VALUES)] * 4


def test_python_enqueues_and_ruby_runs_what_python_promotes_and_retries(app, redis, sidekiq):
    worker = sidekiq()
    app.push("Echo", VALUES, queue="ruby")
    app.push("Echo", VALUES, queue="ruby", delay=3600)
    failing = app.push("Fails", [1], queue="ruby", retry=1)
    wait_until(lambda: redis.zcard("retry"), 60)
    (group,) = app.admin.jobs("retry").errors()
    assert (app.admin.job(failing.id).error_message, group.count) == ("from Ruby", 1)

    make_due(redis, "schedule")
    make_due(redis, "retry")
    run_burst(app)
    wait_until(lambda: redis.zcard("dead") and redis.llen("echoed") == 2)
    assert [exactly(json.loads(raw)) for raw in redis.lrange("echoed", 0, -1)] == [
        exactly(VALUES)
    ] * 2
    assert [(each["jid"], each["retry_count"]) for each in payloads_in(redis, "dead")] == [
        (failing.id, 1)
    ]

    (process,) = wait_until(app.admin.processes)
    assert (process.ours, process.pid, process.queues) == (False, worker.pid, ["ruby"])
    assert app.admin.stop([process.identity]) == [process.identity]
    assert worker.wait(30) == 0


def test_our_jobs_come_through_rubys_poller_whole(app, redis, ruby):
    @app.job(keep_result=60, unique=True)
    def typed(values: list, *, when: datetime, price: Decimal) -> str:
        job = sidework.current()
        if job.attempt == 1:
            raise ValueError
        return repr((values, when, price, job.meta))

    when, price = datetime(2030, 1, 1, tzinfo=UTC), Decimal("1.10")
    handle = typed.using(delay=3600, meta={"k": []}).enqueue(VALUES, when=when, price=price)
    for key in ("schedule", "retry"):
        make_due(redis, key)
        ruby("poll; nil")
        assert (redis.zcard(key), redis.llen("queue:default")) == (0, 1)
        run_burst(app)
    assert handle.result(0) == repr((VALUES, when, price, {"k": []}))
    assert not typed.enqueue(VALUES, when=when, price=price).duplicate


def test_a_ruby_jobs_options_are_honoured(app, redis, ruby, ran):
    ran.failing = True
    ruby("""
        Work.set(retry: false).perform_async("dropped")
        Work.set(retry: 0, dead: false).perform_async("not buried")
        Work.set(retry: 0, backtrace: 1, tags: ["a", "b"]).perform_async("buried")
        Work.set(retry: 1, retry_queue: "low", backtrace: false).perform_async("moved")
        Work.set(retry: 0, retry_for: 3600, backtrace: true).perform_async("by time")
    """)
    run_burst(app)
    dead, retries = ruby("""
        [Sidekiq::DeadSet.new, Sidekiq::RetrySet.new].map do |set|
          set.map { |job| [job.args[0], job.queue, job.tags, job.error_backtrace&.size] }.sort
        end
    """)
    assert (len(ran), dead) == (5, [["buried", "default", ["a", "b"], 1]])
    assert retries == [["by time", "default", [], 3], ["moved", "low", [], None]]


def test_active_jobs_run_by_their_own_name_with_plain_arguments(app, redis, ruby):
    seen = []

    @app.job(name="MailJob", keep_result=60, backoff=lambda attempt, error: 0)
    async def mail(
        kind: str, at: datetime, wait: timedelta, price: Decimal, extra, *, day: date, user: str
    ) -> date:
        job = sidework.current()
        seen.append((job.name, kind, at, wait, price, extra, day, user))
        if job.attempt == 1:
            raise ValueError
        return day

    app.job(lambda id, options: seen.append(options), name="OptionsJob")
    jid = ruby("""
        active_job("OptionsJob").perform_later(1, force: true)
        active_job("MissingJob").perform_later
        require "global_id"
        GlobalID.app = "shop"
        User = Struct.new(:id) { include GlobalID::Identification }
        extra = [{a: :b, "c" => {d: String}}, {e: 1}.with_indifferent_access]
        active_job("MailJob").perform_later(
          :welcome, Time.utc(2030, 1, 2, 3, 4, 5.5).in_time_zone("Tokyo"), 90.minutes,
          BigDecimal("1.1"), extra,
          day: Date.new(2030, 1, 2), user: User.new(7)
        ).provider_job_id
    """)
    assert [misfit.name for misfit in app.admin.check()] == ["MissingJob"]
    run_burst(app, concurrency=1)
    at, extra = (
        datetime(2030, 1, 2, 3, 4, 5, 500_000, UTC),
        [{"a": "b", "c": {"d": "String"}}, {"e": 1}],
    )
    run = (
        "MailJob",
        "welcome",
        at,
        timedelta(minutes=90),
        Decimal("1.1"),
        extra,
        date(2030, 1, 2),
        "gid://shop/User/7",
    )
    assert (seen, app.handle(jid).result(0)) == ([{"force": True}, run, run], date(2030, 1, 2))
    ((name, message),) = ruby(
        "Sidekiq::RetrySet.new.map { |job| [job.display_class, job['error_message']] }"
    )
    assert (name, "no job named 'MissingJob'" in message) == ("MissingJob", True)


def test_sidekiqs_api_and_pages_show_our_workers_jobs_and_counts(app, redis, ruby, ran):
    ran.failing = True
    with (
        sidework.Worker(app, tag="py", concurrency=3, queues={"default": 2, "low": 1}),
        Gate() as gate,
    ):
        app.job(lambda why: gate.wait(), name="jobs.slow").enqueue("busy-arg")
        retried, dead = app.push("Work", ["retry-arg"]), app.push("Work", ["dead-arg"], retry=0)
        later, unknown = app.push("Work", ["later-arg"], delay=3600), app.push("Nobody")
        app.push("Work", ["queued-arg"], queue="idle")
        wait_until(lambda: redis.zcard("retry") == 2 and redis.get("stat:failed") == "2")
        wait_until(
            lambda: (
                [[job.name for job in each.jobs] for each in app.admin.processes()]
                == [["jobs.slow"]]
            )
        )
        redis.zadd("retry", dict.fromkeys(redis.zrange("retry", 0, -1), 4e9))

        def detail(key, handle):
            scores = {
                json.loads(raw)["jid"]: score
                for raw, score in redis.zrange(key, 0, -1, withscores=True)
            }
            return f"{scores[handle.id]!r}-{handle.id}"

        pages = {
            "/": "Processed",
            "/busy": "busy-arg",
            "/queues": "idle",
            "/queues/idle": "queued-arg",
            "/retries": "from &lt;Python&gt;",
            f"/retries/{detail('retry', retried)}": "Caused by KeyError: '&lt;b>&amp;lt;'",
            f"/retries/{detail('retry', unknown)}": "sidework.UnknownJob",
            "/scheduled": "later-arg",
            f"/scheduled/{detail('schedule', later)}": "later-arg",
            "/morgue": "dead-arg",
            f"/morgue/{detail('dead', dead)}": "ValueError",
        }
        processes, work, stats, latency, shown = ruby(f"""
            stats = Sidekiq::Stats.new
            [
              Sidekiq::ProcessSet.new.map {{ |it|
                %w[tag concurrency busy queues quiet].map {{ it[_1] }}
              }},
              Sidekiq::Workers.new.map {{ |_, _, work| [work["queue"], work["payload"]["class"]] }},
              [
                stats.failed, Sidekiq::Stats::History.new(2).failed.values.sum,
                stats.enqueued, stats.workers_size,
              ],
              Sidekiq::Queue.new("idle").latency,
              {json.dumps(list(pages))}.map {{ |path| page(path) }},
            ]
        """)
    assert processes == [["py", 3, 1, ["default", "low"], "false"]]
    assert (work, stats, 0 < latency < 120) == ([["default", "jobs.slow"]], [2, 2, 1, 1], True)
    for (path, text), (status, body) in zip(pages.items(), shown, strict=True):
        assert (path, status, text in body) == (path, 200, True)
    assert app.admin.job(retried.id).traceback[-1] == "Caused by KeyError: '<b>&lt;'"


def test_sidekiqs_api_moves_our_jobs(app, redis, ruby, ran):
    ran.failing = True
    app.push("Work", ["retry", *VALUES])
    app.push("Work", ["dead"], retry=0)
    app.push("Work", ["later", "é"], delay=3600)
    app.push("Work", ["deleted"], delay=3600)
    run_burst(app)
    ran.failing, ran[:] = False, []
    ruby("""
        Sidekiq::RetrySet.new.retry_all
        Sidekiq::DeadSet.new.retry_all
        Sidekiq::ScheduledSet.new.to_a.each do |job|
          job.args[0] == "later" ? job.reschedule(Time.now - 1) : job.delete
        end
        nil
    """)
    run_burst(app)
    assert sorted(map(exactly, ran)) == sorted(
        map(exactly, [["retry", *VALUES], ["dead"], ["later", "é"]])
    )
    assert not redis.exists("schedule", "retry", "dead")


def test_sidekiqs_quiet_and_stop_work_on_our_workers(project, redis, ruby):
    jobs = project.write("@app.job\ndef work(): record('started'); hold(); record('finished')")
    command = project.start("-p", "2").wait_ready(2)
    jobs.work.enqueue()
    project.wait_for("started")
    ruby("Sidekiq::ProcessSet.new.each(&:quiet!); nil")
    wait_until(lambda: [redis.hget(each, "quiet") for each in command.identities()] == ["true"] * 2)
    jobs.work.enqueue()
    assert ruby("Sidekiq::ProcessSet.new.map { |it| it.stop!; it.stopping? }") == [True, True]
    project.release()
    assert command.wait() == 0
    assert (
        len(project.events("finished")),
        redis.llen("queue:default"),
        redis.scard("processes"),
    ) == (1, 1, 0)


def test_our_admin_moves_rubys_jobs_without_damage(app, redis, ruby):
    jid = ruby(f"Echo.set(tags: ['t'], custom: {{'a' => []}}, retry: 3).perform_async(*{IN_RUBY})")
    (before,) = map(json.loads, redis.lrange("queue:ruby", 0, -1))
    entry = app.admin.job(jid)
    assert (entry.name, exactly(entry.args), entry.extra["tags"]) == (
        "Echo",
        exactly(VALUES),
        ["t"],
    )

    assert app.admin.jobs("queued", name="Echo").reschedule(delay=60).moved == 1
    assert app.admin.jobs("scheduled", ids=[jid]).kill().moved == 1
    assert ruby(f"[Sidekiq::DeadSet.new.find_job('{jid}').klass, page('/morgue')[0]]") == [
        "Echo",
        200,
    ]
    assert app.admin.jobs("dead").retry().moved == 1
    (after,) = ruby("Sidekiq::Queue.new('ruby').map(&:item)")
    assert after.pop("enqueued_at") > before.pop("enqueued_at")
    assert (after, exactly(after["args"])) == (before, exactly(VALUES))
