"""Django and SQLAlchemy behind one interface, so that one suite covers both."""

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
from sidework.contrib import sqlalchemy as sidework_sqlalchemy
from sidework.contrib.django import project, tables
from sidework.contrib.outbox import Sweeper

BACKEND = "sidework.contrib.django.Backend"


@dataclass
class Database:
    """The address of a database: PostgreSQL with a host, MariaDB with a port, or else SQLite."""

    name: str
    host: str = ""  # For PostgreSQL.
    port: int = 0  # For MariaDB.

    def url(self, asynchronous=False):
        """Returns the URL for SQLAlchemy."""
        if self.port:
            return f"mysql+pymysql://root@127.0.0.1:{self.port}/{self.name}"
        if self.host:
            return f"postgresql+psycopg://tester@/{self.name}?host={self.host}"
        scheme = "sqlite+aiosqlite" if asynchronous else "sqlite"
        return f"{scheme}:///{self.name}"

    def settings(self):
        """Returns the entry for Django's DATABASES."""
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
    """Configures Django for this process, unless that has been done."""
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
    """Rolls back the nearest `transaction()` or `savepoint()` of an `Orm`, which swallows it."""


class Orm:
    """An app and its outbox table in one database. A subclass opens the transactions."""

    def count_outbox_rows(self):
        return len(self.table.ids(10**6))

    def sweeper(self):
        """Returns a sweeper, which delivers the rows that are left in the outbox."""
        return Sweeper(self.app.producer.store, self.table)


class DjangoOrm(Orm):
    """Django's ORM, with its default database and its app pointed at the test's own."""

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
        """Opens a transaction, and yields the `using` options that make a job part of it."""
        with suppress(Rollback), transaction.atomic():
            yield {}

    savepoint = transaction

    def close(self):
        connection.close()
        del connections["default"]


class SqlalchemyOrm(Orm):
    """A SQLAlchemy engine with an outbox."""

    def __init__(self, database, url):
        self.database, self.app, self.metadata = database, sidework.App(url), sa.MetaData()
        self.engine = sa.create_engine(database.url())
        self.table = sidework_sqlalchemy._Table(
            sidework_sqlalchemy.Outbox(self.app, self.metadata, self.engine).table, self.engine
        )
        if not (database.host or database.port):
            # Python's SQLite driver begins no transaction for a savepoint.
            sa.event.listen(self.engine, "savepoint", self._begin)

    @staticmethod
    def _begin(connection, name):
        if not connection.connection.in_transaction:
            connection.exec_driver_sql("BEGIN")

    def migrate(self):
        self.metadata.create_all(self.engine)

    @contextmanager
    def transaction(self):
        """Opens a transaction, and yields the `using` options that make a job part of it."""
        with suppress(Rollback), Session(self.engine) as self._session, self._session.begin():
            yield {"session": self._session}

    @contextmanager
    def savepoint(self):
        with suppress(Rollback), self._session.begin_nested():
            yield

    def close(self):
        self.engine.dispose()
