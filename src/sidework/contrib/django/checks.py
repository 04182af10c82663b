"""The system checks that `manage.py check` runs."""

from collections.abc import Iterator
from typing import Any

from django.core import checks
from django.db import connections, router

from ...core.errors import ArgumentError
from ...job import Job
from .models import OutboxRow
from .project import get_app, job_modules, outbox_databases


def check_apps(**_: Any) -> list[checks.CheckMessage]:
    """Check that the jobs have valid annotations and belong to the project's App."""
    return [*_unresolved_annotations(), *_jobs_of_other_apps()]


def check_databases(**_: Any) -> list[checks.CheckMessage]:
    """Check that each listed database can be used for the outbox."""
    return [*_missing_tables(), *_dirty_reads()]


def _dirty_reads() -> Iterator[checks.CheckMessage]:
    for alias in outbox_databases():
        level = connections.settings[alias]["OPTIONS"].get("isolation_level")
        if str(level).lower() == "read uncommitted":
            yield checks.Error(
                f"The database {alias!r} shows uncommitted rows, "
                "so jobs would run despite a rollback.",
                hint="Set its isolation_level to 'read committed'.",
                id="sidework.E003",
            )


def _missing_tables() -> Iterator[checks.CheckMessage]:
    for alias in outbox_databases():
        if not router.allow_migrate_model(alias, OutboxRow):
            yield checks.Error(
                f"A router keeps the outbox's table out of the database {alias!r}, "
                "so enqueueing in a transaction fails.",
                hint="Let allow_migrate pass the app 'sidework', "
                "or take the database out of SIDEWORK['DATABASES'].",
                id="sidework.E002",
            )


def _unresolved_annotations() -> Iterator[checks.CheckMessage]:
    for definition in dict.fromkeys(get_app().definitions.values()):
        try:
            definition.signature.check()
        except ArgumentError as error:
            yield checks.Error(str(error), id="sidework.E001")


def _jobs_of_other_apps() -> Iterator[checks.CheckMessage]:
    producer = get_app().producer
    for module in job_modules():
        for job in vars(module).values():
            if type(job) is Job and job._template.producer is not producer:
                yield checks.Warning(
                    f"{job.name} belongs to another App, "
                    "so it ignores transactions and manage.py does not run it.",
                    hint="Use `from sidework.contrib.django import app`, "
                    "or name yours in SIDEWORK['APP'].",
                    id="sidework.W001",
                )
