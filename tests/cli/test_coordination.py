import threading

from sidework import Concurrency, Rate, Unique, Worker
from tests.support import wait_until
from tests.support.workers import run_burst


def test_why_names_the_limit_and_its_holder(app, cli):
    go = threading.Event()

    @app.job(name="sync", limit=Concurrency(1, key=lambda tenant: tenant, name="tenants"))
    def sync(tenant: str):
        go.wait(30)

    first, second, third = (sync.enqueue("acme").id for _ in range(3))
    with Worker(app):
        wait_until(lambda: cli("stats", "--json")["waiting"] == 2)
        sentence = (
            "It is waiting for the limit 'tenants' with the key 'acme', "
            f"which allows 1 at once and is held by {first}"
        )
        assert cli("why", second) == f"{sentence}.\n"
        assert cli("why", third) == f"{sentence}; it is behind 1 other job.\n"
        assert cli("limits").splitlines()[1].split() == [
            "tenants",
            "1",
            "at",
            "once",
            "acme",
            "1",
            "2",
        ]
        go.set()


def test_why_names_a_rate(app, cli):
    job = app.job(name="call", limit=Rate(1, per=3600, name="api"))(lambda: None)
    _, second = job.enqueue(), job.enqueue()
    run_burst(app)
    assert cli("why", second.id).startswith("It is waiting for the limit 'api', which allows 1 in ")


def test_a_held_key_keeps_a_job_dead_until_it_is_unlocked(app, cli):
    job = app.job(name="once", unique=True, retry=0)(lambda: 1 / 0)
    dead = job.enqueue().id
    run_burst(app)
    holder = job.enqueue().id
    assert holder in cli("why", dead)
    assert holder in cli("retry", "dead", dead, status=1)
    assert cli("unlock", "--json") == {"holders": [holder], "total": 1}
    assert "No unique key is held" in cli("unlock", dead, status=1)
    assert cli("unlock", holder) == "Freed 1 key.\n"
    cli("retry", "dead", dead)
    assert cli("stats", "--json")["enqueued"] == 2


def test_a_rescheduled_debounced_job_still_takes_the_last_call(app, cli):
    job = app.job(name="save", unique=Unique(key=lambda: 0, debounce=60))(lambda text: None)
    holder = job.enqueue("first").id
    cli("reschedule", "scheduled", holder, "--in", "1h")
    assert job.enqueue("last").id == holder
    assert [entry.args for entry in app.admin.jobs("scheduled").page().entries] == [["last"]]


def test_why_says_what_a_batch_waits_for(app, cli):
    job = app.job(name="divide", retry=0)(lambda number: 1 / number)
    with app.batch(description="nightly") as batch:
        batch.add(job.bind(1))
        doomed = batch.add(job.bind(0))
        assert "with block has not ended" in cli("why", batch.id)
    assert cli("why", batch.id) == "It is a batch, and is waiting for 2 of its 2 members.\n"
    run_burst(app)
    assert f"stalled by 1 dead member ({doomed.id})" in cli("why", batch.id)
    assert cli("batches").splitlines()[1].split() == [
        batch.id,
        "nightly",
        "stalled",
        "2",
        "1",
        "0",
        "1",
    ]


def test_cancelling_a_batch_asks_first(app, cli):
    job = app.job(name="job")(lambda: None)
    with app.batch() as batch:
        member = batch.add(job.bind())
    cli("batches", "--cancel", batch.id, status=1, input="n\n")
    assert batch.status().state == "running"
    assert cli("batches", "--cancel", batch.id, "--yes") == "The batch is cancelled.\n"
    assert f"Its batch {batch.id} is cancelled" in cli("why", member.id)


def test_a_periodic_call_is_listed_and_run_by_name(app, cli):
    app.periodic(app.job(name="report")(lambda kind: None).bind("weekly"), "@yearly")
    run_burst(app)
    assert cli("periodic").splitlines()[1].split()[:3] == ['report("weekly")', "@yearly", "(UTC)"]
    id = cli("periodic", "--run", "report").strip()
    assert app.admin.job(id).args == ["weekly"]
    assert "There is no periodic call" in cli("periodic", "--run", "nothing", status=1)
