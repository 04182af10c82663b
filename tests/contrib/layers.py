"""Django and SQLAlchemy behind one face, so that one suite covers both."""

from contextlib import contextmanager, suppress
from dataclasses import dataclass

import django
import sqlalchemy as sa
from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.db import connection, connections, transaction
from sqlalchemy.orm import Session

import sidework
from sidework.contrib import sqlalchemy as ours
from sidework.contrib.django import project, tables
from sidework.contrib.outbox import Sweeper

BACKEND = "sidework.contrib.django.Backend"


@dataclass
class Database:
    name: str
    host: str = ""  # For PostgreSQL.
    port: int = 0  # For MariaDB.

    def url(self, asynchronous=False):
        if self.port:
            return f"mysql+pymysql://root@127.0.0.1:{self.port}/{self.name}"
        if self.host:
            return f"postgresql+psycopg://tester@/{self.name}?host={self.host}"
        return f"sqlite{'+aiosqlite' * asynchronous}:///{self.name}"

    def settings(self):
        if self.port:
            address = {"NAME": self.name, "HOST": "127.0.0.1", "PORT": self.port, "USER": "root"}
            return {"ENGINE": "django.db.backends.mysql", **address}
        engine = f"django.db.backends.{'postgresql' if self.host else 'sqlite3'}"
        return {
            "ENGINE": engine,
            "NAME": self.name,
            "HOST": self.host,
            "PORT": "",
            "USER": "tester",
        }


def set_up_django():
    if not settings.configured:
        settings.configure(
            INSTALLED_APPS=[
                "django.contrib.auth",
                "django.contrib.contenttypes",
                "sidework.contrib.django",
            ],
            DATABASES={"default": Database(":memory:").settings()},
            TASKS={
                "default": {"BACKEND": BACKEND, "QUEUES": ["default", "mail"]},
                "patient": {"BACKEND": BACKEND, "OPTIONS": {"retry": 2, "backoff": lambda *_: 0}},
                "hasty": {"BACKEND": BACKEND, "OPTIONS": {"timeout": 0.5}},
            },
        )
        django.setup()


class Rollback(Exception):
    """Ends a layer's `transaction()` or `savepoint()`, and goes no further."""


class Layer:
    def rows(self):
        return len(self.table.ids(10**6))

    def sweeper(self):
        return Sweeper(self.app.producer.store, self.table)


class DjangoLayer(Layer):
    def __init__(self, database, url, **options):
        set_up_django()
        self.database, self.table = database, tables.Table("default")
        self.close()
        connections.settings["default"].update(database.settings(), CONN_MAX_AGE=0)
        settings.SIDEWORK = {"URL": url, **options}
        project._default_app.cache_clear()
        apps.get_app_config("sidework").ready()
        self.app = project.get_app()

    def migrate(self):
        call_command("migrate", "sidework", verbosity=0)

    @contextmanager
    def transaction(self):
        """Gives the options that make a job part of it."""
        with suppress(Rollback), transaction.atomic():
            yield {}

    savepoint = transaction

    def close(self):
        connection.close()
        del connections["default"]


class SqlalchemyLayer(Layer):
    def __init__(self, database, url):
        self.database, self.app, self.metadata = database, sidework.App(url), sa.MetaData()
        self.engine = sa.create_engine(database.url())
        self.table = ours._Table(
            ours.Outbox(self.app, self.metadata, self.engine).table, self.engine
        )
        if not (
            database.host or database.port
        ):  # Python's driver begins no transaction for a savepoint.
            sa.event.listen(self.engine, "savepoint", self._begin)

    @staticmethod
    def _begin(connection, name):
        if not connection.connection.in_transaction:
            connection.exec_driver_sql("BEGIN")

    def migrate(self):
        self.metadata.create_all(self.engine)

    @contextmanager
    def transaction(self):
        with suppress(Rollback), Session(self.engine) as self._session, self._session.begin():
            yield {"session": self._session}

    @contextmanager
    def savepoint(self):
        with suppress(Rollback), self._session.begin_nested():
            yield

    def close(self):
        self.engine.dispose()
