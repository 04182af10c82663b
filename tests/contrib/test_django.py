"""`@app.job` in a Django project."""

import asyncio
import os
from contextlib import closing

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.contrib.auth.models import Group
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError, call_command
from django.db import connection, connections, transaction
from django.db.models.signals import post_delete, post_save
from django.test import override_settings
from django.utils.functional import SimpleLazyObject

import sidework
from sidework.contrib.django import aeach, each, project
from sidework.testing import Jobs
from tests.contrib.orms import Database, DjangoOrm, Rollback
from tests.contrib.outbox_helpers import define_echo_job, queued_values
from tests.support import wait_until

elsewhere = sidework.App("unix:///nonexistent")
stray = elsewhere.job(name="stray")(lambda: None)


def test_async_code_within_a_transaction_joins_it(django, redis):
    job = define_echo_job(django.app)
    with django.transaction():
        async_to_sync(job.aenqueue)(1)
        raise Rollback
    with transaction.atomic():
        async_to_sync(job.aenqueue)(2)
        assert queued_values(redis) == []
    asyncio.run(job.aenqueue(3))
    assert queued_values(redis) == [2, 3]


def test_with_autocommit_off_a_worker_delivers(django, redis):
    job = define_echo_job(django.app)
    transaction.set_autocommit(False)
    job.enqueue(1)
    transaction.rollback()
    job.enqueue(2)
    transaction.commit()
    transaction.set_autocommit(True)
    django.sweeper().sweep()
    assert queued_values(redis) == [2]


def test_a_commit_hook_of_the_project_can_fail_or_enqueue(django, redis):
    job = define_echo_job(django.app)
    with pytest.raises(ZeroDivisionError), transaction.atomic():
        transaction.on_commit(lambda: job.enqueue(1))
        transaction.on_commit(lambda: 1 / 0)
        job.enqueue(2)
    django.sweeper().sweep()
    assert queued_values(redis) == [1, 2]


def test_receivers_of_every_model_do_not_hear_of_the_outbox(django, redis):
    job = define_echo_job(django.app)

    def audit(**_):
        job.enqueue("audit")

    for signal in (post_save, post_delete):
        signal.connect(audit)
    with transaction.atomic():
        job.enqueue(1)
    assert post_save.disconnect(audit) & post_delete.disconnect(audit)
    assert queued_values(redis) == [1]


def test_a_model_is_refused_with_the_advice_to_pass_its_key(django):
    @django.app.job
    def typed(group_id: int, others: list[int] = ()): ...

    group = Group(pk=1)
    for call in (
        lambda: define_echo_job(django.app).enqueue(group),
        lambda: typed.enqueue(group),
        lambda: typed.enqueue(1, others=[group]),
        lambda: typed.enqueue(SimpleLazyObject(lambda: group)),  # As request.user is.
    ):
        with pytest.raises(
            sidework.ArgumentError, match=r"a Group is a database row.*Pass its primary key"
        ):
            call()
    with pytest.raises(sidework.ArgumentError, match="pass an id"):

        @django.app.job
        def annotated(group: Group): ...


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_loop_over_a_queryset_resumes_by_key_while_rows_change(django, mode):
    call_command("migrate", verbosity=0)
    Group.objects.bulk_create(Group(pk=pk, name=str(-pk)) for pk in range(1, 11))
    seen = []

    def sync():
        for group in each(Group.objects.exclude(pk=5), chunk_size=3):
            seen.append(group.pk)
            group.delete()

    async def asynchronous():
        async for group in aeach(Group.objects.exclude(pk=5), chunk_size=3):
            seen.append(group.pk)
            if group.pk % 2:
                await group.adelete()

    with Jobs(django.app) as jobs:
        django.app.job(sync if mode == "sync" else asynchronous).enqueue()
        jobs.drain(interrupt_after=4)
        jobs.drain()
        assert jobs.enqueued(state="succeeded")[0].runs > 1
    assert seen == [1, 2, 3, 4, 6, 7, 8, 9, 10]


def test_a_queryset_that_cannot_be_resumed_is_refused():
    for queryset in (
        Group.objects.order_by("name"),
        Group.objects.all()[:5],
        Group.objects.values("pk"),
        [Group()],
    ):
        with pytest.raises(sidework.ArgumentError, match=r"^each"):
            each(queryset)


@pytest.mark.postgres
@pytest.mark.parametrize("max_age", [0, None])
def test_jobs_outlive_a_restart_of_the_database_and_leak_no_connection(postgres, server, max_age):
    def backend_pid():
        with connection.cursor() as cursor:
            return cursor.execute("SELECT pg_backend_pid()").fetchone()[0]

    async def abackend_pid():
        return await sync_to_async(backend_pid)()

    database = Database(postgres.create_database(), postgres.host)
    with closing(DjangoOrm(database, server.url)) as django:
        connections.settings["default"]["CONN_MAX_AGE"] = max_age
        job, ajob = (
            django.app.job(fn, keep_result=60, retry=0) for fn in (backend_pid, abackend_pid)
        )
        with sidework.Worker(django.app, concurrency=1):
            first, second = job.enqueue().result(15), job.enqueue().result(15)
            assert (first == second) == (max_age is None)
            ajob.enqueue().result(15)
            postgres.restart()
            assert job.enqueue().result(15) != ajob.enqueue().result(15)
            with postgres.connect("postgres") as watcher:
                query = "SELECT count(*) FROM pg_stat_activity WHERE datname = %s"
                wait_until(
                    lambda: (
                        watcher.execute(query, [database.name]).fetchone()[0]
                        == 2 * (max_age is None)
                    )
                )


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("redis://", "must be a dict"),
        ({"ULR": ""}, "Did you mean 'URL'"),
        ({"URL": "http://example"}, "SIDEWORK: "),
        ({"DATABASES": "default"}, "must be a list"),
        ({"DATABASES": ["other"]}, "not in DATABASES"),
        ({"IMPORTS": [os]}, "must list names"),
        ({"APP": elsewhere}, "must be a path"),
        ({"APP": "os:sep"}, "not a sidework.App"),
        ({"APP": "os:sep", "URL": ""}, "give url= to that App"),
    ],
)
def test_wrong_settings_are_named(setting, message):
    project._default_app.cache_clear()
    with override_settings(SIDEWORK=setting), pytest.raises(ImproperlyConfigured, match=message):
        project.get_app()


def test_checks_find_stray_jobs_bad_annotations_and_routers(django):
    class NoOutbox:
        def allow_migrate(self, db, app_label, **hints):
            return app_label != "sidework"

    def found():
        return sorted(message.id for message in checks.run_checks(tags=["sidework"]))

    assert found() == []
    call_command("makemigrations", "sidework", check=True, dry_run=True, verbosity=0)

    @django.app.job
    def vague(order: "Undefined"): ...  # noqa: F821

    with override_settings(SIDEWORK={"IMPORTS": [__name__]}, DATABASE_ROUTERS=[NoOutbox()]):
        assert found() == ["sidework.E001", "sidework.E002", "sidework.W001"]
    with override_settings(SIDEWORK={"IMPORTS": [__name__], "APP": f"{__name__}:elsewhere"}):
        assert (found(), len(elsewhere.producer.outboxes)) == ([], 1)


def test_call_command_uses_the_projects_server(django, monkeypatch, capsys, redis):
    monkeypatch.setenv("REDIS_URL", "unix:///nonexistent")
    call_command("sidework", "enqueue", "job", "[1]", "--queue", "low")
    assert (queued_values(redis, "low"), len(capsys.readouterr().out.strip())) == ([1], 24)
    assert os.environ["REDIS_URL"] == "unix:///nonexistent"
    with pytest.raises(CommandError, match="sidework show failed"):
        call_command("sidework", "show", "unknown")
