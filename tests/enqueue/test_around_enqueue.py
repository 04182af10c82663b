import asyncio
from contextvars import ContextVar

import pytest

from sidework import ArgumentError, Unavailable
from tests.support.payloads import queued_args, queued_payloads


async def together(job, numbers):
    await asyncio.gather(*map(job.aenqueue, numbers))


WAYS = {
    "one": lambda app, job, numbers: [job.enqueue(number) for number in numbers],
    "async": lambda app, job, numbers: asyncio.run(together(job, numbers)),
    "push": lambda app, job, numbers: [app.push("job", [number]) for number in numbers],
    "many": lambda app, job, numbers: job.enqueue_many(zip(numbers)),
    "amany": lambda app, job, numbers: asyncio.run(job.aenqueue_many(zip(numbers))),
    "all": lambda app, job, numbers: app.enqueue_all(map(job.bind, numbers)),
}


@pytest.fixture(params=WAYS)
def enqueue(request, app, job):
    return lambda *numbers: WAYS[request.param](app, job, numbers)


def test_middleware_nests_around_the_write(app, redis, enqueue):
    seen = []
    for label in ("outer", "inner"):

        @app.around_enqueue
        def watch(outgoing, label=label):
            seen.append((label, redis.llen("queue:default")))
            yield
            seen.append((label, redis.llen("queue:default")))

    enqueue(1)
    assert seen == [("outer", 0), ("inner", 0), ("inner", 1), ("outer", 1)]


def test_middleware_can_tag_reroute_and_skip_each_job(app, redis, enqueue):
    @app.around_enqueue
    def steer(outgoing):
        if outgoing.args == (2,):
            return
        if outgoing.args == (3,):
            outgoing.queue = "low"
            outgoing.meta["who"] = [outgoing.name, outgoing.id]
        yield

    enqueue(1, 2, 3, 4)
    (moved,) = queued_payloads(redis, "low")
    assert (moved["queue"], moved["meta"]) == ("low", {"who": ["job", moved["jid"]]})
    assert [(payload["args"], payload.get("meta")) for payload in queued_payloads(redis)] == [
        ([1], None),
        ([4], None),
    ]


def test_each_job_has_its_own_context(app, redis, enqueue):
    span, seen = ContextVar("span", default=None), []

    @app.around_enqueue
    def trace(outgoing):
        before, token = span.get(), span.set(outgoing.args)
        yield
        seen.append((before, span.get() == outgoing.args))
        span.reset(token)

    enqueue(1, 2, 3)
    assert seen == [(None, True)] * 3


def test_middleware_sees_a_failed_write(app, server, enqueue):
    seen = []

    @app.around_enqueue
    def watch(outgoing):
        try:
            yield
        except Unavailable:
            seen.append(outgoing.args)
            raise

    server.stop()
    with pytest.raises(Unavailable):
        enqueue(1)
    assert seen == [(1,)]


def test_middleware_that_raises_stores_nothing(app, redis, enqueue):
    @app.around_enqueue
    def forbid(outgoing):
        raise PermissionError
        yield

    with pytest.raises(PermissionError):
        enqueue(1)
    assert queued_args(redis) == []


@pytest.mark.parametrize(("name", "value"), [("meta", {"at": object()}), ("queue", "two words")])
def test_what_middleware_sets_is_checked(app, redis, enqueue, name, value):
    @app.around_enqueue
    def spoil(outgoing):
        setattr(outgoing, name, value)
        yield

    with pytest.raises(ArgumentError, match=name):
        enqueue(1)
    assert redis.dbsize() == 0


def test_middleware_must_be_a_plain_generator(app):
    async def asynchronous(outgoing):
        yield

    for wrong in (asynchronous, lambda outgoing: None):
        with pytest.raises(ArgumentError, match="plain def"):
            app.around_enqueue(wrong)
