"""A worker's one connection for all its jobs on a shard, whatever its concurrency: join, exchange, tick, leave."""

import os
import time
from collections.abc import Collection
from typing import Any

import msgspec
from hiredis import ReplyError

from ..core.errors import Unavailable
from ..core.run import Move, WorkerInfo
from ..core.settings import Settings
from . import large_payloads
from .claims import ClaimedJobs, claims_in
from .client.connection import Connection
from .client.errors import Refused, checked
from .client.eviction import check_eviction
from .client.shortage import has_spare_descriptor
from .client.url import Node
from .keys import Keys
from .pipeline import AT_ONCE, WRITES, Words, flat
from .plans import Command, Plan, T
from .recovery import RELEASE, Recovery
from .scripts import Script
from .store import Store

MAX_BATCH = 1000  # Of claims, and of moves. Lua cannot unpack over 8,000 values.
MAX_ACKS = 4000
WATCHED = 8  # At most so many connections wait for jobs.

_JOIN, _EXCHANGE, _TICK, _PROMOTE = map(Script, ("join", "exchange", "tick", "promote"))
_GOLDEN = 0.6180339887498949


class SessionLost(Exception):
    """Redis is there, but it has forgotten the worker's session or its scripts."""


class ExchangeRequest(msgspec.Struct, omit_defaults=True, gc=False):
    """What exchange.lua is to do."""

    worker: str
    session: int
    queues: list[str]
    day: str
    moves: list[tuple[int, str, float, bool, Any]] = []
    tied_acks: int = 0
    notes: list[Any] | None = None  # For each of those, if any has some.
    want: int = 0
    free: int = 0  # How many of those would start at once.
    serial: int | None = None
    weights: list[int] | None = None
    spin: float | None = None
    budgets: list[int] | None = None
    alone: bool = False
    woken_by: str | None = None
    aside: str | None = None  # A fresh id, if the jobs are likely to be large.
    acks_stubs: bool = False


class HeartbeatReply(msgspec.Struct):
    """What a worker learns once a second."""

    next_due: float | None
    lengths: list[int]
    suspects: int
    missing: bool  # Jobs are on their way to this worker, or held by one that may have just died.
    workers: int
    recovered: list[Recovery]
    signals: list[str]
    cancelled: list[int]  # Claims.
    any_tied: bool
    shards: int
    unfinished: bool  # There was more to recover or trim than one call may do.


class WorkerSession:
    """Its calls raise OSError, Refused, Unavailable or Rejoin. After any of these, `close` and `join`."""

    def __init__(self, store: Store, keys: Keys, host: WorkerInfo, settings: Settings) -> None:
        self.store, self.keys, self.host, self.alone = store, keys, host, settings.alone
        self.queues = list(settings.queues)
        self.paused: list[int] = []  # Indexes into `queues`.
        # These have a connection each to wait on. The rest share one.
        self.watched = len(self.queues) if len(self.queues) <= WATCHED else WATCHED - 1
        if store.topology.is_cluster:
            self.watched = (
                0  # Ruby does not run on a Cluster, and a worker there has many shards to wait on.
            )
        self.node: Node | None = None
        self.round_trip, self._clock_offset = 0.0, host.clock_offset
        weights = list(settings.queues.values())
        self._weights = weights if len(weights) > 1 and any(weights) else None
        self._open: Connection | None = None
        self._session, self._spin = 0, 0.0
        self._day, self._day_ends = "", 0.0
        self._sent: ExchangeRequest
        self._aside_room = self._last_stub = 0
        self._recovering: dict[bytes, Recovery] = {}

    def connect(self) -> None:
        self.node = None
        self.node = self.store.run(self.store.topology.locate(self.keys))
        self._open = connection = self.new_connection()
        if not self._session:  # A worker that is already running goes on draining the server.
            check_eviction(self.store.address, connection.ask(("INFO", "memory")))
        _load_scripts(connection)
        started = time.monotonic()
        checked(connection.ask(("PING",)))
        self.round_trip = time.monotonic() - started

    def new_connection(self) -> Connection:
        assert self.node is not None
        return Connection(self.store.address, self.store.timeout, self.node)

    def check_primary(self) -> None:
        """Raises if the shard has moved. The old primary may not know it yet."""
        try:
            node = self.store.run(self.store.topology.locate(self.keys))
        except Unavailable:
            if has_spare_descriptor():
                raise
            return  # Nobody could be asked, and the open connection could not be replaced.
        if node != self.node:
            raise Unavailable(
                f"Redis at {self.store.address} has a new primary.", reason="unreachable"
            )

    def now(self) -> float:
        """The time by this shard's clock."""
        return time.monotonic() + self._clock_offset

    def close(self) -> None:
        if self._open is not None:
            self._open.close()
            self._open = None

    def join(self, held: Collection[int], grace: float, blame: bool = False) -> list[int]:
        """Start a session. Gives the held claims that have been taken away.

        Claims that are not in `held` go back to their queues. With `blame`, that counts as a crash.
        """
        self._session += 1
        order = {"grace": grace, "stopping": self.host.excused, "alone": self.alone, "blame": blame}
        unfinished = True
        while unfinished:
            now, lost, unfinished = self._ask(_JOIN, held=list(held), **order)
        self._set_clock(now)
        return list(lost)

    def send(self, acks: list[int], moves: list[tuple[int, Move]], want: int, **more: Any) -> None:
        """Begin an exchange. The worker can go on with its jobs until it calls `receive`."""
        self._sent = order = self.order(min(want, self._aside_room or want), **more)
        if want and self._aside_room:
            order.aside = os.urandom(9).hex()
        order.acks_stubs = bool(acks and self._last_stub) and min(acks) <= self._last_stub
        tied = [claim for claim, move in moves if move.state == "succeeded"]
        if tied:
            order.tied_acks, notes = (
                len(tied),
                [move.notes or False for _, move in moves if move.state == "succeeded"],
            )
            order.notes = notes if any(notes) else None
            moves = (
                [each for each in moves if each[1].state != "succeeded"]
                if len(tied) < len(moves)
                else []
            )
        order.moves = [
            (claim, move.state, move.delay, move.failed, move.notes or False)
            for claim, move in moves
        ]
        ended = tied + acks if tied else acks
        numbers = msgspec.json.encode(ended)[1:-1].split(b",") if ended else ()
        self._connection.send([self.words(order, *[move.raw for _, move in moves], *numbers)])

    def receive(self) -> ClaimedJobs | None:
        """End an exchange. Gives None if it asked for no jobs."""
        order = self._sent
        batch = self.batch(reply := self._connection.receive())
        if not order.want:
            return None
        if (
            self.host.serial - order.want == order.serial
        ):  # Keep the numbers small enough for Lua's floats.
            self.host.serial -= order.want - sum(len(raws) for _, raws in reply[0])
        if batch.claims:
            if reply[-1]:
                self._open_stubs(batch)
            self._aside_room = large_payloads.room_after(batch.claims) if batch.claims else 0
        return batch

    def _open_stubs(self, batch: ClaimedJobs) -> None:
        stubs, self._last_stub = batch.claims, max(batch.claims)[0]
        batch.claims = large_payloads.fetch(self._connection, stubs)
        # A job with ties must be seen as it is claimed, and one that has been opened may be cancelled.
        if len(batch.claims) < len(stubs) or any(
            large_payloads.has_ties(raw) for _, raw, _, _ in batch.claims
        ):
            batch.claims, batch.more = [], True
            for claim in reversed(stubs):  # Singly, since this reads them.
                self.send([], [(claim[0], Move("queued"))], 0)
                self.receive()

    def order(self, want: int, **more: Any) -> ExchangeRequest:
        """An order for up to `want` jobs, with claim numbers set aside for them."""
        if (now := self.host.now()) >= self._day_ends:
            self._day, self._day_ends = (
                time.strftime("%Y-%m-%d", time.gmtime(now)),
                (now // 86400 + 1) * 86400,
            )
        order = ExchangeRequest(
            self.host.identity, self._session, self.queues, self._day, alone=self.alone, **more
        )
        if want:
            order.want, order.serial, self.host.serial = (
                want,
                self.host.serial,
                self.host.serial + want,
            )
            if self._weights:
                order.weights = self._weights
                order.spin = self._spin = (self._spin + _GOLDEN) % 1
        return order

    def words(self, order: ExchangeRequest, *args: Any) -> tuple[Any, ...]:
        return _EXCHANGE.words(self.keys, msgspec.json.encode(order), *args)

    def batch(self, reply: Any) -> ClaimedJobs:
        """The jobs in a reply of exchange.lua."""
        chunks, more, paused, screened, wants_slot, _ = _vetted(reply)
        if paused is not None:
            self.paused = paused
        claims = claims_in(chunks, self.queues, self.keys, mixed=self._weights is not None)
        kept = [claim for claim in claims if claim[1] is not None] if screened else claims
        return ClaimedJobs(
            kept, bool(more), 0 if wants_slot else len(claims) - len(kept), bool(wants_slot)
        )

    def tick(self, **order: Any) -> HeartbeatReply:
        """See tick.lua."""
        started = time.monotonic()
        reply = self._ask(
            _TICK, watched=self.watched, bells=self.watched < len(self.queues), **order
        )
        now, next_due, lengths, self.paused, suspects, missing, workers, recovered, *rest = reply
        signals, cancelled, tied, shards, unfinished = rest
        self.round_trip = min(
            self.round_trip, time.monotonic() - started
        )  # Longer ones waited for the GIL.
        self._set_clock(now)
        return HeartbeatReply(
            next_due=next_due and float(next_due),
            lengths=lengths,
            suspects=suspects,
            missing=bool(missing),
            workers=workers,
            recovered=self._finished_recoveries(recovered),
            signals=[name.decode(errors="replace") for name in signals],
            cancelled=cancelled,
            any_tied=bool(tied),
            shards=int(shards or 0),
            unfinished=bool(unfinished),
        )

    def _finished_recoveries(self, steps: list[Any]) -> list[Recovery]:
        """The recoveries that this worker, or another, has finished, with their steps added up."""
        earlier, self._recovering, finished = self._recovering, {}, []
        for who, named, count, done in steps:
            recovery = Recovery.of(who.decode(), named, count)
            if who in earlier:
                recovery = earlier.pop(who).extend(recovery)
            if done:
                finished.append(recovery)
            else:
                self._recovering[who] = recovery
        return [*earlier.values(), *finished]

    def promote(self) -> float | None:
        """Move due jobs to their queues. Gives when the next one is due."""
        next_due = self._call(_PROMOTE)[1]
        return float(next_due) if next_due else None

    def run(self, plan: Plan[T]) -> T:
        """Run a plan of plain commands on this connection."""
        try:
            command = next(plan)
            while True:
                assert isinstance(command, Command)
                reply = self._connection.ask(command.words)
                missing = type(reply) is ReplyError and str(reply).startswith("NOSCRIPT")
                command = (
                    plan.throw(Unavailable(reason="script_missing"))
                    if missing
                    else plan.send(checked(reply))
                )
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]

    def write(self, commands: list[Words]) -> None:
        """Store what no job depends on, as far as Redis allows."""
        for first in range(0, len(commands), AT_ONCE):
            self._call(WRITES, *flat(commands[first : first + AT_ONCE]))

    def leave(self) -> None:
        """Put back whatever is still claimed, and sign off."""
        while not self._call(RELEASE, self.host.identity, "{}")[2]:
            pass

    @property
    def _connection(self) -> Connection:
        assert self._open is not None
        return self._open

    def _ask(self, script: Script, **order: Any) -> Any:
        order |= {"worker": self.host.identity, "session": self._session, "queues": self.queues}
        return self._call(
            script, msgspec.json.encode({k: v for k, v in order.items() if v is not None})
        )

    def _call(self, script: Script, *args: Any) -> Any:
        return _vetted(self._connection.ask(script.words(self.keys, *args)))

    def _set_clock(self, now: bytes) -> None:
        self._clock_offset = self.host.clock_offset = float(now) - time.monotonic()


def _load_scripts(connection: Connection) -> None:
    """Send only those that the server lacks: memory that a reconnect uses is not given back."""
    scripts = (_JOIN, _EXCHANGE, _TICK, _PROMOTE, RELEASE, WRITES)
    known = connection.ask(("SCRIPT", "EXISTS", *(script.sha for script in scripts)))
    for index, script in enumerate(scripts):
        if type(known) is ReplyError or not known[index]:  # An ACL may allow only SCRIPT LOAD.
            checked(connection.ask(("SCRIPT", "LOAD", script.text)))


def _vetted(reply: Any) -> Any:
    try:
        if checked(reply) is None:
            raise SessionLost
    except Refused as error:
        if str(error).startswith("NOSCRIPT"):
            raise SessionLost from None
        raise
    return reply
