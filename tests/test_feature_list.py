"""A new feature needs only a subclass of `Feature` and an entry in `features.ALL`."""

import json

import pytest
from msgspec.structs import replace

import sidework
from sidework import ArgumentError, features
from sidework.core.options import FeatureOption, flag, positive_seconds
from sidework.core.run import Move, Skipped
from sidework.feature import Feature, Service
from sidework.storage.locations import Location
from sidework.storage.plans import send
from tests.support import wait_until


class Approval(Feature):
    """`@app.job(approval=True)`: a job runs only if its first argument is in the set "approved".

    `cooling_off=SECONDS` delays it first. The hash "parked" may hold waiting jobs.
    """

    kind = "approval"
    options = (
        FeatureOption("approval", flag),
        FeatureOption("cooling_off", positive_seconds, per_enqueue=True),
    )

    def __init__(self):
        self.results = []
        self.service = Counter()

    def define(self, definition, others):
        if definition.options.features.get("approval"):
            return lambda args, kwargs: {"subject": args[0]}

    def configure(self, options):
        if seconds := options.features.get("cooling_off"):
            return {"delay": seconds}

    def route(self, tie, route):
        return replace(route, delay=tie["delay"]) if "delay" in tie else route

    def attach(self, run):
        run.attach(self.kind, Recorder(self.results))

    def before_start(self, run):
        subject = run.tie(self.kind)["subject"]
        if not (yield from send(run.shard, "SISMEMBER", "approved", subject)):
            raise Skipped(Move("scheduled", delay=3600))

    def services(self, app, session, identity):
        return [self.service]

    def locations(self, keys, state):
        return [Location(state, "hash", "parked")] if state == "waiting" else []

    def explain(self, job):
        subject = job.ties.get(self.kind, {}).get("subject")
        if subject and not (yield from send(job.keys, "SISMEMBER", "approved", subject)):
            return f"It waits for the approval of {subject}."


class Recorder:
    def __init__(self, results):
        self.results = results

    def succeed(self, run, result):
        self.results.append(result)

    def note(self, run, final):
        return None


class Counter(Service):
    """Counts the heartbeats, and takes one step after each start."""

    steps = heartbeats = 0

    def restart(self):
        self.due = 0.0

    def step(self, now):
        self.steps += 1
        self.due = now + 3600

    def before_heartbeat(self):
        self.heartbeats += 1


@pytest.fixture
def approval():
    feature = Approval()
    features.ALL.append(feature)
    yield feature
    features.ALL.remove(feature)


@pytest.fixture
def app(approval, server):
    return sidework.App(server.url)


def pay(invoice: str) -> str:
    return f"paid {invoice}"


def test_its_options_are_checked_like_the_built_in_ones(app):
    with pytest.raises(ArgumentError, match="approval must be True or False"):
        app.job(approval="yes")
    with pytest.raises(ArgumentError, match="Did you mean 'approval'"):
        app.job(aproval=True)
    with pytest.raises(ArgumentError, match=r"Give approval= to @app\.job"):
        app.job(pay).using(approval=True)


def test_it_chooses_the_tie_and_route_of_a_new_job(app, redis):
    app.job(pay).using(cooling_off=60).enqueue("a")
    (raw,) = redis.zrange("schedule", 0, -1)
    assert json.loads(raw)["ties"] == {"approval": {"delay": 60}}


def test_it_acts_before_and_after_a_run_and_explains_itself(app, approval, redis):
    job = app.job(pay, approval=True)
    redis.sadd("approved", "a")
    job.enqueue("a")
    unapproved = job.enqueue("b")
    app.job(pay, name="plain").enqueue("c")

    sidework.Worker(app, burst=True).run()

    assert approval.results == ["paid a"]
    assert app.admin.why(unapproved.id) == "It waits for the approval of b."


def test_a_worker_runs_its_service(app, approval):
    with sidework.Worker(app):
        wait_until(lambda: approval.service.steps and approval.service.heartbeats)
    assert approval.service.steps == 1


def test_jobs_are_found_in_its_keys(app, redis):
    handle = app.job(pay).enqueue("a")
    redis.hset("parked", 1, redis.rpop("queue:default"))
    assert app.admin.job(handle.id).state == "waiting"
