"""Where the outbox's rows are kept: in a Django database, or in memory until a commit."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any
from weakref import WeakValueDictionary

from django.apps import apps
from django.db import connections, transaction
from django.db.models import QuerySet
from django.db.models.functions import Length

from ..outbox import TABLE, name_of
from .transactions import CommitHook, Connection


class Table:
    """The outbox's table in one database. It sends no signals, whose receivers may enqueue."""

    def __init__(self, alias: str) -> None:
        self._alias = alias

    def name(self) -> str:
        given = connections.settings[self._alias]
        address = map(given.get, ("NAME", "HOST", "PORT", "USER"))
        options = map(given["OPTIONS"].get, ("service", "options"))
        return name_of(f"django {self._alias}", *address, *options)

    @property
    def _rows(self) -> "QuerySet[Any]":
        return QuerySet(apps.get_model("sidework", "OutboxRow"), using=self._alias)

    def insert(self, id: str, body: bytes) -> None:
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
        # For a list of ids MySQL may scan the table, and wait for each uncommitted row in it.
        with transaction.atomic(self._alias), connections[self._alias].cursor() as cursor:
            cursor.executemany(f"DELETE FROM {TABLE} WHERE id = %s", [(id,) for id in ids])

    def release(self) -> None:
        connections[self._alias].close()


class MemoryTable:
    """The rows of a transaction on a database that has no outbox table.

    Each row belongs to a commit hook, so a rollback drops it.
    """

    def __init__(self, connection: Connection, name: str) -> None:
        self._connection, self._name = connection, name
        self._rows: WeakValueDictionary[str, _Row] = WeakValueDictionary()

    def name(self) -> str:
        return self._name

    def insert(self, id: str, body: bytes, on_commit: Callable[[], None]) -> None:
        row = self._rows[id] = _Row(self._connection, on_commit, first=True)
        row.body = body

    def read(self, ids: Sequence[str]) -> Mapping[str, bytes]:
        return {id: row.body for id in ids if (row := self._rows.get(id))}

    def delete(self, ids: Sequence[str]) -> None:
        for id in ids:
            del self._rows[id]


class _Row(CommitHook):
    body: bytes
