"""The scripts' reader and writer of single fields, against arbitrary JSON."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sidework import JobFailed
from sidework.storage.recovery import release
from sidework.storage.scripts import bundle, sources
from tests.support.manual_worker import ManualWorker
from tests.support.payloads import raw_payload
from tests.support.workers import count_claimed, run_burst


def script(body):
    text = f'#!lua\nlocal payload = require("lib/payload")\n{body}'
    return bundle("test", sources() | {"test": text}).text


SCRIPT = script('return {payload.set(unpack(ARGV)), payload.get(ARGV[1], ARGV[2], "string")}')

names = st.sampled_from(["queue", "enqueued_at", "crashes"])
pieces = st.sampled_from([*'"\\{}[],: \n\0é', '"queue":', '"class"', "%1"])
texts = names | st.lists(pieces, max_size=6).map("".join) | st.text(max_size=5)
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)
styles = st.fixed_dictionaries(
    {
        "ensure_ascii": st.booleans(),
        "indent": st.sampled_from([None, 1, "\t"]),
        "separators": st.sampled_from([(",", ":"), (", ", ": "), (" ,\r\n", " : ")]),
        "sort_keys": st.booleans(),
    }
)
seeded = settings(
    max_examples=300,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


@seeded
@given(st.dictionaries(texts, values, max_size=4), styles, names, values)
def test_one_field_is_read_and_set_and_every_other_byte_stays(redis, fields, style, name, value):
    fields = fields | {"class": "job"}
    raw, text = json.dumps(fields, **style), json.dumps(value)
    written, *read = redis.eval(SCRIPT, 1, "", raw, name, text)
    assert read == ([fields[name]] if isinstance(fields.get(name), str) else [])
    assert json.loads(written) == fields | {name: value}
    before, _, after = redis.eval(SCRIPT, 1, "", raw, name, "\1")[0].partition("\1")
    if name in fields:
        assert raw.startswith(before) and raw.endswith(after)
        assert json.loads(raw[len(before) : len(raw) - len(after)]) == fields[name]
    else:
        assert (before, after) == (f'{raw[:-1]},"{name}":', "}")


@seeded
@given(
    st.binary(max_size=20)
    | st.lists(pieces | st.just('{"class":'), max_size=12).map("".join).map(str.encode),
    names,
)
def test_no_bytes_make_the_script_fail(raw_redis, raw, name):
    written = raw_redis.eval(SCRIPT, 1, "", raw, name, "1")[0]
    assert written == raw or (raw.lstrip().startswith(b"{") and raw.rstrip().endswith(b"}"))


LOOKALIKE = {"queue": "wrong", "crashes": 9, "class": "wrong", "cancelled": True, "text": '"]} [\\'}
WALKED = script('payload.get(ARGV[1], ARGV[2], "string") return require("lib/budget").left')


@seeded
@given(
    st.permutations(["class", "queue", "args", "error_message", "tags"]),
    styles,
    names,
    st.sampled_from([30, 900]),
)
def test_fields_are_found_on_either_side_of_large_arguments(redis, order, style, name, count):
    known = {
        "class": "job",
        "queue": "q",
        "args": [[LOOKALIKE] * count],
        "error_message": '"' * 500,
    }
    fields = {each: known.get(each, [LOOKALIKE]) for each in order}
    written, *read = redis.eval(SCRIPT, 1, "", json.dumps(fields, **style), name, "1")
    assert (read, json.loads(written)) == (["q"] * (name == "queue"), fields | {name: 1})
    assert written.count(f'"{name}"') == (count + 1) * (name in LOOKALIKE) + 1


def test_the_work_of_a_search_does_not_grow_with_the_arguments(redis):
    raws = [json.dumps({"class": "job", "args": [[LOOKALIKE] * count]}) for count in (100, 20_000)]
    assert len({redis.eval(WALKED, 1, "", raw, "cancelled") for raw in raws}) == 1


def test_the_queue_is_found_between_two_large_values(redis):
    raw = json.dumps(
        {"class": "job", "args": [LOOKALIKE] * 100, "queue": "q", "other": [LOOKALIKE] * 100}
    )
    assert redis.eval(SCRIPT, 1, "", raw, "queue", "1")[1] == "q"


def test_a_failure_keeps_fields_in_reach_beside_another_clients_large_field(app, redis):
    @app.job(name="job", keep_result=60, retry=0)
    def job(rows):
        raise ValueError("no rows")

    rows = [LOOKALIKE] * 100
    redis.lpush("queue:default", raw_payload("job", rows, context=rows, expires_at=4e9))
    run_burst(app)
    (raw,) = redis.zrange("dead", 0, -1)
    for name in ("expires_at", "retry_count", "error_class"):
        assert redis.eval(SCRIPT, 1, "", raw, name, "1")[0].count(f'"{name}"') == 1
    with pytest.raises(JobFailed, match="no rows"):
        app.handle("f" * 24).result(1)


def test_a_cancel_holds_for_a_job_that_is_stuck_in_a_deep_stack(app, redis):
    handle = app.job(lambda: None, name="job").enqueue()
    worker, store = ManualWorker(app, "manual"), app.producer.store
    (claim,) = worker.exchange({}, 1)
    assert handle.cancel() == "stopping"
    store.run(release(store.keys, "manual", {claim: {"kind": "timeout", "stack": ["frame"] * 400}}))
    assert (redis.llen("queue:default"), count_claimed(redis)) == (0, 0)
    worker.close()
