"""A worker's calls to one shard: register, exchange, heartbeat, promote and leave."""

import os
import time
from collections.abc import Collection
from itertools import repeat
from typing import Any

import msgspec
from hiredis import ReplyError

from ..core.errors import Unavailable
from ..core.run import Move, WorkerInfo
from ..core.settings import Settings
from . import large_payloads
from .claims import Claim, ClaimedJobs
from .client.connection import Connection
from .client.errors import Refused, checked
from .client.eviction import check_eviction
from .client.shortage import has_spare_descriptor
from .client.url import Node
from .keys import Keys
from .pipeline import AT_ONCE, WRITES, Words, flat
from .plans import Command, Plan, T
from .recovery import RELEASE, Recovery
from .scripts import Script, decode_reply
from .store import Store

# The limits on one exchange. Lua cannot unpack more than 8,000 values.
MAX_BATCH = 1000  # Claims, and also moves.
MAX_ACKS = 4000

_MAX_BLOCKING_CONNECTIONS = 8
_DAY = 86400
_GOLDEN_RATIO = 0.6180339887498949  # Its multiples, modulo 1, are spread evenly.

_REGISTER = Script("register")
_EXCHANGE = Script("exchange")
_HEARTBEAT = Script("heartbeat")
_PROMOTE = Script("promote")


class SessionLost(Exception):
    """Redis is reachable, but it has lost the worker's session or its scripts."""


# What a session raises when the trouble is with Redis or the network.
REDIS_ERRORS = (SessionLost, OSError, Refused, Unavailable)


class ExchangeRequest(msgspec.Struct, omit_defaults=True, gc=False):
    """The first argument of exchange.lua."""

    worker: str
    session: int
    queues: list[str]
    day: str  # The date under which to count the finished jobs.
    # Each move's claim, state, delay, whether it is a failure, and its updates for features.
    moves: list[tuple[int, str, float, bool, Any]] = []
    tied_acks: int = 0  # How many of the acknowledged jobs have ties. They come first.
    updates: list[Any] | None = None  # The updates of each of those jobs, if any has some.
    acks_large: bool = False  # Whether an acknowledged job may have been claimed by reference.
    want: int = 0  # The most jobs to claim.
    free: int = 0  # How many of those would start at once.
    serial: int | None = None  # The first serial from which to make claim numbers.
    weights: list[int] | None = None
    spin: float | None = None  # From 0 to 1. It rounds the shares of weighted queues.
    budgets: list[int] | None = None  # While draining: the most to claim from each queue.
    isolated: bool = False  # Whether to claim quarantined jobs.
    woken_by: str | None = None  # The queue on which a blocking fetch waited.
    large_id: str | None = None  # A new id, if the jobs are to be claimed by reference.


class ProcessReport(msgspec.Struct):
    """What a heartbeat stores about the worker for dashboards."""

    fields: list[Any]  # The names and values of the process's hash, in turn.
    work: list[str]  # Each slot whose job has changed, and its new entry, in turn.
    ended: list[str] | None  # The slots whose entries are out of date. None means all.


class RegisterReply(msgspec.Struct):
    """The reply of register.lua."""

    now: float
    unfinished: bool  # There are more claims to requeue.
    lost: list[int] = []  # The claims that are no longer this worker's.


class HeartbeatReply(msgspec.Struct, kw_only=True):
    """What a worker learns from a heartbeat. This is the reply of heartbeat.lua."""

    now: float  # By the shard's clock.
    next_due: float | None = None  # When the next scheduled job is due, by that clock.
    lengths: list[int] = []  # Of the worker's queues.
    paused: list[int] = []  # Indexes into those.
    quarantined: int  # How many quarantined jobs are waiting.
    # Jobs are on their way to this worker, or held by one that may have just died.
    expects_jobs: bool
    workers: int
    recovered: list[Recovery] = []
    signals: list[str] = []  # Sent through Redis, such as "TERM".
    cancelled: list[int] = []  # Claims.
    any_tied: bool  # Whether any job on the shard has ties.
    shards: int  # How many shards there are, or 0 if this one does not know.
    unfinished: bool  # There was more to recover or trim than one call may do.


class WorkerSession:
    """A worker's connection to one shard: claims jobs, acknowledges them and sends heartbeats.

    All the worker's slots share it. Its methods raise `REDIS_ERRORS`. After any error, call
    `close`, `connect` and then `register`, which reconciles the claims.
    """

    def __init__(self, store: Store, keys: Keys, worker: WorkerInfo, settings: Settings) -> None:
        self.store = store
        self.keys = keys
        self.worker = worker
        self.isolated = settings.isolated
        self.queues = list(settings.queues)
        self.paused: list[int] = []  # Indexes into `queues`.
        # This many queues have a blocking connection each. The rest share one.
        if store.topology.is_cluster:
            self.watched = 0  # Ruby does not run on a Cluster, and there are many shards to watch.
        elif len(self.queues) <= _MAX_BLOCKING_CONNECTIONS:
            self.watched = len(self.queues)
        else:
            self.watched = _MAX_BLOCKING_CONNECTIONS - 1
        self.node: Node | None = None
        self.round_trip = 0.0

        self._open_connection: Connection | None = None
        self._session_number = 0
        self._clock_offset = worker.clock_offset
        weights = list(settings.queues.values())
        self._weights = weights if len(weights) > 1 and any(weights) else None
        self._spin = 0.0
        self._day = ""
        self._day_ends_at = 0.0
        self._sent: ExchangeRequest
        self._large_batch_size = 0  # How many jobs to claim by reference next, if any.
        self._last_reference = 0  # The highest claim that was made by reference.
        self._recovering: dict[str, Recovery] = {}  # By identity, the unfinished recoveries.

    # The connection

    def connect(self) -> None:
        """Find the shard's primary, connect to it, and load the scripts."""
        self.node = None
        self.node = self.store.run(self.store.topology.locate(self.keys))
        self._open_connection = connection = self.new_connection()
        if not self._session_number:  # A worker that is already running goes on draining it.
            check_eviction(self.store.address, connection.call(("INFO", "memory")))
        _load_scripts(connection)
        started = time.monotonic()
        checked(connection.call(("PING",)))
        self.round_trip = time.monotonic() - started

    def new_connection(self) -> Connection:
        """Return another connection to the same server."""
        assert self.node is not None
        return Connection(self.store.address, self.store.timeout, self.node)

    def check_primary(self) -> None:
        """Raise Unavailable if the shard has a new primary. The old one may not know it yet."""
        try:
            node = self.store.run(self.store.topology.locate(self.keys))
        except Unavailable:
            if has_spare_descriptor():
                raise
            return  # No server could be asked, and the open connection could not be replaced.
        if node != self.node:
            message = f"Redis at {self.store.address} has a new primary."
            raise Unavailable(message, reason="unreachable")

    def close(self) -> None:
        """Close the connection, if it is open."""
        if self._open_connection is not None:
            self._open_connection.close()
            self._open_connection = None

    def register(self, held: Collection[int], grace: float, count_crash: bool = False) -> list[int]:
        """Start a new session. Returns the claims in `held` that are no longer this worker's.

        Claims that Redis has and `held` lacks are requeued, and with `count_crash` that counts as
        a crash of their jobs. For `grace` seconds, this worker considers no other dead.
        """
        self._session_number += 1
        unfinished = True
        while unfinished:
            reply = self._call_in_session(
                _REGISTER,
                RegisterReply,
                held=list(held),
                grace=grace,
                stopping=self.worker.stop_requested,
                isolated=self.isolated,
                count_crash=count_crash,
            )
            unfinished = reply.unfinished
        self._set_clock(reply.now)
        return reply.lost

    def leave(self) -> None:
        """Requeue whatever is still claimed, and deregister the worker."""
        done = False
        while not done:
            done = decode_reply(self._call(RELEASE, self.worker.identity, "{}"), Recovery).done

    # The exchange

    def send(
        self,
        acks: list[int],
        moves: list[tuple[int, Move]],
        want: int,
        free: int = 0,
        budgets: list[int] | None = None,
    ) -> None:
        """Send an exchange, without waiting for its reply.

        It acknowledges the claims in `acks`, makes the `moves`, and claims up to `want` jobs.
        """
        if self._large_batch_size:
            want = min(want, self._large_batch_size)
        self._sent = request = self.new_request(want, free, budgets)
        if want and self._large_batch_size:
            request.large_id = os.urandom(9).hex()
        if acks and self._last_reference:
            request.acks_large = min(acks) <= self._last_reference

        # A job with ties reports its success as a move, which is sent as an acknowledgement.
        tied_acks = [claim for claim, move in moves if move.state == "succeeded"]
        if tied_acks:
            request.tied_acks = len(tied_acks)
            updates = [move.updates or False for _, move in moves if move.state == "succeeded"]
            request.updates = updates if any(updates) else None
            acks = tied_acks + acks
            moves = [(claim, move) for claim, move in moves if move.state != "succeeded"]
        request.moves = [
            (claim, move.state, move.delay, move.failed, move.updates or False)
            for claim, move in moves
        ]
        payloads = [move.raw for _, move in moves]
        self._connection.send_with_numbers(self.exchange_command(request, *payloads), acks)

    def receive(self) -> ClaimedJobs | None:
        """Wait for the reply to `send`. Returns the claimed jobs, or None if none were wanted."""
        request = self._sent
        reply = self._connection.receive()
        jobs = self.claimed_jobs(reply)
        if request.serial is None:
            return None
        chunks, *_, by_reference = reply
        used = sum(len(raws) for _, raws in chunks)
        self.worker.release_serials(request.serial, request.want, used)
        if jobs.claims:
            if by_reference:
                jobs = self._fetch_payloads(jobs)
            self._large_batch_size = large_payloads.next_batch_size(jobs.claims)
        return jobs

    def new_request(
        self,
        want: int,
        free: int = 0,
        budgets: list[int] | None = None,
        woken_by: str | None = None,
    ) -> ExchangeRequest:
        """Return a request for up to `want` jobs, and reserve claim numbers for them."""
        now = self.worker.now()
        if now >= self._day_ends_at:
            self._day = time.strftime("%Y-%m-%d", time.gmtime(now))
            self._day_ends_at = (now // _DAY + 1) * _DAY
        request = ExchangeRequest(
            self.worker.identity,
            self._session_number,
            self.queues,
            self._day,
            want=want,
            free=free,
            budgets=budgets,
            isolated=self.isolated,
            woken_by=woken_by,
        )
        if want:
            request.serial = self.worker.reserve_serials(want)
            if self._weights:
                self._spin = (self._spin + _GOLDEN_RATIO) % 1
                request.weights = self._weights
                request.spin = self._spin
        return request

    def exchange_command(self, request: ExchangeRequest, *args: Any) -> tuple[Any, ...]:
        """Return the Redis command for an exchange."""
        return _EXCHANGE.words(self.keys, msgspec.json.encode(request), *args)

    def claimed_jobs(self, reply: Any) -> ClaimedJobs:
        """Return the jobs in a reply of exchange.lua, and note which queues are paused."""
        chunks, more, paused, has_gaps, wants_slot, _ = _checked_in_session(_EXCHANGE, reply)
        if paused is not None:
            self.paused = paused
        taken = self._claims_in(chunks)
        # A job that was cancelled or deferred as it was claimed has no payload.
        claims = [claim for claim in taken if claim[1] is not None] if has_gaps else taken
        diverted = 0 if wants_slot else len(taken) - len(claims)
        return ClaimedJobs(claims, bool(more), diverted, bool(wants_slot))

    def _claims_in(self, chunks: list[Any]) -> list[Claim]:
        """Each chunk has the number of its oldest claim, and one queue's payloads, newest first."""
        queue_count = len(self.queues)
        by_queue: dict[str, list[Claim]] = {}
        for first, raws in chunks:
            queue = self.queues[first % queue_count]
            numbers = range(first, first + queue_count * len(raws), queue_count)
            claims = zip(numbers, reversed(raws), repeat(queue), repeat(self.keys))
            by_queue.setdefault(queue, []).extend(claims)
        groups = list(by_queue.values())
        if len(groups) == 1:
            return groups[0]
        if self._weights is None:
            return [claim for group in groups for claim in group]
        return _interleave(groups)

    def _fetch_payloads(self, jobs: ClaimedJobs) -> ClaimedJobs:
        """Return the jobs with payloads in place of references, or requeue them all."""
        references = jobs.claims
        self._last_reference = max(number for number, _, _, _ in references)
        claims = large_payloads.fetch(self._connection, references)
        # Lua must see a job with ties as it is claimed. And if a reference is gone, its job may
        # have been cancelled.
        any_has_ties = any(large_payloads.has_ties(raw) for _, raw, _, _ in claims)
        if len(claims) == len(references) and not any_has_ties:
            return msgspec.structs.replace(jobs, claims=claims)
        for number, _, _, _ in reversed(references):  # One at a time, since Lua reads each.
            self.send([], [(number, Move("queued"))], 0)
            self.receive()
        return msgspec.structs.replace(jobs, claims=[], more=True)

    # Heartbeats and maintenance

    def heartbeat(
        self,
        *,
        keep_dead: float,
        max_dead: int | None = None,
        process: ProcessReport | None = None,
        features: dict[str, Any] | None = None,
        promotes: bool = False,
        leaving: bool = False,
    ) -> HeartbeatReply:
        """Renew the worker's lease, recover the jobs of dead workers, and trim the dead set.

        `features` has the data for each feature's Lua. With `promotes`, due jobs are moved to
        their queues too. With `leaving`, the reply says whether it `expects_jobs`.
        """
        started = time.monotonic()
        reply = self._call_in_session(
            _HEARTBEAT,
            HeartbeatReply,
            watched=self.watched,
            wants_tokens=self.watched < len(self.queues),
            keep_dead=keep_dead,
            max_dead=max_dead,
            features=features,
            promotes=promotes,
            leaving=leaving,
            **(msgspec.structs.asdict(process) if process else {}),
        )
        # The shortest time is kept, since a longer one includes a wait for the GIL.
        self.round_trip = min(self.round_trip, time.monotonic() - started)
        self._set_clock(reply.now)
        self.paused = reply.paused
        reply.recovered = self._finished_recoveries(reply.recovered)
        return reply

    def _finished_recoveries(self, steps: list[Recovery]) -> list[Recovery]:
        """Return the recoveries that have ended, each with its steps added up."""
        earlier, self._recovering = self._recovering, {}
        finished = []
        for recovery in steps:
            identity = recovery.identity
            if identity in earlier:
                recovery = earlier.pop(identity).extend(recovery)
            if recovery.done:
                finished.append(recovery)
            else:
                self._recovering[identity] = recovery
        # Another worker has finished those that had no step this time.
        return [*earlier.values(), *finished]

    def promote(self) -> float | None:
        """Move due jobs to their queues. Returns when the next one is due."""
        next_due = self._call(_PROMOTE)
        return float(next_due) if next_due else None

    def run(self, plan: Plan[T]) -> T:
        """Run a plan of plain commands on this connection."""
        try:
            command = next(plan)
            while True:
                assert isinstance(command, Command)
                reply = self._connection.call(command.words)
                if _is_script_missing(reply):
                    command = plan.throw(Unavailable(str(reply), reason="script_missing"))
                else:
                    command = plan.send(checked(reply))
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]

    def write(self, commands: list[Words]) -> None:
        """Run writes that no job depends on. Those that Redis refuses are skipped."""
        for first in range(0, len(commands), AT_ONCE):
            self._call(WRITES, *flat(commands[first : first + AT_ONCE]))

    def now(self) -> float:
        """Return the time by this shard's clock."""
        return time.monotonic() + self._clock_offset

    def _set_clock(self, now: float) -> None:
        self._clock_offset = now - time.monotonic()
        self.worker.set_clock(now)

    @property
    def _connection(self) -> Connection:
        assert self._open_connection is not None
        return self._open_connection

    def _call_in_session(self, script: Script, reply_type: type[T], **fields: Any) -> T:
        """Call a script with a JSON request that names this session. None fields are left out."""
        request = {name: value for name, value in fields.items() if value is not None}
        request["worker"] = self.worker.identity
        request["session"] = self._session_number
        request["queues"] = self.queues
        return decode_reply(self._call(script, msgspec.json.encode(request)), reply_type)

    def _call(self, script: Script, *args: Any) -> Any:
        return _checked_in_session(script, self._connection.call(script.words(self.keys, *args)))


def _interleave(groups: list[list[Claim]]) -> list[Claim]:
    """Merge the queues' claims so that any stretch has them in proportion.

    The end of the list may be requeued, and what is left must still follow the weights.
    """
    claims = [claim for group in groups for claim in group]
    positions = [(index + 0.5) / len(group) for group in groups for index in range(len(group))]
    return [claims[index] for index in sorted(range(len(claims)), key=positions.__getitem__)]


def _load_scripts(connection: Connection) -> None:
    """Send only the scripts that the server lacks, since a process keeps the memory this takes."""
    scripts = (_REGISTER, _EXCHANGE, _HEARTBEAT, _PROMOTE, RELEASE, WRITES)
    known = connection.call(("SCRIPT", "EXISTS", *(script.sha for script in scripts)))
    for index, script in enumerate(scripts):
        if type(known) is ReplyError or not known[index]:  # An ACL may allow only SCRIPT LOAD.
            checked(connection.call(("SCRIPT", "LOAD", script.text)))


def _is_script_missing(reply: Any) -> bool:
    return type(reply) is ReplyError and str(reply).startswith("NOSCRIPT")


def _checked_in_session(script: Script, reply: Any) -> Any:
    """Return a script's reply, or raise its error. A script returns nil for a lost session."""
    if reply is None or _is_script_missing(reply):
        raise SessionLost
    if type(reply) is ReplyError:
        raise Refused(script.bundle.with_source_locations(str(reply)))
    return reply
