"""Every feature does the same on a single server, under Sentinel and on a Cluster."""

import asyncio
import json
import signal
import threading
import time
from wsgiref.util import setup_testing_defaults

import pytest

import sidework
from sidework import Concurrency, Rate, Unique, Worker, current, web
from sidework.web.request import LISTS
from tests.support import wait_until
from tests.support.workers import Gate, run_burst
from tests.topologies.traffic import count_claimed_in, recording_job

MANY = range(24)  # Twice round a Cluster's shards.


def test_every_way_to_enqueue_runs_each_job_once(app, group):
    note, ran = recording_job(app)

    async def enqueue():
        await asyncio.gather(*map(note.aenqueue, range(100, 200)))
        await note.aenqueue_many((number,) for number in range(200, 300))

    for number in range(50):
        note.enqueue(number)
    assert app.enqueue_all(map(note.bind, range(50, 99))) == 49
    app.push("note", [99])
    asyncio.run(enqueue())
    assert note.enqueue_many((number,) for number in range(300, 3000)) == 2700
    run_burst(app)
    assert sorted(ran) == list(range(3000))
    assert app.admin.stats().processed == 3000
    assert group.keys("*queue:*") == group.keys("*sidework:worker*") == []


def test_large_arguments_arrive_whole_and_leave_nothing_behind(app, group):
    note, ran = recording_job(app)
    texts = [f"{number:03}" * 7000 for number in range(120)]
    note.enqueue(texts[0])
    asyncio.run(note.aenqueue(texts[1]))
    note.enqueue_many(zip(texts[2:]))
    run_burst(app)
    assert (sorted(ran), group.keys("*aside*")) == (texts, [])


def test_an_idle_worker_is_woken_by_each_job(app):
    job = app.job(lambda number: number, name="job", keep_result=60)
    with Worker(app):
        started = time.monotonic()
        assert [job.enqueue(number).result(15) for number in MANY] == list(MANY)
    assert (
        time.monotonic() - started < len(MANY) / 3
    )  # By ticks alone, it takes half a second each.


def test_scheduled_jobs_run_when_due_and_expired_ones_never(app):
    late = []
    job = app.job(lambda due: late.append(time.time() - due), name="job")
    for _ in MANY:
        job.using(delay=0.3).enqueue(time.time() + 0.3)
        job.using(delay=3600).enqueue(0)
        job.using(expires=1e-6).enqueue(0)
    with Worker(app):
        wait_until(lambda: len(late) >= len(MANY) and app.admin.stats().scheduled == len(MANY))
    assert len(late) == len(MANY) and 0 <= min(late) <= max(late) < 60


def test_failures_are_retried_then_dead_and_an_operator_revives_them(app):
    attempts, mended = [], []

    @app.job(retry=2, backoff=lambda *_: 0)
    def flaky(number):
        attempts.append(number)
        assert mended

    for number in MANY:
        flaky.enqueue(number)
    run_burst(app)
    assert sorted(attempts) == sorted([*MANY] * 3)
    dead = app.admin.jobs("dead")
    assert [group.count for group in dead.errors()] == [len(MANY)]
    mended.append(True)
    assert dead.retry().moved == len(MANY)
    run_burst(app)
    stats = app.admin.stats()
    assert (stats.dead, stats.processed, stats.failed) == (0, 4 * len(MANY), 3 * len(MANY))


def test_cursors_and_steps_outlive_a_failure(app, group):
    seen, charged = [], []

    @app.job(retry=1, backoff=lambda *_: 0)
    def long(number):
        job = current()
        job.step("charge", charged.append, number)
        for item in job.each([1, 2, 3]):
            assert (item, job.attempt) != (3, 1)
            seen.append((number, item))

    for number in MANY:
        long.enqueue(number)
    run_burst(app)
    assert sorted(charged) == list(MANY)
    assert sorted(seen) == [(number, item) for number in MANY for item in (1, 2, 3)]
    assert group.keys("it-*") == group.keys("*}it-*") == []


def test_results_reach_any_process_sync_or_async(app, group):
    job = app.job(lambda number: 12 // number, name="job", keep_result=60, retry=0)
    other = sidework.App(group.url)
    handles = [other.handle(job.enqueue(number).id) for number in range(13)]
    assert {handle.status() for handle in handles} == {"queued"}

    async def results():
        waiting = asyncio.gather(*(handle.aresult(15) for handle in handles[1:]))
        async with Worker(app):
            return await waiting

    assert asyncio.run(results()) == [12 // number for number in range(1, 13)]
    run_burst(app)
    with pytest.raises(sidework.JobFailed, match="ZeroDivisionError"):
        handles[0].result(15)
    assert other.handle("f" * 24).status() == "unknown"


def test_jobs_are_cancelled_wherever_they_are(app):
    note, ran = recording_job(app)
    waiting = [note.using(delay=delay).enqueue(0) for delay in (0, 3600) for _ in range(6)]
    assert {handle.cancel() for handle in waiting[::2]} == {"cancelled"}
    assert {app.admin.cancel(handle.id) for handle in waiting[1::2]} == {"cancelled"}
    assert waiting[0].cancel() == "unknown"

    @app.job(keep_result=60)
    def endless():
        ran.append("started")
        wait_until(lambda: current().stopping)

    with Worker(app):
        running = [endless.enqueue() for _ in range(3)]
        wait_until(lambda: len(ran) == 3)
        assert {handle.cancel() for handle in running} == {"stopping"}
        wait_until(lambda: {handle.status() for handle in running} == {"cancelled"})
    assert ran == ["started"] * 3


def test_a_unique_key_is_held_against_every_producer(app, group):
    note, ran = recording_job(app, unique=True)
    same_job, _ = recording_job(sidework.App(group.url), unique=True)
    ids = [note.enqueue(number).id for number in MANY]
    assert [same_job.enqueue(number).id for number in MANY] == ids
    assert same_job.enqueue_many((number,) for number in MANY) == 0
    run_burst(app)
    assert sorted(ran) == list(MANY)
    assert not any(same_job.enqueue(number).duplicate for number in MANY)


def test_a_debounced_job_runs_with_the_last_arguments(app):
    note, ran = recording_job(app, unique=Unique(key=lambda value: value % 3, debounce=1))
    app.enqueue_all(map(note.bind, range(9)))
    with Worker(app):
        wait_until(lambda: len(ran) >= 3)
    assert sorted(ran) == [6, 7, 8]


@pytest.mark.parametrize("by_name", [False, True])
def test_a_concurrency_limit_holds_over_all_workers(app, group, by_name):
    running, peaks = set(), []

    @app.job(name="job", limit=Concurrency(2), keep_result=60)
    def job(number):
        running.add(number)
        time.sleep(0.005)
        peaks.append(len(running))
        running.remove(number)
        return number

    stranger = sidework.App(group.url)
    handles = [
        stranger.push("job", [number]) if by_name else job.enqueue(number) for number in MANY
    ]
    with Worker(app), Worker(app):
        wait_until(lambda: len(peaks) >= len(MANY))
    assert len(peaks) == len(MANY) and max(peaks) == 2
    assert [handle.result(15) for handle in handles] == list(MANY)
    assert group.keys("*sidework:holders:*") == group.keys("*sidework:waiting") == []


def test_a_rate_limit_holds_for_jobs_pushed_by_name(app, group):
    _, ran = recording_job(app, limit=Rate(5, per=3600))
    stranger = sidework.App(group.url)
    for number in MANY:
        stranger.push("note", [number])
    run_burst(app)
    assert len(ran) == 5
    assert app.admin.jobs("waiting").count() == len(MANY) - 5


def test_periodic_calls_fire_once_a_tick_among_several_workers(app):
    plain, ran = recording_job(app)
    unique = app.job(lambda value: ran.append(value), name="unique", unique=True)
    app.periodic(plain.bind("plain"), 1)
    app.periodic(unique.bind("unique"), 1)
    started = time.time()
    with Worker(app), Worker(app):
        wait_until(lambda: ran.count("plain") >= 2 and ran.count("unique") >= 2)
        assert len(app.admin.periodic()) == 2
    assert max(map(ran.count, ran)) <= int(time.time()) - int(started) + 1


def test_a_batch_calls_back_once_after_all_its_members(app):
    note, ran = recording_job(app)
    parent = app.job(lambda: current().batch.add(note.bind("child")) and None, name="parent")
    with Worker(app):
        with app.batch(on_success=note.bind("done")) as batch:
            batch.add(parent.bind())
            batch.add_many(note, [(number,) for number in range(200)])
        wait_until(lambda: "done" in ran)
    assert ran.index("done") == len(ran) - 1 == 201
    assert (batch.status().state, batch.status().total) == ("succeeded", 202)


def test_a_chain_passes_results_from_stage_to_stage(app):
    totals = []
    start = app.job(lambda: 2, name="start")
    times = app.job(lambda factor: current().previous * factor, name="times")
    total = app.job(lambda: totals.append(sum(current().previous)), name="total")
    chain = app.chain(start.bind(), [times.bind(3), times.bind(5)], total.bind()).enqueue()
    run_burst(app)
    assert (totals, chain.status().state) == ([16], "succeeded")


def test_an_operator_sees_and_changes_the_whole_of_a_queue(app):
    note, ran = recording_job(app)
    admin, ids = app.admin, [note.enqueue(number).id for number in MANY]
    admin.pause("default")
    run_burst(app)
    assert [(queue.name, queue.size, queue.paused) for queue in admin.queues()] == [
        ("default", len(MANY), True)
    ]
    listed, page = [], admin.jobs("queued").page(limit=5)
    while listed.extend(entry.id for entry in page.entries) or page.cursor:
        page = admin.jobs("queued", cursor=page.cursor).page(limit=5)
    assert sorted(listed) == sorted(ids)
    assert [admin.job(id).args for id in ids[:12]] == [[number] for number in range(12)]
    assert admin.jobs("queued", ids=ids[:6]).kill().moved == 6
    assert admin.jobs("queued", ids=ids[6:12]).delete().moved == 6
    admin.resume("default")
    run_burst(app)
    assert sorted(ran) == list(MANY)[12:]
    assert [(each.name, each.processed) for each in admin.metrics()] == [("note", 12)]
    assert admin.history(2)[-1].processed + admin.history(2)[0].processed == 12
    note.enqueue_many((number,) for number in range(500))
    assert admin.clear("default").moved == 500
    assert admin.queues() == []


def test_the_dashboard_and_its_metrics_count_every_shard(app):
    dashboard = web.wsgi(app, auth=lambda environ: True)

    def get(path):
        setup_testing_defaults(environ := {"PATH_INFO": path, "QUERY_STRING": ""})
        statuses = []
        body = b"".join(dashboard(environ, lambda status, *_: statuses.append(status))).decode()
        assert statuses == ["200 OK"]
        return body

    note, _ = recording_job(app)
    for number in MANY:
        note.enqueue(number)
    run_burst(app)
    ids = [note.enqueue(number).id for number in range(12)]
    assert "sidework_processed_total 24.0" in get("/metrics")
    assert 'sidework_queue_size{queue="default"} 12.0' in get("/metrics")
    assert "default" in get("/queues") and get("/")
    listing = get(LISTS["queued"])
    assert all(id in listing for id in ids)


def test_a_worker_is_listed_once_and_obeys_remote_orders(app, group):
    with Gate() as gate:
        job = app.job(gate.wait, name="job")
        ids = {job.enqueue().id for _ in range(5)}
        thread = threading.Thread(target=Worker(app).run, daemon=True)
        thread.start()
        wait_until(
            lambda: [{job.id for job in process.jobs} for process in app.admin.processes()] == [ids]
        )
        assert (app.admin.stats().busy, app.admin.jobs("running").count()) == (5, 5)
        assert len(app.admin.quiet()) == 1
        wait_until(lambda: app.admin.processes()[0].quiet)
        job.enqueue()
    app.admin.stop()
    thread.join(15)
    assert (app.admin.processes(), app.admin.stats().enqueued) == ([], 1)
    assert group.keys("*-signals") == group.keys("*sidework:worker*") == []


def test_the_jobs_of_a_killed_process_start_again_and_the_commands_show_it(project, group):
    jobs = project.write("""
        @app.job
        def work(number):
            record("started", number)
            hold()
    """)
    for number in range(12):
        jobs.work.enqueue(number)
    pool = project.start("-c", "12")
    project.wait_for("started", 12)
    pool.workers()[0].kill()
    project.wait_for("started", 24)
    assert sorted(project.values("started")) == sorted([*range(12)] * 2)
    wait_until(lambda: [process.busy for process in jobs.app.admin.processes()] == [12])
    (process,) = json.loads(project.cli("ps", "--json").stdout)
    assert len(process["jobs"]) == 12
    assert project.cli("doctor").returncode == 0
    project.release()
    jobs.work.enqueue_many((number,) for number in range(500))
    pool.signal(signal.SIGQUIT)
    assert pool.wait() == 0
    assert json.loads(project.cli("stats", "--json").stdout)["processed"] == 512
    assert count_claimed_in(group) == 0


def test_the_jobs_of_a_worker_that_vanished_are_recovered_on_every_shard(app, group):
    _, ran = recording_job(app)
    shards = app.admin._store.topology.known_shards
    for number, keys in enumerate(shards):
        redis, raw = (
            group.client(group.primary(keys("workers"))),
            json.dumps({"class": "note", "args": [number]}),
        )
        redis.zadd(keys("workers"), {"gone": 1})
        redis.hset(keys("worker", "gone"), mapping={"queues": '["default"]', 1: raw})
    with Worker(app):
        wait_until(lambda: len(ran) >= len(shards))
    assert sorted(ran) == list(range(len(shards)))
