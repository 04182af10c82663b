"""No call by a worker moves much more than one payload or a few megabytes, whatever the jobs."""

import json
from types import SimpleNamespace

import pytest

from sidework import App, Worker
from sidework.core.run import Move, WorkerInfo
from sidework.core.settings import Settings
from sidework.storage.client.connection import Connection
from sidework.worker.process_info import ProcessInfo
from sidework.worker.shard import InFlight
from tests.support import leftovers
from tests.support.manual_worker import ManualWorker
from tests.support.payloads import make_due, raw_payload
from tests.support.workers import count_claimed

MB = 1_000_000
LARGE = "x" * MB


def payload(number, text=LARGE, **fields):
    return raw_payload("job", number, text, jid=f"{number:024x}", **fields)


def numbers(raws):
    return [json.loads(raw)["args"][0] for raw in raws]


@pytest.fixture
def worker(app):
    worker = ManualWorker(app, "worker")
    yield worker
    worker.close()


def claim_all(worker):
    while claims := worker.exchange({}, want=1000):
        worker.claimed |= claims


@pytest.mark.parametrize("before", ["x", "x" * 20_000])
@pytest.mark.parametrize("fields", [{}, {"ties": {"later": 1}}])
def test_a_claim_is_bounded_whatever_came_before(worker, redis, before, fields):
    redis.lpush("queue:default", *(payload(number, before) for number in range(16)))
    order = numbers(worker.exchange({}, want=1).values())
    redis.lpush("queue:default", *(payload(number, **fields) for number in range(16, 28)))
    while redis.llen("queue:default"):
        raws = worker.exchange({}, want=100).values()
        assert sum(map(len, raws)) < 5.5 * MB
        order += numbers(raws)
    assert order == list(range(28))


def test_queues_share_the_bound_and_take_turns(worker, redis):
    for queue, first in (("default", 0), ("other", 100)):
        redis.lpush(f"queue:{queue}", *(payload(first + n, ties={"later": 1}) for n in range(12)))
    claims = [numbers(worker.exchange({}, want=100).values()) for _ in range(6)]
    assert [len(each) for each in claims] == [2] * 6
    assert 2 <= sum(each[0] >= 100 for each in claims) <= 4


def test_promotion_and_trimming_go_in_steps(worker, redis):
    for key in ("schedule", "retry", "dead"):
        redis.zadd(key, {payload(n, "x" if n < 16 else LARGE, key=key): 1 + n for n in range(22)})
    while left := redis.zcard("schedule") + redis.zcard("retry"):
        before = redis.memory_usage("queue:default", samples=0) or 0
        worker.promote()
        assert redis.zcard("schedule") + redis.zcard("retry") < left
        assert redis.memory_usage("queue:default", samples=0) - before < 3 * MB
    assert redis.llen("queue:default") == 44
    for left in (4, 2, 0):
        worker.heartbeat()
        assert redis.zcard("dead") == left


@pytest.mark.parametrize("how", ["recovery", "lost reply"])
@pytest.mark.parametrize(("count", "text"), [(8, LARGE), (2000, "x")], ids=["large", "many"])
def test_claims_are_requeued_in_steps_and_in_order(worker, redis, how, count, text):
    redis.lpush("queue:default", *(payload(number, text) for number in range(count)))
    claim_all(worker)
    worker.claimed = {}
    redis.config_resetstat()
    worker.recover([]) if how == "recovery" else worker.register()
    assert redis.info("commandstats")["cmdstat_evalsha"]["calls"] >= 4
    assert numbers(reversed(redis.lrange("queue:default", 0, -1))) == list(range(count))
    assert count_claimed(redis) == 0


def test_a_dead_workers_jobs_are_recovered_in_steps_and_reported_once(app, worker, redis):
    redis.lpush("queue:default", *(payload(number, "x") for number in range(1500)))
    claim_all(worker)
    redis.zadd("sidework:workers", {"worker": 1})
    survivor = ManualWorker(app, "survivor")
    redis.hset("sidework:worker:survivor", "judges_from", 0)
    lengths, reported = [0], []
    while redis.exists("sidework:worker:worker"):
        reported += survivor.session.heartbeat(leaving=False, keep_dead=1).recovered
        lengths.append(redis.llen("queue:default"))
        assert lengths[-1] - lengths[-2] <= 500
    survivor.close()
    assert (lengths[-1], [each.count for each in reported]) == (1500, [1500])


@pytest.mark.parametrize("end", ["failure", "result"])
def test_no_request_or_reply_of_a_worker_is_large(app, redis, monkeypatch, end):
    def job(number, text):
        if end == "failure":
            raise ValueError
        return text[: MB // 2]

    app.job(job, name="job", retry=1, keep_result=60 if end == "result" else None)
    redis.lpush("queue:default", *(payload(n, "x" if n < 16 else LARGE) for n in range(36)))
    sizes, write, receive = [], Connection._write, Connection.receive

    def size_of(reply):
        return (
            sum(map(size_of, reply))
            if isinstance(reply, list)
            else len(reply)
            if isinstance(reply, bytes)
            else 0
        )

    def measured(self):
        sizes.append(size_of(reply := receive(self)))
        return reply

    monkeypatch.setattr(
        Connection, "_write", lambda self, data: (sizes.append(len(data)), write(self, data))
    )
    monkeypatch.setattr(Connection, "receive", measured)
    for _ in range(2):
        Worker(app, concurrency=100, burst=True).run()
        if redis.exists("retry"):
            make_due(redis, "retry")
    assert MB < max(sizes) < 3.5 * MB
    assert (redis.zcard("dead"), count_claimed(redis)) == (36 if end == "failure" else 0, 0)


@pytest.mark.parametrize(
    ("raw", "move"),
    [
        (LARGE.encode(), Move("unstarted")),
        (LARGE.encode(), Move("succeeded")),
        (b"x", Move("retrying", LARGE.encode())),
        (b"x", Move("succeeded", updates={"result": LARGE})),
    ],
    ids=["requeue", "tied", "rewritten", "result"],
)
def test_an_exchange_counts_all_the_bytes_that_its_ends_move(raw, move):
    in_flight = InFlight()
    in_flight.hold([(claim, raw, "default", None) for claim in range(9)])
    for claim in range(9):
        in_flight.add_move(claim, move)
    counts = []
    while in_flight.has_pending:
        outcomes = in_flight.next_outcomes()
        in_flight.confirm(outcomes)
        counts.append(len(outcomes.moves))
    assert (counts, in_flight.held) == ([2, 2, 2, 2, 1], set())


def test_an_exchange_that_fails_is_sent_again_smaller(app, proxy, redis):
    ran, app = [], App(proxy.url)
    app.job(lambda number, text: ran.append(number), name="job")
    redis.lpush("queue:default", *(payload(number, "x") for number in range(30)))

    def cut_large_claims(link, data, on_reply=proxy._on_reply):
        if data.count(b'"class"') > 2 and b"sidework.aside" not in data:
            link.cut()
        return on_reply(link, data)

    proxy._on_reply = cut_large_claims
    Worker(app, concurrency=30, burst=True).run()
    assert (sorted(ran), leftovers(redis)) == (list(range(30)), [])


def test_a_heartbeat_reports_a_bounded_share_of_the_running_jobs(app):
    info = ProcessInfo(
        WorkerInfo("worker", app.producer), Settings(queues={"default": 0}), embedded=False
    )
    names = SimpleNamespace(name="job", jid="1")
    runs = [
        SimpleNamespace(
            slot=n, claim=n + 1, progress=None, payload=names, raw=raw, started=1.0, queue="default"
        )
        for n, raw in enumerate(
            [payload(0, "x" * 9000).encode()] * 300 + [payload(0, "x").encode()] * 3000
        )
    ]
    runs[0].raw = payload(0, meta=LARGE).encode()
    slots = []
    while work := info.report(runs, False, 0, 0).work:
        assert len(work) <= 2000 and sum(map(len, work)) < 1.1 * MB
        slots += work[::2]
    assert slots == [str(slot) for slot in range(3300)]
    assert info.report(runs[1:], False, 0, 0).ended == ["0"]


def test_a_call_that_has_moved_a_large_job_leaves_claiming_to_the_next(worker, redis):
    redis.lpush("queue:default", *(payload(n, LARGE * 3, ties={"later": 1}) for n in range(2)))
    worker.claimed = worker.exchange({}, want=1)
    assert worker.exchange(dict.fromkeys(worker.claimed, "retrying"), want=1) == {}
    assert (redis.zcard("retry"), numbers(worker.exchange({}, want=1).values())) == (1, [1])
