import os
from contextlib import closing

import pytest

from sidework.contrib import outbox
from tests.contrib.layers import Database, DjangoLayer, SqlalchemyLayer, set_up_django
from tests.contrib.mariadb import Mariadb, find_server
from tests.contrib.postgres import Postgres, find_programs

set_up_django()


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "mariadb: needs MariaDB, and is left out without it except in CI"
    )


def pytest_collection_modifyitems(config, items):
    """A machine without a database leaves its tests out, unless it is CI, where they fail."""
    for marker, find in (("postgres", find_programs), ("mariadb", find_server)):
        if not (find() or os.environ.get("CI")):
            config.hook.pytest_deselected(
                items=[item for item in items if item.get_closest_marker(marker)]
            )
            items[:] = [item for item in items if not item.get_closest_marker(marker)]


@pytest.fixture(scope="session")
def mariadb():
    with Mariadb() as mariadb:
        yield mariadb


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as postgres:
        yield postgres


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def database(request, tmp_path):
    if request.param == "sqlite":
        return Database(str(tmp_path / "db.sqlite3"))
    if request.param == "mariadb":
        mariadb = request.getfixturevalue("mariadb")
        return Database(mariadb.create_database(), port=mariadb.port)
    postgres = request.getfixturevalue("postgres")
    return Database(postgres.create_database(), postgres.host)


@pytest.fixture(params=[DjangoLayer, SqlalchemyLayer], ids=["django", "sqlalchemy"])
def layer(request, database, server):
    with closing(request.param(database, server.url)) as layer:
        layer.migrate()
        yield layer


@pytest.fixture
def django(server, tmp_path):
    """Django on SQLite, for what does not depend on the database."""
    with closing(DjangoLayer(Database(str(tmp_path / "db.sqlite3")), server.url)) as layer:
        layer.migrate()
        yield layer


@pytest.fixture
def quick_sweeps(monkeypatch):
    monkeypatch.setattr(outbox, "SWEEP_EVERY", 0.05)
