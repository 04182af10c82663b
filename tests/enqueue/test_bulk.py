import asyncio
import json

import pytest

from sidework import App, ArgumentError, Unavailable
from tests.support.payloads import queued_args, queued_payloads


async def slowly(items):
    for item in items:
        yield item


WAYS = {
    "many": lambda app, job, rows: job.enqueue_many(rows),
    "all": lambda app, job, rows: app.enqueue_all(job.bind(*row) for row in rows),
    "amany": lambda app, job, rows: asyncio.run(job.aenqueue_many(rows)),
    "amany-stream": lambda app, job, rows: asyncio.run(job.aenqueue_many(slowly(rows))),
    "aall-stream": lambda app, job, rows: asyncio.run(
        app.aenqueue_all(slowly(job.bind(*row) for row in rows))
    ),
}
every_way = pytest.mark.parametrize("bulk", WAYS.values(), ids=WAYS)


@every_way
def test_rows_are_streamed_and_stored_in_order(app, job, redis, bulk):
    def rows():
        yield from ((number,) for number in range(2499))
        assert redis.llen("queue:default") > 1000
        yield [2499]

    assert bulk(app, job, iter(())) == 0
    assert bulk(app, job, rows()) == 2500
    assert queued_args(redis) == [[number] for number in range(2500)]
    assert len({payload["jid"] for payload in queued_payloads(redis)}) == 2500


@every_way
def test_bad_row_stops_it_and_the_error_says_how_far_it_got(app, job, redis, bulk):
    with pytest.raises(ArgumentError, match="tuple") as caught:
        bulk(app, job, ((number if number != 2100 else (),) for number in range(3000)))
    assert 0 < caught.value.enqueued <= 2100
    assert queued_args(redis) == [[number] for number in range(caught.value.enqueued)]
    assert caught.value.__notes__ == [
        f"The first {caught.value.enqueued:,} jobs were enqueued before this error."
    ]


@every_way
@pytest.mark.server("--maxmemory", "6mb")
def test_full_server_stops_it_and_the_count_is_exact(app, job, redis, bulk):
    with pytest.raises(Unavailable, match="is full") as caught:
        bulk(app, job, ((number, "x" * 500) for number in range(100_000)))
    assert caught.value.enqueued == redis.llen("queue:default") > 0


def test_large_rows_travel_in_small_chunks(job, redis):
    def rows():
        for number in range(12):
            assert redis.llen("queue:default") > number - 4
            yield ("x" * 400_000,)

    assert job.enqueue_many(rows()) == 12


def test_delayed_rows_keep_their_order(job, redis):
    job.using(delay=60).enqueue_many((number,) for number in range(50))
    assert [json.loads(raw)["args"][0] for raw in redis.zrange("schedule", 0, -1)] == list(
        range(50)
    )


def test_enqueue_all_mixes_jobs_keywords_and_options(app, job, redis):
    calls = [
        job.bind(1),
        job.using(queue="low").bind(to=2),
        job.using(delay=60).bind(3),
        app.bind("Ruby", [4]),
    ]
    assert app.enqueue_all(calls) == 4
    assert queued_args(redis) == [[1], [4]]
    assert queued_payloads(redis, "low")[0]["kwargs"] == {"to": 2}
    assert redis.zcard("schedule") == 1


@pytest.mark.parametrize("row", [1, "ab", {"to": 1}])
def test_row_that_is_no_tuple_is_refused(job, row):
    with pytest.raises(ArgumentError, match=r"Write a single one as \(value,\)"):
        job.enqueue_many([row])


def test_enqueue_all_takes_only_its_own_calls(app, job):
    with pytest.raises(ArgumentError, match=r"job\.bind"):
        app.enqueue_all([job])
    with pytest.raises(ArgumentError, match="another App"):
        App().enqueue_all([job.bind()])


def test_error_tells_which_jobs_of_a_chunk_were_refused(app, job, redis):
    redis.set("queue:broken", "no list")
    calls = [
        job.using(queue="broken" if number in (1, 3, 5) else "default").bind(number)
        for number in range(6)
    ]
    with pytest.raises(Unavailable, match="refused the queue broken") as caught:
        app.enqueue_all(calls)
    assert queued_args(redis) == [[0], [2], [4]]
    assert (caught.value.enqueued, caught.value.reached, caught.value.refused) == (3, 5, (1, 3))
    assert caught.value.__notes__ == [
        "Of the first 5 jobs, 3 were enqueued before this error, and 2 were refused."
    ]


@every_way
def test_error_counts_skipped_jobs_as_reached_but_not_as_enqueued(app, job, redis, bulk):
    @app.around_enqueue
    def only_even(outgoing):
        if outgoing.args[0] % 2 == 0:
            yield

    with pytest.raises(ArgumentError) as caught:
        bulk(app, job, ((number if number != 2100 else (),) for number in range(3000)))
    assert queued_args(redis) == [[number] for number in range(0, caught.value.reached, 2)]
    assert caught.value.enqueued == redis.llen("queue:default") > 0
    assert (job.enqueue(1).skipped, job.enqueue(2).skipped) == (True, False)
