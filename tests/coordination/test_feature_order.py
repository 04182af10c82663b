"""Features receive their events in a fixed order."""

import json

from sidework.storage.scripts import Script


def test_a_closed_batch_rejects_a_job_before_its_unique_key_is_checked(app, redis):
    redis.hset("sidework:locks", "key", "holder")
    ties = {"unique": {"key": "key", "ends": "finished"}, "batch": "closed"}
    raw = json.dumps({"jid": "ab", "ties": ties, "class": "job"})
    store, route = app.producer.store, '{"queue":"default","tied":true}'
    [(_, code, _)] = store.run(Script("push").once(store.keys, route, 1, raw))
    assert (code, redis.llen("queue:default")) == (b"batch", 0)
