"""Jobs reuse Django's connections, and never each other's transactions."""

import asyncio
import functools
from contextlib import closing, suppress

import pytest
from asgiref.sync import sync_to_async
from django.contrib.auth.models import Group
from django.core.cache import cache
from django.core.management import call_command
from django.db import DatabaseError, connection, connections, transaction
from django.test import override_settings
from django.utils import timezone

from tests.contrib.orms import DjangoOrm
from tests.support.workers import Gate, run_burst


def define(app, kind, body):
    async def awaited(*args):
        return await sync_to_async(body)(*args)

    wrapped = functools.wraps(awaited)(lambda *args: awaited(*args))
    return app.job({"sync": body, "async": awaited, "wrapped": wrapped}[kind], name=kind, retry=0)


def leave_open(how):
    if how == "begin":
        connection.cursor().execute("BEGIN")
    elif how == "manual":
        transaction.set_autocommit(False)
    else:
        transaction.atomic().__enter__()
    connection.cursor().execute("INSERT INTO auth_group (name) VALUES ('left open')")
    if how == "broken":
        with suppress(DatabaseError):
            Group.objects.create(name="left open")
    raise ValueError


def test_one_connection_serves_all_jobs_and_no_transaction_outlasts_one(database, server, redis):
    drivers, ways = [], ["atomic", "broken", "begin", "manual"]

    def body(kind, how, commits):
        connection.ensure_connection()
        drivers.append((kind, connection.connection))
        Group.objects.create(name=f"{kind} {how}") if commits else leave_open(how)

    with closing(DjangoOrm(database, server.url)) as django:
        call_command("migrate", verbosity=0)
        connections.settings["default"]["CONN_MAX_AGE"] = None
        kinds = ["sync", "async", "wrapped"]
        for kind in kinds:
            job = define(django.app, kind, body)
            job.enqueue_many((kind, how, commits) for how in ways for commits in (False, True))
        run_burst(django.app, concurrency=1)
        names = set(Group.objects.values_list("name", flat=True))
    assert names == {f"{kind} {how}" for kind in kinds for how in ways}
    assert redis.zcard("dead") == 12
    assert len(set(drivers)) == 3


@pytest.mark.parametrize("kind", ["sync", "async", "wrapped", "aincr"])
def test_jobs_share_a_cache_connection_and_no_time_zone(django, server, redis, kind):
    zones = []

    def body():
        zones.append(timezone.get_current_timezone_name())
        timezone.activate("Asia/Tokyo")
        cache.set("port", 1)

    async def aincr():
        zones.append(timezone.get_current_timezone_name())
        await asyncio.gather(cache.aset("port", 1), cache.aget("port"))

    job = django.app.job(aincr) if kind == "aincr" else define(django.app, kind, body)
    job.enqueue_many([()] * 30)
    backend = {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": server.url}
    with override_settings(CACHES={"default": backend}), timezone.override("Europe/Paris"):
        before = redis.info("stats")["total_connections_received"]
        run_burst(django.app, concurrency=1)
        assert redis.info("stats")["total_connections_received"] - before < 10
    assert zones == [timezone.get_default_timezone_name()] * 30 and not redis.exists(
        "dead", "retry"
    )


def test_a_query_that_hangs_does_not_hold_up_the_slots_next_job(django, redis):
    counts = []
    call_command("migrate", verbosity=0)

    @django.app.job(timeout=0.1, retry=0)
    async def hang():
        await sync_to_async(gate.wait)()

    @django.app.job
    async def count():
        counts.append(await Group.objects.acount())

    @django.app.on("error")
    async def count_in_hook(job, error):
        await count()

    hang.enqueue()
    count.enqueue()
    with Gate() as gate:
        run_burst(django.app, concurrency=1)
    assert counts == [0, 0] and redis.zcard("dead") == 1


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_a_hooks_open_transaction_reaches_no_other_hook(django, kind):
    call_command("migrate", verbosity=0)
    django.app.on("error")(lambda job, error: leave_open("atomic"))
    django.app.on("dead")(lambda job, error: Group.objects.create(name="dead"))
    define(django.app, kind, lambda: 1 / 0).enqueue()
    run_burst(django.app)
    assert list(Group.objects.values_list("name", flat=True)) == ["dead"]
