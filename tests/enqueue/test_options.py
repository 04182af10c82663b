"""What a decorator, hook or option accepts takes effect. The rest is refused with a hint."""

import json
from contextlib import asynccontextmanager, contextmanager
from functools import partial, wraps

import pytest

import sidework
from sidework import ArgumentError


def generator(*args):
    yield


async def async_generator(*args):
    yield


async def coroutine(*args):
    return 1


class GeneratorObject:
    def __call__(self, *args):
        yield


GENERATORS = [
    generator,
    async_generator,
    contextmanager(generator),
    asynccontextmanager(async_generator),
    partial(generator, 1),
    partial(contextmanager(generator)),
    GeneratorObject(),
]


@pytest.mark.parametrize("fn", GENERATORS)
def test_a_generator_is_refused_wherever_it_would_not_run(app, job, fn):
    hooks = [app.on(event) for event in ("startup", "quiet", "shutdown", "error", "dead")]
    for decorate in [*hooks, job.on_dead, app.job(name="other")]:
        with pytest.raises(ArgumentError, match="Remove the yield"):
            decorate(fn)
    with pytest.raises(ArgumentError, match="without async or yield"):
        app.job(backoff=fn)


def test_a_startup_hook_that_hides_a_generator_fails_the_start(app):
    app.on("startup")(lambda: generator())
    with pytest.raises(ArgumentError, match="Remove the yield"):
        sidework.Worker(app, burst=True).run()


@pytest.mark.parametrize(
    ("backoff", "hint"),
    [(coroutine, "without async"), (lambda attempt: 1, r"backoff\(attempt, error\)")],
)
def test_a_backoff_that_could_not_be_used_is_refused(app, backoff, hint):
    with pytest.raises(ArgumentError, match=hint):
        app.job(backoff=backoff)


def test_a_method_is_refused_and_a_function_in_a_class_is_not(app):
    with pytest.raises(ArgumentError, match=r"Mailer\.send is a method.*outside the class"):

        class Mailer:
            @app.job
            def send(self, user_id: int = 0): ...

    class Namespace:
        @staticmethod
        @app.job
        def send(user_id: int): ...

    assert Namespace().send.bind(7).args == (7,)


def test_objects_partials_and_bound_methods_run_as_jobs_and_hooks(app):
    seen = []

    class Recorder:
        async def __call__(self, value="hook"):
            seen.append(value)

        def record(self, value):
            seen.append(value)

    app.on("startup")(Recorder())
    app.job(Recorder(), name="object").enqueue("object")
    app.job(partial(Recorder()), name="partial").enqueue("partial")
    app.job(Recorder().record).enqueue("method")
    sidework.Worker(app, burst=True, concurrency=1).run()
    assert seen == ["hook", "object", "partial", "method"]
    assert app.definitions["object"].is_async


def test_a_hook_is_checked_against_the_decorator_that_supplies_its_argument(app):
    seen = []

    def inner(pool):
        seen.append(pool)

    app.on("startup")(wraps(inner)(lambda: inner("pool")))
    sidework.Worker(app, burst=True).run()
    assert seen == ["pool"]


def test_what_a_started_worker_would_ignore_is_refused(app, job):
    with sidework.Worker(app):
        with pytest.raises(sidework.Error, match="worker has already started"):
            app.periodic(job.bind(), 60)
        with pytest.raises(sidework.Error, match="worker has already started"):
            app.on("startup")(lambda: None)
    assert not app.schedules
    app.periodic(job.bind(), 60)
    assert len(app.schedules) == 1


@pytest.mark.parametrize("name", ["mail", "old_mail"])
def test_push_uses_the_options_of_a_job_that_the_app_defines(app, redis, name):
    app.job(lambda: None, name="mail", aliases=["old_mail"], queue="mail", retry=3, expires=60)
    app.push(name)
    app.push(name, queue="other", retry=1, expires=None)
    own, overridden = (json.loads(redis.lpop(f"queue:{queue}")) for queue in ("mail", "other"))
    assert (own["class"], own["retry"], "expires_at" in own) == (name, 3, True)
    assert (overridden["retry"], "expires_at" in overridden) == (1, False)


def test_one_enqueue_can_turn_off_a_kept_result(app):
    job = app.job(lambda: 7, name="kept", keep_result=60)
    dropped = [job.using(keep_result=None).enqueue(), app.push("kept", keep_result=None)]
    kept = job.using(keep_result=None).using(keep_result=30).enqueue()
    sidework.Worker(app, burst=True).run()
    assert [handle.status() for handle in dropped] == ["unknown", "unknown"]
    assert kept.result() == 7


def test_a_periodic_call_may_be_registered_again_only_with_the_same_options(app, job):
    app.periodic(job.bind(), 60)
    app.periodic(job.bind(), 60)
    with pytest.raises(ArgumentError, match="once"):
        app.periodic(job.using(retry=1).bind(), 60)


def test_a_flag_must_be_true_or_false(app, job):
    with pytest.raises(ArgumentError, match="burst must be True or False"):
        sidework.Worker(app, burst="false")
    with pytest.raises(ArgumentError, match="detached must be True or False"):
        app.batch(detached="false")
    with pytest.raises(ArgumentError, match="detached must be True or False"):
        app.chain(job.bind(), detached="false")
