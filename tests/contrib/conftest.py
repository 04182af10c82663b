import os
from contextlib import closing

import pytest

from sidework.contrib import outbox
from tests.contrib.mariadb import Mariadb, find_server
from tests.contrib.orms import Database, DjangoOrm, SqlalchemyOrm, set_up_django
from tests.contrib.postgres import Postgres, find_programs

set_up_django()


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "mariadb: needs MariaDB, and is left out without it except in CI"
    )


def pytest_collection_modifyitems(config, items):
    """Deselects the tests of a database that is not installed, except in CI, where they fail."""
    for marker, find in (("postgres", find_programs), ("mariadb", find_server)):
        if not (find() or os.environ.get("CI")):
            config.hook.pytest_deselected(
                items=[item for item in items if item.get_closest_marker(marker)]
            )
            items[:] = [item for item in items if not item.get_closest_marker(marker)]


@pytest.fixture(scope="session")
def mariadb():
    """A MariaDB server for the whole run."""
    with Mariadb() as mariadb:
        yield mariadb


@pytest.fixture(scope="session")
def postgres():
    """A PostgreSQL server for the whole run."""
    with Postgres() as postgres:
        yield postgres


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def database(request, tmp_path):
    """An empty `Database`. The test runs on SQLite and on PostgreSQL."""
    if request.param == "sqlite":
        return Database(str(tmp_path / "db.sqlite3"))
    if request.param == "mariadb":
        mariadb = request.getfixturevalue("mariadb")
        return Database(mariadb.create_database(), port=mariadb.port)
    postgres = request.getfixturevalue("postgres")
    return Database(postgres.create_database(), postgres.host)


@pytest.fixture(params=[DjangoOrm, SqlalchemyOrm], ids=["django", "sqlalchemy"])
def orm(request, database, server):
    """An `Orm` with its outbox table created. The test runs on Django and on SQLAlchemy."""
    with closing(request.param(database, server.url)) as orm:
        orm.migrate()
        yield orm


@pytest.fixture
def django(server, tmp_path):
    """A `DjangoOrm` on SQLite, for a test that does not depend on the database."""
    with closing(DjangoOrm(Database(str(tmp_path / "db.sqlite3")), server.url)) as orm:
        orm.migrate()
        yield orm


@pytest.fixture
def quick_sweeps(monkeypatch):
    """Makes workers sweep the outbox every 50 ms."""
    monkeypatch.setattr(outbox, "SWEEP_EVERY", 0.05)
