"""Storage for outbox rows: a table in a Django database, or memory until the commit."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any
from weakref import WeakValueDictionary

from django.apps import apps
from django.db import connections, transaction
from django.db.models import QuerySet
from django.db.models.functions import Length

from ..outbox import TABLE, unique_table_name
from .transactions import CommitHook, Connection


class Table:
    """The outbox table of one database. It implements `SweepableRows`.

    Its queries send no model signals, because a receiver of those might enqueue a job.
    """

    def __init__(self, alias: str) -> None:
        self._alias = alias

    def name(self) -> str:
        config = connections.settings[self._alias]
        address = [config.get(key) for key in ("NAME", "HOST", "PORT", "USER")]
        options = [config["OPTIONS"].get(key) for key in ("service", "options")]
        return unique_table_name(f"django {self._alias}", *address, *options)

    @property
    def _rows(self) -> "QuerySet[Any]":
        return QuerySet(apps.get_model("sidework", "OutboxRow"), using=self._alias)

    def insert(self, id: str, body: bytes) -> None:
        """Insert a row in the current transaction."""
        rows = self._rows
        rows.bulk_create([rows.model(id=id, body=body)])

    def insert_all(self, bodies: Mapping[str, bytes]) -> None:
        """Insert rows in a transaction of their own."""
        with transaction.atomic(self._alias):
            for id, body in bodies.items():
                self.insert(id, body)
        if not connections[self._alias].in_atomic_block:
            transaction.commit(self._alias)  # In case autocommit is off.

    def exists(self) -> bool:
        return TABLE in connections[self._alias].introspection.table_names()

    def ids(self, limit: int) -> dict[str, int]:
        return dict(self._rows.order_by("id").values_list("id", Length("body"))[:limit])

    def read(self, ids: Sequence[str]) -> Mapping[str, bytes]:
        return dict(self._rows.filter(id__in=ids).values_list("id", "body"))

    def delete(self, ids: Sequence[str]) -> None:
        if len(ids) == 1 or connections[self._alias].vendor != "mysql":
            self._rows.filter(id__in=ids)._raw_delete(self._alias)
            return
        # Given a list of ids, MySQL may scan the table and wait for each uncommitted row.
        with transaction.atomic(self._alias), connections[self._alias].cursor() as cursor:
            cursor.executemany(f"DELETE FROM {TABLE} WHERE id = %s", [(id,) for id in ids])

    def release(self) -> None:
        connections[self._alias].close()


class MemoryTable:
    """The rows of one transaction on a database that has no outbox table. It implements `Rows`.

    Each row is a commit hook, and only the connection keeps it alive, so a rollback drops it.
    """

    def __init__(self, connection: Connection, name: str) -> None:
        self._connection = connection
        self._name = name
        self._rows: WeakValueDictionary[str, _MemoryRow] = WeakValueDictionary()

    def name(self) -> str:
        return self._name

    def insert(self, id: str, body: bytes, on_commit: Callable[[], None]) -> None:
        """Keep a row until the transaction ends, and call `on_commit` if it commits."""
        row = self._rows[id] = _MemoryRow(self._connection, on_commit, first=True)
        row.body = body

    def read(self, ids: Sequence[str]) -> Mapping[str, bytes]:
        return {id: row.body for id in ids if (row := self._rows.get(id))}

    def delete(self, ids: Sequence[str]) -> None:
        for id in ids:
            del self._rows[id]


class _MemoryRow(CommitHook):
    """A commit hook that also holds a row's body."""

    body: bytes
