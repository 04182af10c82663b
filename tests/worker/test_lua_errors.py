"""An error in a script names the source file and line."""

import re

import pytest

from sidework import Unavailable
from sidework.storage.scripts import Script, bundle, sources


def line_named_in(message, file):
    number = int(re.search(rf"{file}\.lua:(\d+)", message)[1])
    return sources()[file].splitlines()[number - 1]


def test_a_failed_command_is_reported_with_its_file_and_line(app, redis):
    redis.set("sidework:workers", "not a sorted set")
    store = app.producer.store
    with pytest.raises(Unavailable, match="WRONGTYPE") as raised:
        store.run(Script("renew_lease").call(store.keys, "worker"))
    assert '"ZADD", key.workers' in line_named_in(str(raised.value), "renew_lease")


@pytest.mark.parametrize(("tie", "code"), [("5", "tie.key"), ('{"key":"k"}', "key.locks")])
def test_the_warning_for_a_failed_tie_has_its_file_and_line(redis, tie, code):
    redis.set("sidework:locks", "not a hash")
    # Redis's log cannot be read through a connection, so this copy stores the warning in a key.
    events = sources()["lib/events"].replace("redis.log(redis.LOG_WARNING,", 'call("SET", "log",')
    text = bundle("push", sources() | {"lib/events": events}).text
    raw = f'{{"jid":"ab","ties":{{"unique":{tie}}},"class":"job"}}'
    redis.eval(text, 1, "sidework:script", "producer", 1, '{"queue":"q","tied":true}', 1, raw)
    assert redis.lrange("queue:q", 0, -1) == [raw]
    assert code in line_named_in(redis.get("log"), "features/unique")
    assert redis.get("log").startswith("sidework: the unique tie failed: features/unique.lua:")
