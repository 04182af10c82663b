"""Jobs under a limit of one start in order.

That holds whichever jobs hold their other limits, and whichever queues are paused.
"""

import json
import random
from collections import defaultdict
from contextlib import closing

import pytest

from sidework import Concurrency
from tests.support import leftovers
from tests.support.manual_worker import QUEUES, ManualWorker

EACH = Concurrency(1, key=lambda key: key, name="each")
FEW, ONE = Concurrency(2, name="few"), Concurrency(1, name="one")
KINDS = {
    "each": [EACH],
    "each few": [EACH, FEW],
    "all": [ONE, FEW, EACH],
    "few": [FEW],
    "one": [ONE],
}


@pytest.mark.parametrize("seed", range(10))
def test_jobs_with_the_same_limits_key_and_queue_start_in_order_and_all_end(app, redis, seed):
    chance, due = random.Random(seed), defaultdict(list)
    jobs = {
        kind: app.job(lambda number, key: None, name=kind, limit=limit)
        for kind, limit in KINDS.items()
    }
    kinds = chance.sample(list(KINDS), chance.randint(2, 5))

    def line_of(raw):
        job = json.loads(raw)
        return due[job["class"], job["args"][1], job["queue"]], job["args"][0]

    def exchange(endings, want):
        for claim, state in endings.items():
            if state == "succeeded":
                line, number = line_of(worker.claimed[claim])
                line.remove(number)
        claims = worker.exchange(endings, want)
        worker.claimed = {
            claim: raw for claim, raw in worker.claimed.items() if claim not in endings
        } | claims
        for raw in claims.values():
            line, number = line_of(raw)
            assert line[0] == number or json.loads(raw)["class"] == "few"

    def look_again():
        for timer in redis.zrange("sidework:timers", 0, -1):
            redis.zadd("sidework:timers", {timer: 0}, xx=True)
        worker.promote()

    with closing(ManualWorker(app, "ash")) as worker:
        for number in range(400):
            step = chance.randrange(10)
            if step < 3:
                kind, key, queue = chance.choice(kinds), chance.randrange(2), chance.choice(QUEUES)
                jobs[kind].using(queue=queue).enqueue(number, key)
                due[kind, key, queue].append(number)
            elif step < 8:
                ending = [claim for claim in worker.claimed if chance.random() < 0.5]
                exchange(
                    {claim: chance.choice(["succeeded", "queued"]) for claim in ending},
                    chance.randrange(5),
                )
            elif step == 8:
                chance.choice([app.admin.pause, app.admin.resume])(chance.choice(QUEUES))
            else:
                look_again()
        for queue in QUEUES:
            app.admin.resume(queue)
        look_again()
        for _ in range(2 * sum(map(len, due.values())) + 1):
            exchange(dict.fromkeys(worker.claimed, "succeeded"), 50)
            worker.promote()
        assert not any(due.values())
        worker.recover(())
    assert leftovers(redis) == []
