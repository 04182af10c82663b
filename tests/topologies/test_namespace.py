"""A store with a namespace keeps all its keys under that prefix."""

from sidework.storage.keys import Keys
from sidework.storage.locations import find
from sidework.storage.pipeline import each_shard
from sidework.storage.plans import send
from sidework.storage.store import Store

ENTRY = (b'{"queue":"mail"}', b'{"jid":"0123456789abcdef01234567","class":"a","args":[]}')


def test_a_job_is_found_only_in_its_own_namespace(group):
    def times_found(store):
        found = store.run(each_shard(store, find, "0123456789abcdef01234567", ["queued"]))
        return sum(each is not None for each in found)

    shop = Store(group.url, namespace="shop:")
    assert shop.run(shop.pusher.push_one(ENTRY)) is None
    assert shop.topology.is_cluster == (group.layout == "cluster")
    assert times_found(shop) == 1
    assert times_found(Store(group.url, namespace="blog:")) == 0
    assert times_found(Store(group.url)) == 0


def test_wildcards_in_a_namespace_match_only_themselves(server, redis):
    keys = Keys("[a]*:")
    redis.mset({"[a]*:own": 1, "ab:other": 1})
    assert Store(server.url).run(send(keys, "KEYS", keys.glob("*"))) == [b"[a]*:own"]
