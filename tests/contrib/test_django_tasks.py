"""Django's tasks API on our backend."""

import asyncio
import importlib
from datetime import timedelta

import pytest
from django.contrib.auth.models import Group
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.db import transaction
from django.utils import timezone

import sidework
from sidework.contrib.django import Backend
from sidework.contrib.django.api import exceptions, signals
from sidework.testing import Jobs
from tests.contrib.orms import Rollback
from tests.support import wait_until


@pytest.fixture
def tasks(django):
    """Defined anew, for this test's app."""
    return importlib.reload(importlib.import_module("tests.contrib.tasks"))


@pytest.fixture
def heard():
    events = []

    def note(signal, task_result, **_):
        events.append((names[signal], task_result.status))

    names = {getattr(signals, f"task_{name}"): name for name in ("enqueued", "started", "finished")}
    for signal in names:
        signal.connect(note)
    yield events
    for signal in names:
        signal.disconnect(note)


def finished(result):
    wait_until(lambda: result.refresh() or result.is_finished)
    return result


def test_a_task_runs_and_its_result_tells_its_story(django, tasks, heard):
    result = tasks.echo.using(queue_name="mail").enqueue((1, b"two"), suffix={"big": 2**70})
    waiting = tasks.echo.get_result(result.id)
    assert (waiting.status, waiting.attempts, waiting.task.queue_name) == ("READY", 0, "mail")
    assert (waiting.args, waiting.kwargs) == ([[1, "two"]], {"suffix": {"big": 2**70}})
    with sidework.Worker(django.app):
        finished(result)
    assert (result.return_value, result.attempts, result.errors) == (
        [[1, "two"], {"big": 2**70}],
        1,
        [],
    )
    assert result.started_at == result.last_attempted_at <= result.finished_at
    assert abs(timezone.now() - result.enqueued_at) < timedelta(seconds=30)
    assert heard == [("enqueued", "READY"), ("started", "RUNNING"), ("finished", "SUCCESSFUL")]
    with pytest.raises(exceptions.TaskResultMismatch):
        tasks.held.get_result(result.id)


def test_a_running_task_says_who_runs_it(django, tasks):
    with sidework.Worker(django.app):
        result = tasks.held.enqueue()
        wait_until(lambda: result.refresh() or result.worker_ids)
        assert (result.status, result.finished_at) == ("RUNNING", None)
        tasks.gate.set()
        assert finished(result).return_value is None


def test_a_failed_task_is_not_retried_unless_its_backend_says_so(django, tasks, heard, redis):
    with sidework.Worker(django.app):
        once = finished(tasks.fail_until.using(backend="default").enqueue(3))
        assert ("finished", "FAILED") in heard
        again = finished(tasks.fail_until.enqueue(3))
        unstorable = finished(tasks.unstorable.enqueue())
    assert (once.status, [error.exception_class for error in once.errors]) == ("FAILED", [KeyError])
    assert "attempt 1" in once.errors[0].traceback
    assert (again.return_value, again.attempts, len(again.errors)) == (again.id, 3, 2)
    assert again.started_at < again.last_attempted_at
    assert tasks.fail_until.get_result(once.id).backend == "default"
    assert (unstorable.errors[0].exception_class, redis.zcard("dead")) == (TypeError, 2)


def test_a_timeout_is_a_failure_and_a_snooze_is_none(django, tasks, redis):
    snoozed = tasks.snooze.enqueue()
    with sidework.Worker(django.app):
        for result in map(finished, [tasks.slow.enqueue(), tasks.aslow.enqueue()]):
            assert [error.exception_class for error in result.errors] == [sidework.JobTimeout]
    snoozed.refresh()
    assert (snoozed.status, snoozed.errors, redis.zcard("schedule")) == ("READY", [], 1)


def test_an_async_task_can_query(django, tasks, heard):
    call_command("migrate", verbosity=0)
    Group.objects.create(name="staff")

    async def main():
        result = await tasks.count_groups.aenqueue()
        await sidework.Worker(django.app, burst=True).arun()
        return await tasks.count_groups.aget_result(result.id)

    assert asyncio.run(main()).return_value == {"groups": 1, "attempt": 1}
    assert [name for name, _ in heard] == ["enqueued", "started", "finished"]


def test_a_deferred_task_waits_and_can_be_cancelled(django, tasks, redis):
    due = timezone.now() + timedelta(hours=1)
    result = tasks.echo.using(run_after=due).enqueue(1)
    assert [
        score for _, score in redis.zrange("schedule", 0, -1, withscores=True)
    ] == pytest.approx([due.timestamp()], abs=0.01)
    assert django.app.handle(result.id).cancel() == "cancelled"
    result.refresh()
    assert (result.status, result.errors[0].exception_class) == ("FAILED", sidework.JobFailed)


def test_a_task_and_its_signal_wait_for_the_commit(django, tasks, heard, redis):
    with django.transaction():
        tasks.echo.enqueue("lost")
        raise Rollback
    with transaction.atomic():
        result = tasks.echo.enqueue("kept")
        assert (heard, redis.keys()) == ([], [])
    assert (tasks.echo.get_result(result.id).args, heard) == (["kept"], [("enqueued", "READY")])
    assert redis.llen("queue:default") == 1


def test_ids_that_are_no_tasks_do_not_exist(django, tasks):
    job = django.app.job(name="job", keep_result=60)(lambda: None)
    for id in ("", "unknown", None, job.enqueue().id):
        with pytest.raises(exceptions.TaskResultDoesNotExist):
            tasks.echo.get_result(id)


def test_mistakes_fail_at_the_call(django, tasks, redis):
    with pytest.raises(sidework.ArgumentError, match="Did you mean 'suffix'"):
        tasks.echo.enqueue(1, sufix=2)
    with pytest.raises(
        sidework.ArgumentError, match=r"argument value: a Group .* Pass its primary key"
    ):
        tasks.echo.enqueue(Group(pk=1))
    with pytest.raises(exceptions.TaskException, match="priority"):
        tasks.echo.using(priority=5)
    with pytest.raises(ImproperlyConfigured, match="Did you mean 'retry'"):
        Backend("default", {"OPTIONS": {"retries": 3}})
    assert redis.keys() == []


def test_a_task_takes_the_options_of_the_backend_that_it_is_sent_to(django, tasks):
    with Jobs(django.app) as jobs:
        sent = {
            alias: tasks.echo.using(backend=alias).enqueue(1)
            for alias in ("default", "hasty", "patient")
        }
        default, hasty, patient = (each.definition.options for each in jobs.drain())
        for alias, result in sent.items():
            assert tasks.echo.get_result(result.id).backend == alias
    assert [each.timeout for each in (default, hasty, patient)] == [None, 0.5, None]
    assert patient.backoff(1, None) == 0
