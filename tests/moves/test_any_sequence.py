"""Any sequence of moves on a real server, against a model of where each job must be."""

import json
import time
from collections import Counter
from dataclasses import dataclass, field

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from sidework import App, Concurrency, Unique
from sidework.storage.session import SessionLost
from tests.support.keys import leftovers
from tests.support.manual_worker import QUEUES, ManualWorker


def by_key(number, key):
    return key


SIZES = {"each": 1, "all": 2}
EACH, ALL = (
    Concurrency(SIZES["each"], key=by_key, name="each"),
    Concurrency(SIZES["all"], name="all"),
)
KINDS = {
    "plain": {},
    "kept": {"keep_result": 60},
    "one limit": {"limit": EACH},
    "other limit": {"limit": ALL},
    "two limits": {"limit": [EACH, ALL]},
    "unique": {"unique": Unique(key=by_key)},
    "unique with a limit": {"unique": Unique(key=by_key), "limit": ALL},
}
ENDINGS = ("succeeded", "retrying", "scheduled", "dead", "queued", "running")
GONE = ("succeeded", "dropped")
PICK = st.integers(0, 30)


@dataclass(eq=False)
class Job:
    number: int
    kind: str
    key: int
    state: str = (
        "unborn"  # Or "queued", which includes waiting for a limit, or one of ENDINGS or GONE.
    )
    due: object = None  # For one that a batch enqueues: a function that says whether it is time.
    claim: tuple | None = None
    cancelled: bool = False
    jid: str | None = None

    @property
    def lock(self):
        holds = self.kind.startswith("unique") and self.state not in ("unborn", "dead", *GONE)
        return (self.kind, self.key) if holds else None

    def move(self, state):
        self.state = (
            "dropped" if self.cancelled and state not in ("succeeded", "running") else state
        )
        self.claim = self.claim if state == "running" else None


@dataclass(eq=False)
class Worker:
    manual: ManualWorker
    # While it has to register again: the endings that it has sent without a reply.
    unconfirmed: dict | None = None
    recovered: bool = False
    late_calls: list = field(default_factory=list)


class Moves(RuleBasedStateMachine):
    def __init__(self, url, redis):
        super().__init__()
        redis.flushall()
        self.redis, self.app, self.jobs, self.batches = redis, App(url), [], {}
        self.kinds = {
            kind: self.app.job(lambda number, key: None, name=kind, **KINDS[kind]) for kind in KINDS
        }
        self.workers = [
            Worker(ManualWorker(self.app, name, isolated=name == "alone"))
            for name in ("ash", "birch", "alone")
        ]

    @initialize(
        kinds=st.sets(st.sampled_from(list(KINDS)), min_size=1, max_size=3),
        picks=st.lists(PICK, min_size=4),
    )
    def begin(self, kinds, picks):
        """A few kinds in each sequence, so that their jobs meet."""
        self.chosen = sorted(kinds)
        self.push(picks, delay=None)

    def new(self, pick, kinds, due=None):
        self.jobs.append(
            job := Job(len(self.jobs), kinds[pick % len(kinds)], pick // 3 % 2, due=due)
        )
        return job

    def call(self, job, **options):
        return (
            self.kinds[job.kind]
            .using(queue=QUEUES[job.number % 3 % 2], **options)
            .bind(job.number, job.key)
        )

    def member(self, pick, due=None):
        return self.new(
            pick, [kind for kind in self.chosen if "unique" not in kind] or ["plain"], due
        )

    def having(self, *states):
        return [job for job in self.jobs if job.state in states]

    def claims_of(self, worker):
        return {
            job.claim[1]: job
            for job in self.jobs
            if job.claim and job.claim[0] == worker.manual.name
        }

    @rule(picks=st.lists(PICK, min_size=1, max_size=4), delay=st.sampled_from([None, None, 1e6]))
    def push(self, picks, delay):
        for pick in picks:
            job = self.new(pick, self.chosen)
            holder = next((other for other in self.jobs if other.lock == (job.kind, job.key)), None)
            handle = self.call(job, **{"delay": delay} if delay else {}).enqueue()
            assert handle.duplicate == bool(holder)
            if holder:
                assert handle.id == holder.jid
            else:
                job.state, job.jid = "scheduled" if delay else "queued", handle.id

    @rule(picks=st.lists(PICK, max_size=3), pick=PICK)
    def push_batch(self, picks, pick):
        members = [self.member(each) for each in picks]
        dues = {
            "on_success": lambda: all(job.state == "succeeded" for job in members),
            "on_complete": lambda: all(job.state in ("dead", *GONE) for job in members),
            "on_dead": lambda: any(job.state == "dead" for job in members),
        }
        with self.app.batch(
            **{name: self.call(self.member(pick, due)) for name, due in dues.items()}
        ) as batch:
            for job in members:
                batch.add(self.call(job))
                job.state = "queued"
        self.batches[batch] = members

    @rule(picks=st.lists(PICK, min_size=1, max_size=2), pick=PICK)
    def push_chain(self, picks, pick):
        first = [self.member(each, lambda: True) for each in picks]
        last = self.member(pick, lambda: all(job.state == "succeeded" for job in first))
        self.batches[self.app.chain(list(map(self.call, first)), self.call(last)).enqueue()] = [
            *first,
            last,
        ]

    @rule(pick=PICK, want=st.integers(1, 6))
    def claim(self, pick, want):
        self.exchange(pick, [], want, reply_is_lost=False)

    @rule(pick=PICK, states=st.lists(st.sampled_from(ENDINGS), min_size=1, max_size=4))
    def end(self, pick, states):
        self.exchange(pick, states, 2, reply_is_lost=False)

    @rule(
        pick=PICK,
        states=st.lists(st.sampled_from(ENDINGS), max_size=4),
        want=st.integers(0, 4),
        reply_is_lost=st.booleans(),
    )
    def exchange(self, pick, states, want, reply_is_lost):
        worker = self.workers[2 if pick == 30 else pick % 2]
        if worker.unconfirmed is not None:
            return self.rejoin(worker)
        endings = dict(zip(sorted(worker.manual.claimed, reverse=pick > 15), states, strict=False))
        if worker.recovered:
            with pytest.raises(SessionLost):
                worker.manual.exchange(endings, want)
            worker.unconfirmed = endings
        elif reply_is_lost:
            self.send(worker, endings, want)
            worker.unconfirmed = endings
        else:
            self.confirm(worker, endings, self.send(worker, endings, want))

    def send(self, worker, endings, want):
        claims, own = worker.manual.exchange(endings, want), self.claims_of(worker)
        for number in endings.keys() & own.keys():
            own[number].move(endings[number])
        self.start_what_is_due()
        for number, raw in claims.items():
            job = self.jobs[json.loads(raw)["args"][0]]
            assert job.state == "queued"
            job.state, job.claim = "running", (worker.manual.name, number)
        return claims

    def confirm(self, worker, endings, claims):
        kept = {
            number: raw
            for number, raw in worker.manual.claimed.items()
            if endings.get(number, "running") == "running"
        }
        worker.manual.claimed = kept | claims

    def rejoin(self, worker):
        """Claims that the worker never heard of are requeued.

        It sends its pending acknowledgements again, even for claims that it has lost.
        """
        manual, own, unconfirmed = worker.manual, self.claims_of(worker), worker.unconfirmed or {}
        worker.late_calls.append(manual.unsent_exchange())
        assert manual.register() == manual.claimed.keys() - own.keys()
        for number in own.keys() - manual.claimed.keys():
            own[number].move("queued")
        worker.unconfirmed, worker.recovered = None, False
        self.confirm(worker, unconfirmed, self.send(worker, unconfirmed, 0))

    @rule(pick=PICK, crashed=st.booleans())
    def recover(self, pick, crashed):
        worker = self.workers[pick % 3]
        worker.manual.recover(self.claims_of(worker) if crashed else ())
        for job in self.claims_of(worker).values():
            job.move("queued")
        worker.recovered = True

    @rule()
    def land_late_calls(self):
        for worker in self.workers:
            for words in worker.late_calls:
                assert self.redis.execute_command(*words) is None

    @rule(queue=st.sampled_from(QUEUES), paused=st.booleans())
    def pause(self, queue, paused):
        (self.app.admin.pause if paused else self.app.admin.resume)(queue)
        self.look_again()

    def look_again(self):
        """As if the limits' timers had run down."""
        for timer in self.redis.zrange("sidework:timers", 0, -1):
            self.redis.zadd("sidework:timers", {timer: 0}, xx=True)
        self.workers[0].manual.promote()

    @rule(state=st.sampled_from(["scheduled", "retrying"]))
    def promote(self, state):
        key = {"scheduled": "schedule", "retrying": "retry"}[state]
        for raw in self.redis.zrange(key, 0, -1):
            self.redis.zadd(key, {raw: 1})
        self.workers[0].manual.promote()
        for job in self.having(state):
            job.move("queued")

    @rule(pick=PICK)
    def cancel(self, pick):
        if jobs := [job for job in self.having(*ENDINGS) if job.jid]:
            job = jobs[pick % len(jobs)]
            outcome = self.app.handle(job.jid).cancel()
            if job.state == "running":
                assert outcome == "stopping"
                job.cancelled = True
            elif job.state in ("succeeded", "dead"):
                assert outcome in ("finished", "unknown")
            else:
                assert outcome == "cancelled"
                job.move("dropped")

    @rule(keep=st.integers(0, 2))
    def trim(self, keep):
        oldest_first = [
            self.jobs[json.loads(raw)["args"][0]] for raw in self.redis.zrange("dead", 0, -1)
        ]
        if (worker := self.workers[2]).recovered:
            self.rejoin(worker)
        worker.manual.heartbeat(max_dead=keep)
        for job in oldest_first[: max(len(oldest_first) - keep, 0)]:
            job.move("dropped")

    @rule(pick=PICK)
    def revive(self, pick):
        if not self.having("dead"):
            self.take_out(pick, kill=True)
            self.redis_agrees_with_the_model()
        if jobs := self.having("dead"):
            job = jobs[pick % len(jobs)]
            is_free = not any(other.lock == (job.kind, job.key) for other in self.jobs)
            assert self.app.admin.jobs("dead", ids=[job.jid]).retry().moved == is_free
            job.move("queued" if is_free else "dead")

    @rule(pick=PICK, kill=st.booleans())
    def take_out(self, pick, kill):
        if jobs := self.having("queued", "scheduled", "retrying"):
            job = jobs[pick % len(jobs)]
            states = {"queued": ["queued", "waiting"], "retrying": ["retry"]}.get(
                job.state, [job.state]
            )
            selections = [self.app.admin.jobs(state, ids=[job.jid]) for state in states]
            assert sum((each.kill() if kill else each.delete()).moved for each in selections) == 1
            job.move("dead" if kill else "dropped")

    def start_what_is_due(self):
        for job in self.having("unborn"):
            if job.due and job.due():
                job.state = "queued"

    def stored(self):
        """Each payload in Redis, with its state and its claim or its key."""
        redis = self.redis
        for key in redis.keys("*"):
            if key.startswith(("queue:", "sidework:landing:", "sidework:suspects:")):
                yield from ((raw, "queued", key) for raw in redis.lrange(key, 0, -1))
            elif key == "sidework:waiting":
                yield from ((raw, "queued", key) for raw in redis.hvals(key))
            elif state := {"schedule": "scheduled", "retry": "retrying", "dead": "dead"}.get(key):
                yield from ((raw, state, key) for raw in redis.zrange(key, 0, -1))
            elif key.startswith("sidework:worker:"):
                claims = {
                    int(name): raw for name, raw in redis.hgetall(key).items() if name.isdigit()
                }
                yield from (
                    (raw, "running", (key.split(":")[-1], number)) for number, raw in claims.items()
                )

    @invariant()
    def redis_agrees_with_the_model(self):
        self.start_what_is_due()
        found = [(json.loads(raw), state, place) for raw, state, place in self.stored()]
        live = [job for job in self.jobs if job.state not in ("unborn", *GONE)]
        assert sorted((payload["args"][0], state) for payload, state, _ in found) == [
            (j.number, j.state) for j in live
        ]
        for payload, state, place in found:
            job = self.jobs[payload["args"][0]]
            job.jid = job.jid or payload["jid"]
            assert (job.jid, job.claim) == (payload["jid"], place if state == "running" else None)
            if job.kind == "kept":
                assert self.app.handle(job.jid).status() == state

        tied = {payload["jid"]: payload["ties"] for payload, _, _ in found if "ties" in payload}
        assert set(self.redis.hkeys("sidework:tied")) == tied.keys()
        assert set(self.redis.keys("it-*")) == {
            f"it-{jid}" for jid, ties in tied.items() if "state" in ties
        }
        locks = sorted((tied[job.jid]["unique"]["key"], job.jid) for job in live if job.lock)
        assert sorted(self.redis.hgetall("sidework:locks").items()) == locks
        self.check_limits(found)
        self.check_batches()

    def check_limits(self, found):
        holders = {
            key.split(":", 2)[2]: self.redis.smembers(key)
            for key in self.redis.keys("sidework:holders:*")
        }
        assert all(len(jids) <= SIZES[limit.split("|")[0]] for limit, jids in holders.items())
        full = {limit for limit, jids in holders.items() if len(jids) == SIZES[limit.split("|")[0]]}
        timers = self.redis.zrange("sidework:timers", 0, -1, withscores=True)
        timers = {timer.removeprefix("limit "): due for timer, due in timers}
        watched = {limit for limit, due in timers.items() if due <= time.time()}
        lines = self.redis.keys("sidework:line:*")
        banded = {
            ticket for line in lines for ticket in self.redis.zrangebyscore(line, 2**35, "+inf")
        }
        for payload, state, place in found:
            parked = self.redis.hget("sidework:tickets", payload["jid"]) in banded
            limits = set(payload.get("ties", {}).get("limit", {}).get("of", ()))
            holds = {limit for limit, jids in holders.items() if payload["jid"] in jids}
            if place == "sidework:waiting":
                assert holds < limits, "It waits although it holds all its limits"
                assert limits & (full | watched) or parked, "It waits although there is room"
                assert limits & timers.keys(), "Nothing will look at it again"
            else:
                assert holds == (
                    limits if state == "running" or (state == "queued" and holds) else set()
                )
            noted = self.redis.hget("sidework:admitted", payload["jid"])
            in_a_queue = holds and state == "queued" and place != "sidework:waiting"
            assert json.loads(noted or "null") == (payload if in_a_queue else None)
        assert set().union(*holders.values()) <= {payload["jid"] for payload, _, _ in found}

    def check_batches(self):
        for batch, members in self.batches.items():
            states = [job.state for job in members if job.state != "unborn"]
            counts = Counter(state if state in ("dead", *GONE) else "pending" for state in states)
            status = batch.status()
            assert (
                Counter({name: getattr(status, name) for name in ("pending", "dead", *GONE)})
                == counts
            )

    @rule()
    def finish_everything(self):
        """Whatever has happened, the rest can be run, and then nothing is left."""
        for queue in QUEUES:
            self.app.admin.resume(queue)
        for _ in range(len(self.jobs) + 1):
            self.look_again()
            self.promote("scheduled")
            self.promote("retrying")
            for worker in self.workers:
                self.rejoin(worker)
                endings = dict.fromkeys(worker.manual.claimed, "succeeded")
                self.confirm(worker, endings, self.send(worker, endings, 50))
            if not self.having("queued", "running"):
                break
        assert not self.having("queued", "running")
        self.trim(keep=0)
        for pick in range(3):
            self.recover(pick, crashed=False)
        self.redis_agrees_with_the_model()
        assert leftovers(self.redis) == []
        for worker in self.workers:
            self.rejoin(worker)

    def teardown(self):
        for worker in self.workers:
            worker.manual.close()


def test_after_any_sequence_of_moves_each_job_is_in_one_location_and_its_ties_agree(server, redis):
    seeded = settings(
        max_examples=40,
        phases=[
            Phase.generate
        ],  # Shrinking against a real server would outlast the test's time limit.
        stateful_step_count=40,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Moves(server.url, redis), settings=seeded)
