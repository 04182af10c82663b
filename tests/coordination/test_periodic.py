import json
import time
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from sidework import App, ArgumentError, Concurrency, Worker
from sidework.features.periodic.schedule import schedule_of
from tests.support import leftovers, wait_until

PARIS = ZoneInfo("Europe/Paris")


def scheduling(*whens):
    """Returns an app whose periodic jobs go to the queue `ticks`, which is not a default queue."""
    app = App()
    job = app.job(lambda: None, name="job", queue="ticks")
    for when in whens:
        app.periodic(job.bind(), when)
    return app


def fired(redis):
    """When each job was enqueued, by Redis's clock."""
    return sorted(json.loads(raw)["enqueued_at"] for raw in redis.lrange("queue:ticks", 0, -1))


def visit(app):
    Worker(app, queues=["default"], burst=True).run()


def rewind(redis, seconds):
    """As if all that is known of the schedules were that much older."""
    for name, value in redis.hgetall("sidework:periodic").items():
        if not value.startswith("{"):
            redis.hincrbyfloat("sidework:periodic", name, -seconds)
    for name in redis.zrange("sidework:schedules", 0, -1):
        redis.zincrby("sidework:schedules", -seconds, name)


def ticks(when, first_day, days=3):
    """What a worker would fire that looks every ten minutes, and checks each tick as it comes."""
    schedule, start = schedule_of(when, "Europe/Paris"), first_day.replace(tzinfo=PARIS).timestamp()
    looks = [start + 600 * n + offset for n in range(days * 144) for offset in (0, 1)]
    found = sorted({tick for look in looks if (tick := schedule.latest(look)) >= start})
    assert all(schedule.latest(look) <= look < schedule.after(look) for look in looks)
    assert all(schedule.after(look) in found for look in looks if look < found[-1])
    return found


def test_a_periodic_call_runs_with_its_arguments(harness):
    harness.app.periodic(harness.recording_job.bind("interval"), timedelta(seconds=0.05))
    harness.app.periodic(harness.recording_job.bind("cron"), "* * * * * *")
    harness.start_worker()
    wait_until(lambda: harness.seen.count("interval") >= 3 and "cron" in harness.seen)


def test_any_number_of_workers_fire_each_tick_once_with_old_and_new_schedules_side_by_side(
    sync_harness,
):
    workers = [
        sync_harness.start_worker(scheduling(when), queues=["default"])
        for when in (0.125, 0.125, 0.125, 0.25)
    ]
    wait_until(lambda: len(fired(sync_harness.redis)) >= 4)
    workers[0].stop()
    wait_until(lambda: len(fired(sync_harness.redis)) >= 8)
    with sync_harness.redis.monitor() as monitor:
        before, recorded = len(fired(sync_harness.redis)), []
        while len(recorded) < 6:
            words = monitor.next_command()["command"].split()
            if words[:2] == ["HSET", "sidework:periodic"] and len(words) == 4:
                recorded.append(float(words[3]))
    assert all(later - earlier >= 0.125 for earlier, later in pairwise(recorded))
    times = fired(sync_harness.redis)
    assert before < len(times) <= (times[-1] - times[0]) / 0.125 + 2


def test_a_worker_that_is_killed_does_not_stop_or_double_the_ticks(project, redis):
    project.write("""
        app.periodic(app.bind("job", queue="ticks"), 0.25)
    """)
    command = project.start("-p", "3").wait_ready(3)
    count = len(wait_until(lambda: fired(redis)))
    time.sleep(0.25 - time.time() % 0.25)
    command.workers()[0].kill()
    times = wait_until(lambda: len(times := fired(redis)) > count + 4 and times)
    assert len(times) <= times[-1] // 0.25 - times[0] // 0.25 + 2


def test_a_new_schedule_has_no_missed_ticks_and_after_downtime_the_latest_missed_tick_runs_once(
    redis,
):
    app = scheduling("@yearly")
    visit(app)
    assert fired(redis) == []
    for count in (1, 2):
        rewind(redis, 5 * 366 * 86400)
        visit(app), visit(app)
        assert len(fired(redis)) == count


def test_a_removed_schedule_stops_and_is_forgotten(redis):
    visit(scheduling("@yearly"))
    rewind(redis, 400 * 86400)
    new = App()
    new.periodic(new.bind("other"), "@yearly")
    visit(new)
    assert fired(redis) == []
    assert "job" not in str(redis.hgetall("sidework:periodic"))
    assert (redis.hlen("sidework:periodic"), redis.zcard("sidework:schedules")) == (2, 1)


def test_a_quiet_worker_fires_nothing(sync_harness):
    worker = sync_harness.start_worker(scheduling(0.05), queues=["default"])
    wait_until(lambda: fired(sync_harness.redis))
    worker.quiet()
    wait_until(lambda: sync_harness.app.admin.processes()[0].quiet)
    before = fired(sync_harness.redis)
    time.sleep(0.2)
    assert fired(sync_harness.redis) == before


@pytest.mark.parametrize(
    "option", [{"unique": True}, {"limit": Concurrency(1)}], ids=["unique", "limit"]
)
def test_ticks_do_not_overlap_if_the_job_is_unique_or_limited(sync_harness, option):
    @sync_harness.job(**option)
    async def job():
        await sync_harness.record_and_block("run")

    sync_harness.app.periodic(job.bind(), 0.05)
    worker = sync_harness.start_worker()
    sync_harness.wait_until_seen("run")
    time.sleep(0.2) if "unique" in option else wait_until(
        lambda: sync_harness.count_jobs("waiting") > 1
    )
    assert sync_harness.seen == ["run"]
    assert (
        "limit" in option
        or sync_harness.count_jobs("waiting") + sync_harness.count_jobs("queued") == 0
    )
    sync_harness.release()
    wait_until(lambda: len(sync_harness.seen) > 1)
    worker.stop()
    sync_harness.app.schedules.clear()
    sync_harness.run_burst()
    assert leftovers(sync_harness.redis) == []


@pytest.mark.parametrize(
    "first_day", [datetime(2026, 3, 28), datetime(2026, 10, 24)], ids=["spring", "autumn"]
)
def test_cron_is_right_across_a_change_of_the_clocks(first_day):
    def shown(when):
        return [f"{datetime.fromtimestamp(tick, PARIS):%H:%M}" for tick in ticks(when, first_day)]

    assert {later - earlier for earlier, later in pairwise(ticks("@hourly", first_day))} == {3600}
    assert shown("0 12 * * *") == ["12:00"] * 3
    assert shown("30 2 * * *") == ["02:30", "03:00" if first_day.month == 3 else "02:30", "02:30"]


@pytest.mark.parametrize(
    ("when", "tz", "following"),
    [
        ("0 9 * * MON", "Europe/Berlin", "2026-01-19 08:00"),
        ("0 9 * * mon", None, "2026-01-19 09:00"),
        ("0 0 L * *", ZoneInfo("Asia/Kolkata"), "2026-01-30 18:30"),
        ("0 0 29 2 *", None, "2028-02-29 00:00"),
        ("@minutely", None, "2026-01-14 10:21"),
        ("@hourly", None, "2026-01-14 11:00"),
        ("@daily", None, "2026-01-15 00:00"),
        ("@midnight", None, "2026-01-15 00:00"),
        ("@weekly", None, "2026-01-18 00:00"),
        ("@monthly", None, "2026-02-01 00:00"),
        ("@yearly", None, "2027-01-01 00:00"),
        ("@annually", None, "2027-01-01 00:00"),
        (timedelta(minutes=15), None, "2026-01-14 10:30"),
    ],
)
def test_the_next_tick(when, tz, following):
    schedule = schedule_of(when, tz)
    tick = schedule.after(datetime(2026, 1, 14, 10, 20, tzinfo=UTC).timestamp())
    assert f"{datetime.fromtimestamp(tick, UTC):%Y-%m-%d %H:%M}" == following
    assert schedule.latest(schedule.after(tick) - 1) == tick


@pytest.mark.parametrize(
    ("when", "tz", "message"),
    [
        ("61 * * * *", None, "not a cron expression"),
        ("* * *", None, "not a cron expression"),
        ("", None, "not a cron expression"),
        ("0 0 31 2 *", None, "cron expression"),
        ("@dayly", None, "Did you mean '@daily'"),
        ("@daily", "europe/berln", "Europe/Berlin"),
        (60, "UTC", "no time zone"),
        (0, None, "above zero"),
        (0.001, None, "0.05 s or more"),
        (None, None, "seconds or a timedelta"),
    ],
)
def test_a_bad_schedule_fails_at_registration(when, tz, message):
    app = App()
    with pytest.raises(ArgumentError, match=message):
        app.periodic(app.bind("job"), when, tz=tz)


def test_a_bad_call_fails_at_registration():
    app = App(max_payload=500)
    with pytest.raises(ArgumentError, match=r"job\.bind"):
        app.periodic(app.job(lambda: None, name="job"), 60)
    with pytest.raises(ArgumentError, match="over the limit"):
        app.periodic(app.bind("big", ["x" * 500]), 60)


def test_redis_decides_the_time_for_workers_whose_clocks_are_wrong(project, redis):
    jobs = project.write("""
        real = time.time
        if skew := float(os.environ.get("SKEW", 0)):
            time.time = lambda: real() + skew

        @app.job(limit=sidework.Rate(2, per=300))
        def limited():
            record("limited")

        app.periodic(app.bind("job", queue="ticks"), 0.25)
    """)
    jobs.limited.enqueue_many([()] * 5)
    for command in [project.start(env={"SKEW": skew}) for skew in ("600", "-600")]:
        command.wait_ready()
    count = len(fired(redis))
    times = wait_until(lambda: len(times := fired(redis)) > count + 4 and times)
    assert len(times) <= times[-1] // 0.25 - times[0] // 0.25 + 2
    assert time.time() - 60 < times[0] < times[-1] < time.time()
    assert (len(project.events("limited")), redis.hlen("sidework:waiting")) == (2, 3)
