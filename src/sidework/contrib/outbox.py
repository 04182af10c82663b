"""The transactional outbox, which makes an enqueue part of a database transaction.

This module has the parts that Django and SQLAlchemy share.

An enqueue writes a row in the transaction. After the commit, the producer delivers the row to Redis
and deletes it. Each worker also sweeps the table and delivers every row that it can see, in case a
producer died or could not reach Redis. A second delivery does nothing (see storage/outbox.py), so
nobody has to lock a row, or keep a transaction open while waiting for Redis.

A transaction that adds members to a batch first puts a hold on the batch, so that the batch cannot
end without them. The producer releases the hold after the delivery. After a rollback, a failure or
a crash, a sweep releases it, once it has seen that no row is left.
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
SWEEP_EVERY = 3.0  # Seconds, on average.
_PAGE_ROWS = 50  # The most rows that are read into memory at once.
_PAGE_BYTES = 4 << 20  # The most bytes in those rows, unless a single row is larger.
_SWEEP_WAIT = 2.0  # Seconds for which a starting or stopping worker waits for a sweep.

RunPlan = Callable[[Plan[Any]], Any]


class Rows(Protocol):
    """The committed outbox rows, as a delivery uses them. Each call is a separate transaction."""

    def name(self) -> str:
        """Return the table's name from `unique_table_name`."""

    def read(self, ids: Sequence[str]) -> Mapping[str, bytes]:
        """Return the bodies of the rows by id. Rows that do not exist are left out."""

    def delete(self, ids: Sequence[str]) -> None:
        """Delete rows, without waiting for a transaction that has written other rows."""


class SweepableRows(Rows, Protocol):
    """Outbox rows in a database table, which a worker can sweep."""

    def exists(self) -> bool:
        """Return whether the table has been created."""

    def ids(self, limit: int) -> dict[str, int]:
        """Return the first `limit` ids in order, each with the size of its row's body."""

    def release(self) -> None:
        """Release the calling thread's database connection."""


def unique_table_name(table: str, database: object, *address: object) -> str:
    """Return a name that distinguishes this table from every other outbox on the same Redis."""
    if os.path.isfile(str(database)):  # An SQLite file, whose path may be relative.
        database = os.path.abspath(str(database))
    location = tuple(str(part or "") for part in (database, *address))
    return f"{table}@{digest(location)}"


class OutboxTransaction:
    """Tracks the outbox rows that one database transaction writes, and delivers them on commit.

    It does not track savepoints. A row that was rolled back is simply not found after the commit.
    """

    def __init__(self, store: Store, table: Rows, run: RunPlan) -> None:
        # Batches opened in this transaction. They need no hold, because a later row closes them.
        self.new_batches: set[str] = set()
        # After a failed delivery that included the opening of a batch: the sizes of the rows by id.
        # The batch's later rows must not be delivered before these.
        self.undelivered: dict[str, int] = {}
        self._store = store
        self._table = table
        self._run = run
        # Row ids start with this, and it also identifies the holds. A batch's rows must be
        # delivered in order, so ids have only digits, which sort the same under every collation.
        self._id = f"{time.time_ns() // 1000:017d}{secrets.randbelow(10**15):015d}"
        self._row_numbers = count()
        self._held_batches: set[str] = set()
        self._sizes: dict[str, int] = {}  # By row id.
        self._handles: dict[str, Handle[Any]] = {}  # By row id.

    def successor(self) -> "OutboxTransaction":
        """Return a new transaction whose commit first delivers this one's undelivered rows."""
        successor = OutboxTransaction(self._store, self._table, self._run)
        successor._sizes = dict(self.undelivered)
        successor.new_batches = set(self.new_batches)
        return successor

    def hold_batches(self, entries: list[Entry]) -> bool:
        """Put a hold on each batch that the entries join. Returns whether they involve a batch."""
        joined, opened = batches.joined_by(entries)
        self.new_batches |= opened
        for batch in joined - self.new_batches - self._held_batches:
            table = self._table.name()
            self._run(_batch_command(self._store, "hold", batch, hold=self._id, outbox=table))
            self._held_batches.add(batch)
        return bool(joined or opened)

    def write(
        self,
        insert: Callable[[str, bytes], object],
        entries: list[Entry],
        handle: Handle[Any] | None,
    ) -> None:
        """Store the entries as one or more rows, by calling `insert(id, body)` for each."""
        self.hold_batches(entries)
        for chunk in chunks(entries):
            id = f"{self._id}{next(self._row_numbers):08d}"
            body = outbox.pack(self._store, chunk)
            insert(id, body)
            self._sizes[id] = len(body)
        if handle is not None:
            self._handles[id] = handle
            handle._enqueue_status = "uncommitted"

    def committed(self) -> None:
        """Deliver the rows and release the holds. Call it after the commit.

        A failure goes to `on_delivery_failed`. If it were raised, the caller could mistake it for
        a failure of the commit.
        """
        sizes, self._sizes = self._sizes, {}
        handles, self._handles = self._handles, {}
        try:
            self._deliver(sizes, handles)
            while self._held_batches:
                batch = self._held_batches.pop()
                self._run(_batch_command(self._store, "release", batch, holds=[self._id]))
        except Exception as error:
            for handle in handles.values():
                handle._enqueue_status = "committed"
            self._held_batches.clear()
            self.undelivered = sizes if self.new_batches else {}
            self.on_delivery_failed(list(sizes), error)

    def on_delivery_failed(self, ids: Sequence[str], error: Exception) -> None:
        """Leave the rows for a worker's sweep. Some of `ids` may have been delivered already."""
        log.warning("Committed jobs stay in the outbox until a worker can deliver them: %s", error)

    def _deliver(self, sizes: Mapping[str, int], handles: dict[str, Handle[Any]]) -> None:
        """Deliver the rows. Each handle is removed from `handles` once its outcome is known."""
        for id, rejection in deliver(self._store, self._table, sizes, self._run).items():
            if id in handles:
                _update_handle(handles.pop(id), rejection)
        # The other rows were rolled back, unless a worker delivered them first.
        for id in list(handles):
            delivery = self._run(outbox.recall(self._store, id))
            handle = handles.pop(id)
            if delivery is not None:
                _update_handle(handle, delivery.rejection)


def _batch_command(store: Store, command: str, batch: str, **details: Any) -> Plan[None]:
    """Send a command to a batch, and raise if it is rejected."""
    route = batches.command_route(command, batch, **details)
    rejection = yield from store.pusher.push_one((route, b""))
    error = None if rejection is None else rejection.error()
    if error is not None:
        raise error


def _update_handle(handle: Handle[Any], rejection: Rejection | None) -> None:
    try:
        apply_result(handle, rejection)
    except Error as error:
        log.error(
            "Redis refused an enqueue of a committed transaction. A refused job goes to dead. %s",
            error,
        )
        handle._enqueue_status = "stored"


def deliver(
    store: Store, table: Rows, sizes: Mapping[str, int], run: RunPlan
) -> dict[str, Rejection | None]:
    """Deliver rows to Redis in order, and delete them. `sizes` has each row's size by id.

    Returns the rejection, or None, for each row that was found.
    """
    rejections = {}
    ids = list(sizes)
    done = 0
    while done < len(ids):
        page = _limit_to_page_bytes(ids[done : done + _PAGE_ROWS], sizes)
        stale_at = time.monotonic() + outbox.FRESH_FOR
        bodies = table.read(page)
        shards_by_row = {}
        for id in page:
            if time.monotonic() > stale_at:
                break  # The next page starts at this row, and reads it again.
            done += 1
            if id in bodies:
                delivery = run(outbox.deliver(store, id, outbox.unpack(bodies[id])))
                rejections[id] = delivery.rejection
                shards_by_row[id] = delivery.shards
        if shards_by_row:
            table.delete(list(shards_by_row))
            run(outbox.forget(shards_by_row))
    return rejections


def _limit_to_page_bytes(ids: list[str], sizes: Mapping[str, int]) -> list[str]:
    """Return as many of the first ids as fit in a page, and at least one."""
    totals = list(accumulate(sizes[id] for id in ids))
    fitting = bisect(totals, _PAGE_BYTES)
    return ids[: max(fitting, 1)]


class Sweeper:
    """A worker's thread that delivers the rows that producers have left in one outbox table."""

    def __init__(self, store: Store, table: SweepableRows) -> None:
        self._store = store
        self._table = table
        self._stopping = threading.Event()
        self._first_sweep_done = threading.Event()
        self._thread = threading.Thread(target=self._loop, name="sidework-outbox", daemon=True)
        self._table_exists = False
        self._unreadable: set[str] = set()  # The ids of rows that cannot be decoded.

    def start(self) -> None:
        """Start the thread and wait for its first sweep, so that --burst does not miss the jobs."""
        self._thread.start()
        self._first_sweep_done.wait(_SWEEP_WAIT)

    def stop(self) -> None:
        """Stop the thread, waiting briefly for a sweep that is in progress."""
        self._stopping.set()
        self._thread.join(_SWEEP_WAIT)

    def sweep(self) -> None:
        """Deliver every committed row, then release the holds that producers have left behind."""
        if not self._table_exists:  # Workers may start before the migration has run.
            self._table_exists = self._table.exists()
        if not self._table_exists:
            return
        stale = self._store.run(batches.stale_holds(self._store.keys, self._table.name()))
        if self._deliver_all():
            for batch, holds in stale.items():
                self._store.run(_batch_command(self._store, "release", batch, holds=holds))

    def _deliver_all(self) -> bool:
        """Deliver rows until none is left. Returns False if the sweeper was stopped first."""
        while not self._stopping.is_set():
            # Always list from the first row. Otherwise, if a transaction commits meanwhile, its
            # later rows could be delivered before its earlier ones.
            found = self._table.ids(len(self._unreadable) + 10 * _PAGE_ROWS)
            sizes = {id: size for id, size in found.items() if id not in self._unreadable}
            if not sizes:
                return True
            try:
                deliver(self._store, self._table, sizes, self._store.run)
            except msgspec.DecodeError:
                self._deliver_one_by_one(sizes)
        return False

    def _deliver_one_by_one(self, sizes: Mapping[str, int]) -> None:
        """Deliver each row separately, to find and skip those that cannot be decoded."""
        for id, size in sizes.items():
            try:
                deliver(self._store, self._table, {id: size}, self._store.run)
            except msgspec.DecodeError as error:
                self._unreadable.add(id)
                log.error(
                    "The row %a of %s cannot be read, and is left there: %s", id, TABLE, error
                )

    def _loop(self) -> None:
        """Sweep until stopped. An outage is logged once when it starts and once when it ends."""
        failing_since = None
        while not self._stopping.is_set():
            try:
                try:
                    self.sweep()
                finally:
                    self._table.release()
            except Exception as error:
                self._table_exists = False
                if failing_since is None:
                    failing_since = time.monotonic()
                    log.warning("The outbox cannot be swept, and its jobs wait there: %s", error)
            else:
                if failing_since is not None:
                    outage = time.monotonic() - failing_since
                    log.info("The outbox is swept again, after %.0f s", outage)
                failing_since = None
            self._first_sweep_done.set()
            self._stopping.wait(SWEEP_EVERY * random.uniform(0.7, 1.3))


def sweep_in_workers(app: App, make_table: Callable[[], SweepableRows]) -> None:
    """Add the hooks that run a `Sweeper` in each of the app's workers."""
    sweepers: list[Sweeper] = []

    @app.on("startup")
    def start_sweeper() -> None:
        sweeper = Sweeper(app.producer.store, make_table())
        sweepers.append(sweeper)
        sweeper.start()

    @app.on("quiet")  # Not "shutdown", because a hook for that may close the database first.
    def stop_sweeper() -> None:
        if sweepers:  # It is empty if an earlier startup hook failed.
            sweepers.pop().stop()

    for hook in (start_sweeper, stop_sweeper):
        vars(hook)["needs_server"] = True  # sidework.testing.Jobs skips such hooks.
