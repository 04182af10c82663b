"""Enqueueing as part of a database transaction, whatever the database layer.

An enqueue writes a row in the transaction. After the commit, its producer delivers the row to Redis and deletes it.
Workers do the same for every row that they can see, which covers a producer that died or found Redis away.
Delivery is harmless twice (storage/outbox.py), so nobody locks a row, or holds a transaction while Redis answers.

A transaction that adds members to a batch first puts a hold on it, so that it cannot end without them. The delivery
releases that. After a rollback, a failure or a crash, a sweep does, once it has seen that no row is left.
"""

import os
import random
import secrets
import threading
import time
from bisect import bisect
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, count
from typing import Any, Protocol

import msgspec

from ..app import App
from ..core.errors import Error
from ..core.key_functions import digest
from ..core.logs import log
from ..enqueue.handle import Handle, apply_result
from ..storage import outbox
from ..storage.enqueue import Entry, chunks
from ..storage.features import batches
from ..storage.plans import Plan
from ..storage.rejections import Rejection
from ..storage.store import Store

TABLE = "sidework_outbox"
ID_LENGTH = 40
SWEEP_EVERY = 3.0
_PAGE = 50  # Rows in memory at once.
_PAGE_BYTES = 4 << 20  # Their size, unless one row alone is larger.
_PATIENCE = 2.0  # For a sweep, when a worker starts or stops.

Run = Callable[[Plan[Any]], Any]


class Rows(Protocol):
    """The committed rows, as a delivery needs them. Each call is a transaction of its own."""

    def name(self) -> str:
        """As `name_of` gives it."""

    def read(self, ids: Sequence[str]) -> Mapping[str, bytes]:
        """Those of the rows that there are."""

    def delete(self, ids: Sequence[str]) -> None:
        """Delete rows, without waiting for a transaction that has written others."""


class Table(Rows, Protocol):
    """Rows in a database, which a worker can sweep."""

    def exists(self) -> bool: ...

    def ids(self, limit: int) -> dict[str, int]:
        """The first so many, in order, each with the size of its body."""

    def release(self) -> None:
        """Let go of the calling thread's connection."""


def name_of(table: str, database: object, *address: object) -> str:
    """Tells a table from the app's other outboxes, and from those of other apps on the same Redis."""
    where = os.path.abspath(str(database)) if os.path.isfile(str(database)) else database
    return f"{table}@{digest(tuple(str(part or '') for part in (where, *address)))}"


class Transaction:
    """The rows that one transaction has written. Those of a savepoint that was rolled back will not be found."""

    def __init__(self, store: Store, table: Rows, run: Run) -> None:
        self._store, self._table, self._run = store, table, run
        self._held: set[str] = set()
        self.opened: set[str] = set()  # Batches that a later row closes, so they need no hold.
        # A batch's rows must be delivered in order. Digits sort alike under every collation.
        self._prefix = f"{time.time_ns() // 1000:017d}{secrets.randbelow(10**15):015d}"
        self._serials = count()
        self._sizes: dict[str, int] = {}  # By row.
        self._handles: dict[str, Handle[Any]] = {}
        # Undelivered rows with a batch's opening, which the batch's rest must not overtake.
        self.left: dict[str, int] = {}

    def sequel(self) -> "Transaction":
        """A later transaction, whose commit first delivers what this one has left."""
        later = Transaction(self._store, self._table, self._run)
        later._sizes, later.opened = dict(self.left), set(self.opened)
        return later

    def hold_batches(self, entries: list[Entry]) -> bool:
        """Keep the batches that these entries join from ending. Gives whether any is involved."""
        joined, opened = batches.joined_by(entries)
        self.opened |= opened
        for batch in joined - self.opened - self._held:
            self._run(
                _order(self._store, "hold", batch, hold=self._prefix, outbox=self._table.name())
            )
            self._held.add(batch)
        return bool(joined or opened)

    def write(
        self,
        insert: Callable[[str, bytes], object],
        entries: list[Entry],
        handle: Handle[Any] | None,
    ) -> None:
        self.hold_batches(entries)
        for part in chunks(entries):
            id, body = f"{self._prefix}{next(self._serials):08d}", outbox.pack(self._store, part)
            insert(id, body)
            self._sizes[id] = len(body)
        if handle is not None:
            self._handles[id] = handle
            handle._enqueue_status = "uncommitted"

    def committed(self) -> None:
        """Deliver the rows. The caller's work is safe by now, so no failure here may pass for a failure of that."""
        rows, self._sizes = self._sizes, {}
        handles, self._handles = self._handles, {}
        try:
            for id, why in deliver(self._store, self._table, rows, self._run).items():
                if id in handles:
                    _settle(handles.pop(id), why)
            for id in list(handles):  # Rolled back, unless a worker was quicker.
                handle, found = handles[id], self._run(outbox.recall(self._store, id))
                del handles[id]
                if found is not None:
                    _settle(handle, found.rejection)
            while self._held:
                self._run(_order(self._store, "release", self._held.pop(), holds=[self._prefix]))
        except Exception as error:
            for handle in handles.values():
                handle._enqueue_status = "committed"
            self._held.clear()
            self.left = rows if self.opened else {}
            self.keep(list(rows), error)

    def keep(self, ids: Sequence[str], error: Exception) -> None:
        """Leave to the workers those of these rows that `error` has kept from being delivered."""
        log.warning("Committed jobs stay in the outbox until a worker can deliver them: %s", error)


def _order(store: Store, order: str, batch: str, **details: Any) -> Plan[None]:
    refusal = yield from store.pusher.push_one(
        (batches.command_route(order, batch, **details), b"")
    )
    if refusal and (error := refusal.error()):
        raise error


def _settle(handle: Handle[Any], why: Rejection | None) -> None:
    try:
        apply_result(handle, why)
    except Error as error:
        log.error(
            "Redis refused what a committed transaction had enqueued. A job goes to dead for that. %s",
            error,
        )
        handle._enqueue_status = "stored"


def deliver(
    store: Store, table: Rows, sizes: Mapping[str, int], run: Run
) -> dict[str, Rejection | None]:
    """Move those rows to Redis, in order. Returns each delivered row's rejection, or None."""
    refusals, ids, at = {}, list(sizes), 0
    while page := _within_bytes(ids[at : at + _PAGE], sizes):
        stale_at = time.monotonic() + outbox.FRESH_FOR
        bodies, markers = table.read(page), {}
        for id in page:
            if time.monotonic() > stale_at:
                break
            at += 1
            if id in bodies:
                row = outbox.unpack(bodies[id])
                refusals[id], markers[id] = run(outbox.deliver(store, id, row))
        if markers:
            table.delete(list(markers))
            run(outbox.forget(markers))
    return refusals


def _within_bytes(ids: list[str], sizes: Mapping[str, int]) -> list[str]:
    """As many of the first rows as fit in a page, and one at least."""
    totals = list(accumulate(sizes[id] for id in ids))
    return ids[: max(bisect(totals, _PAGE_BYTES), 1)]


class Sweeper:
    """Delivers what producers have left, on a thread of its own."""

    def __init__(self, store: Store, table: Table) -> None:
        self._store, self._table = store, table
        self._stopping, self._swept = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._serve, name="sidework-outbox", daemon=True)
        self._exists = False
        self._unreadable: set[str] = set()

    def start(self) -> None:
        """Waits for the first sweep, whose jobs a worker with --burst should not miss."""
        self._thread.start()
        self._swept.wait(_PATIENCE)

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join(_PATIENCE)

    def sweep(self) -> None:
        # Workers may well start before the migration has run.
        self._exists = self._exists or self._table.exists()
        if not self._exists:
            return
        stale = self._store.run(batches.stale_holds(self._store.keys, self._table.name()))
        if self._deliver_all():
            for batch, holds in stale.items():
                self._store.run(_order(self._store, "release", batch, holds=holds))

    def _deliver_all(self) -> bool:
        """False if it was stopped first."""
        while not self._stopping.is_set():
            # Always from the first: a transaction that commits meanwhile must not be entered in its middle.
            found = self._table.ids(len(self._unreadable) + 10 * _PAGE)
            sizes = {id: size for id, size in found.items() if id not in self._unreadable}
            if not sizes:
                return True
            try:
                deliver(self._store, self._table, sizes, self._store.run)
            except msgspec.DecodeError:
                self._set_aside(sizes)
        return False

    def _set_aside(self, sizes: Mapping[str, int]) -> None:
        for id, size in sizes.items():
            try:
                deliver(self._store, self._table, {id: size}, self._store.run)
            except msgspec.DecodeError as error:
                self._unreadable.add(id)
                log.error(
                    "The row %a of %s cannot be read, and is left there: %s", id, TABLE, error
                )

    def _serve(self) -> None:
        failing_since = None
        while not self._stopping.is_set():
            try:
                try:
                    self.sweep()
                finally:
                    self._table.release()
            except Exception as error:
                self._exists = False
                if failing_since is None:
                    failing_since = time.monotonic()
                    log.warning("The outbox cannot be swept, and its jobs wait there: %s", error)
            else:
                if failing_since is not None:
                    log.info(
                        "The outbox is swept again, after %.0f s", time.monotonic() - failing_since
                    )
                failing_since = None
            self._swept.set()
            self._stopping.wait(SWEEP_EVERY * random.uniform(0.7, 1.3))


def sweep_in_workers(app: App, table: Callable[[], Table]) -> None:
    """Give each of the app's workers a sweeper."""
    sweepers: list[Sweeper] = []

    @app.on("startup")
    def start_sweeper() -> None:
        sweepers.append(sweeper := Sweeper(app.producer.store, table()))
        sweeper.start()

    @app.on("quiet")  # It comes before every "shutdown", whose hooks may close the database.
    def stop_sweeper() -> None:
        if sweepers:  # A startup hook ahead of ours may have failed.
            sweepers.pop().stop()

    for hook in (start_sweeper, stop_sweeper):
        vars(hook)["needs_server"] = True  # sidework.testing.Jobs leaves these out.
