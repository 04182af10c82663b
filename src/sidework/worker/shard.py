"""A worker's connection state and in-flight claims on one shard. A single server is one shard."""

import math
from enum import Enum, auto
from operator import itemgetter
from time import monotonic

import msgspec

from ..core.errors import Unavailable
from ..core.logs import log
from ..core.run import REQUEUE_UNSTARTED, Move, Run
from ..storage.blocking import BlockingFetch, BlockingFetchLost, Source, Waiter
from ..storage.claims import Claim, ClaimedJobs
from ..storage.client.url import Node
from ..storage.session import MAX_ACKS, MAX_BATCH, HeartbeatReply, SessionLost, WorkerSession
from .connector import Connector
from .fetch_messages import FetchMode
from .heartbeat import Heartbeat
from .pool import SlotPool
from .prefetch import PrefetchBuffer

# Seconds before this worker may consider others dead. After an outage they need time to reconnect
# too, and a boot may have just followed an outage.
_OUTAGE_GRACE = 10.0
_BOOT_GRACE = 4.0
_MEMORY_PAUSE = 1.0  # Seconds without claims, for running jobs to free some memory.


class ConnectionState(Enum):
    """The state of a worker's connection to one shard."""

    CONNECTING = auto()  # The connector is opening a connection, or pausing before it does.
    REGISTERING = auto()  # The connection is open, and Redis has yet to accept the worker.
    READY = auto()  # Jobs can be claimed and acknowledged.
    OUT_OF_SYNC = auto()  # The connection works, but the worker must register again.
    CLOSED = auto()  # The worker has signed off.


_CONNECTING, _REGISTERING, _READY, _OUT_OF_SYNC, _CLOSED = ConnectionState

# The states that may follow each state. Any error leads to CONNECTING.
_TRANSITIONS = {
    _CONNECTING: {_REGISTERING, _CONNECTING, _CLOSED},
    _REGISTERING: {_READY, _CONNECTING, _CLOSED},
    _READY: {_OUT_OF_SYNC, _CONNECTING, _CLOSED},  # The mode changes, or a blocking fetch is lost.
    _OUT_OF_SYNC: {_READY, _CONNECTING, _CLOSED},
    _CLOSED: {_CONNECTING, _CLOSED},  # Closing can fail too.
}


class ShardFetcher:
    """Claims jobs from one shard and stores their results there, across lost connections.

    It decides what to send and when, and its `WorkerSession` makes the calls to Redis.
    Only the fetcher's thread uses it. After a method raises, the caller must call `reconnect`.
    """

    def __init__(
        self,
        session: WorkerSession,
        heartbeat: Heartbeat,
        buffer: PrefetchBuffer,
        pool: SlotPool,
        waiter: Waiter,
    ) -> None:
        self._session = session
        self._heartbeat = heartbeat
        self._buffer = buffer
        self._pool = pool
        self._blocking_fetch = BlockingFetch(session, waiter)
        self._connector = Connector(session, on_done=waiter.interrupt)
        self._in_flight = InFlight()

        self._state = ConnectionState.CONNECTING
        self.is_up = False  # READY or OUT_OF_SYNC. It is stored, since each round reads it often.
        self._mode = FetchMode.WORKING  # As of the last registration.
        self.has_jobs = True  # Whether the queues are thought to hold jobs.
        self.shard_count = 0  # How many shards there are, if this one knows.
        self.sent_at = 0.0  # When the last exchange was sent.
        self._sent: Outcomes | None = None  # What the unanswered exchange carries.
        # While draining: how many more jobs to claim from each queue.
        self._drain_budgets: dict[str, int] | None = None

        self._claims_paused_until = 0.0
        self._is_claiming_only_job = False  # The exchange claims one job, and there is no other.
        self._job_was_too_large = False  # That job did not fit in memory.

        self._connector.start()

    @property
    def has_claims(self) -> bool:
        """Whether the worker holds any claim on this shard."""
        return bool(self._in_flight.held)

    @property
    def has_pending(self) -> bool:
        """Whether any acknowledgement or move has yet to be confirmed."""
        return self._in_flight.has_pending

    @property
    def may_claim(self) -> bool:
        """False while claims are paused for running jobs to free some memory."""
        return not self._buffer.unfinished or monotonic() >= self._claims_paused_until

    @property
    def round_trip(self) -> float:
        """The seconds that a call to the shard takes."""
        return self._session.round_trip

    @property
    def node(self) -> Node | None:
        """The server that holds the shard, once it is known."""
        return self._session.node

    @property
    def has_been_up(self) -> bool:
        """Whether the worker has ever registered here."""
        return self._connector.has_succeeded

    @property
    def failure_count(self) -> int:
        """How often the connection has failed since it was last up."""
        return self._connector.failure_count

    @property
    def last_error(self) -> Unavailable | None:
        """The latest of those failures."""
        return self._connector.last_error

    # The connection. Every change of state is in this section.

    def _enter(self, state: ConnectionState) -> None:
        assert state in _TRANSITIONS[self._state], f"{self._state} cannot lead to {state}"
        self._state = state
        self.is_up = state in (_READY, _OUT_OF_SYNC)

    def maintain(self, now: float, mode: FetchMode) -> None:
        """Do what is due: register, send a heartbeat, or promote scheduled jobs."""
        if self._state is _CONNECTING:
            if self._connector.has_connected():
                self._enter(_REGISTERING)
                self._register(mode)
        elif self._state is _OUT_OF_SYNC or mode is not self._mode:
            self._mark_out_of_sync()
            self._register(mode)
        elif now >= self._heartbeat.beat_at:
            self._blocking_fetch.check_alive()
            self._session.check_primary()
            self._beat()
        elif now >= self._heartbeat.promote_at and mode is FetchMode.WORKING:
            self._heartbeat.promote()

    def _register(self, mode: FetchMode) -> None:
        """Start a new session in Redis, which reconciles the claims on both sides."""
        session = self._session
        self._mode = mode
        self._blocking_fetch.stop()
        is_subscribed = self._blocking_fetch.subscribe()
        count_crash, self._job_was_too_large = self._job_was_too_large, False
        lost = session.register(self._in_flight.held, self._grace_period(), count_crash)
        if lost:
            self._fence(set(lost))
        self.has_jobs = True
        self._heartbeat.restart()
        if mode is FetchMode.DRAINING:
            self._flush()  # The jobs that are being requeued count as part of their queues.
        # A server that accepts the registration may still refuse the worker's other calls.
        self._beat()
        self._flush()
        if not is_subscribed and not self.has_been_up and session.keys is session.store.keys:
            log.warning(
                "This Redis user may not subscribe, so delayed jobs can start a second late, and a "
                "worker that stalls for 5 s is considered dead. Add &sidework:* to its ACL."
            )
        self._connector.record_success()
        self._enter(_READY)

    def _mark_out_of_sync(self) -> None:
        if self._state is _READY:
            self._enter(_OUT_OF_SYNC)

    def reconnect(self, error: Exception) -> None:
        """Close the connections after an error, and open them again in the background."""
        is_redis_reachable = isinstance(error, SessionLost)
        if isinstance(error, MemoryError):
            self._job_was_too_large |= self._is_claiming_only_job  # It will count as a crash.
            if self._buffer.unfinished:
                self._claims_paused_until = monotonic() + _MEMORY_PAUSE
        if self._sent is not None and not is_redis_reachable:
            self._in_flight.shrink_exchanges()
        self._sent = None
        self._is_claiming_only_job = False

        self._enter(_CONNECTING)
        self._close_connections()
        self._connector.retry_after(error)

        if self.has_claims and self.failure_count == 1 and not is_redis_reachable:
            # By the time that a slot is free, these jobs may be another worker's.
            self._buffer.requeue_waiting()
        if isinstance(error, MemoryError):
            self._in_flight.limit_exchanges_to_one_job()
            log.warning("This worker ran out of memory in a call to Redis, so it tries fewer jobs")

    def sign_off(self, leave: bool) -> bool:
        """Store all that is pending, and close. Returns False if the shard is not up.

        With `leave`, also requeue the jobs that are still claimed, and deregister the worker.
        """
        self.maintain(0.0, FetchMode.QUIET)  # At time zero, no scheduled heartbeat is due.
        if not self.is_up:
            return False
        self._flush()
        self._heartbeat.flush_observers()
        if leave:
            self._session.leave()
        self.close()
        return True

    def close(self) -> None:
        """Close the connections for good."""
        self._enter(_CLOSED)
        self._close_connections()

    def _close_connections(self) -> None:
        self._session.close()
        self._blocking_fetch.close()

    def _grace_period(self) -> float:
        if self._connector.is_in_outage:
            return _OUTAGE_GRACE
        return 0.0 if self.has_been_up else _BOOT_GRACE

    def _fence(self, lost_claims: set[int]) -> None:
        """Fence the runs whose claims Redis no longer has, and requeue the jobs that wait."""
        self._buffer.requeue_waiting()
        for run in self._pool.fence(lost_claims):
            log.warning(
                "This worker no longer holds %s, so it may run twice: the worker was considered "
                "dead, or Redis lost its latest writes",
                run.label,
            )

    # Claiming jobs

    def send_exchange(self, wanted: int) -> None:
        """Send the pending acknowledgements and moves, and ask for up to `wanted` jobs."""
        outcomes = self._in_flight.next_outcomes()
        if outcomes.leaves_room and self.may_claim:
            wanted = min(wanted, self._in_flight.scaled(MAX_BATCH))
        else:
            wanted = 0
        self._sent = outcomes
        self.sent_at = monotonic()
        self._is_claiming_only_job = wanted == 1 and not (self._buffer.unfinished or outcomes.moves)
        budgets = None if self._drain_budgets is None else list(self._drain_budgets.values())
        free = max(self._buffer.free_slots, 0)
        self._session.send(outcomes.acks, outcomes.moves, wanted, free, budgets)

    def receive_reply(self) -> None:
        """Wait for the reply to the exchange that was sent, unless a reconnect has dropped it."""
        if self._sent is None:
            return
        jobs = self._session.receive()
        self._in_flight.confirm(self._sent)
        self._sent = None
        self._is_claiming_only_job = False
        if jobs is not None:
            self.has_jobs = jobs.more
            self._accept(jobs)

    def start_blocking_fetch(self) -> float:
        """Have Redis deliver the next job that is pushed. Returns when to call this again."""
        return self._blocking_fetch.start()

    def read_blocking_fetch(self, source: Source) -> bool:
        """Read a connection that the waiter found readable. Returns whether it delivered a job."""
        try:
            jobs = self._blocking_fetch.read(source)
        except BlockingFetchLost:
            self._mark_out_of_sync()
            return False
        if jobs is None:
            for message in self._blocking_fetch.take_notifications():
                self._heartbeat.on_notification(message)
            return False
        self.has_jobs |= jobs.more
        self._accept(jobs)
        return bool(jobs.claims)

    def _accept(self, jobs: ClaimedJobs) -> None:
        if jobs.claims:
            self._in_flight.hold(jobs.claims)
        self._buffer.add(jobs)
        if self._drain_budgets is not None:
            for _, _, queue, _ in jobs.claims:
                self._drain_budgets[queue] -= 1

    # Storing outcomes. The prefetch buffer reports them, and the next exchange carries them.

    def add_finished(self, runs: list[Run]) -> None:
        """Acknowledge or move these jobs."""
        self._in_flight.add_finished(runs)

    def add_move(self, claim: int, move: Move) -> None:
        """Store a move, such as the update of a running job."""
        self._in_flight.add_move(claim, move)

    def requeue(self, claim: int, queue: str) -> None:
        """Return a job that has not started to the front of its queue."""
        self._in_flight.add_move(claim, REQUEUE_UNSTARTED)
        self.has_jobs = True
        if self._drain_budgets is not None:
            self._drain_budgets[queue] += 1

    def _flush(self) -> None:
        while self.has_pending:
            self.send_exchange(0)
            self.receive_reply()

    # Heartbeats

    def maintenance_due(self, mode: FetchMode) -> float:
        """Return when `maintain` next has something to do."""
        if mode is FetchMode.WORKING:
            return min(self._heartbeat.beat_at, self._heartbeat.promote_at)
        return self._heartbeat.beat_at

    def confirm_idle(self) -> bool:
        """Ask Redis whether the shard has nothing left that this worker could run now."""
        reply = self._beat(leaving=not self._session.isolated)
        is_promotion_due = self._heartbeat.promote_at <= monotonic()
        may_get_jobs = is_promotion_due or reply.expects_jobs or reply.unfinished
        return not (self._reports_jobs(reply) or may_get_jobs)

    def _beat(self, leaving: bool = False) -> HeartbeatReply:
        reply = self._heartbeat.beat(quiet=self._mode is not FetchMode.WORKING, leaving=leaving)
        self.shard_count = reply.shards
        if self._mode is FetchMode.DRAINING and self._drain_budgets is None:
            self._drain_budgets = dict(zip(self._session.queues, reply.lengths, strict=True))
        if reply.cancelled:
            self._buffer.requeue_waiting()  # Redis drops a cancelled job as it is requeued.
            self._pool.cancel(reply.cancelled)
        self.has_jobs |= self._reports_jobs(reply)
        return reply

    def _reports_jobs(self, reply: HeartbeatReply) -> bool:
        return reply.quarantined > 0 if self._session.isolated else any(reply.lengths)


# The limits on the work that one exchange's outcomes cause in Redis, in bytes.
_MAX_BYTES = 2_000_000
_SMALL_PAYLOAD = 2000  # Payloads up to this size are limited by their number alone.
_MOVE_COST = 8000  # A move to another state takes as long as copying this much.
_ACK_DISCOUNT = 16  # An acknowledgement only frees its payload, which is this many times cheaper.

_claim_number = itemgetter(0)
_claim_payload = itemgetter(1)


class Outcomes(msgspec.Struct, gc=False):
    """The acknowledgements and moves that one exchange carries."""

    acks: list[int]
    moves: list[tuple[int, Move]]
    leaves_room: bool  # Whether the exchange can claim jobs too.


class InFlight:
    """The claims held on one shard, from their arrival until Redis has confirmed their outcome.

    Only the fetcher's thread uses it, so it is exact even while the slots' state is changing.
    """

    def __init__(self) -> None:
        self.held: set[int] = set()
        self._acks: list[int] = []
        self._moves: list[tuple[int, Move]] = []
        self._large_sizes: dict[int, int] = {}  # By claim, for payloads that are not small.
        self._scale = 1.0  # The share of the usual size that an exchange may have.

    @property
    def has_pending(self) -> bool:
        """Whether any acknowledgement or move has yet to be confirmed."""
        return bool(self._acks or self._moves)

    def hold(self, claims: list[Claim]) -> None:
        """Record new claims."""
        # `map` keeps these two passes over every job out of the interpreter.
        self.held.update(map(_claim_number, claims))
        if max(map(len, map(_claim_payload, claims))) > _SMALL_PAYLOAD:
            for number, raw, _, _ in claims:
                if len(raw) > _SMALL_PAYLOAD:
                    self._large_sizes[number] = len(raw)

    def add_finished(self, runs: list[Run]) -> None:
        """Record the outcomes of runs. A run with no move needs only an acknowledgement."""
        acks = [run.claim for run in runs if run.move is None]
        self._acks += acks
        if len(acks) < len(runs):
            self._moves += [(run.claim, run.move) for run in runs if run.move is not None]

    def add_move(self, claim: int, move: Move) -> None:
        """Record a move."""
        self._moves.append((claim, move))

    def next_outcomes(self) -> Outcomes:
        """Return as many outcomes as fit in one exchange. They stay pending until `confirm`."""
        acks = self._acks[: self.scaled(MAX_ACKS)]
        moves = self._moves[: self.scaled(MAX_BATCH)]
        room, sizes = self.scaled(_MAX_BYTES), self._large_sizes
        for index, (claim, move) in enumerate(moves):
            room -= sizes.get(claim, 0)
            if move.state != "succeeded":
                room -= _MOVE_COST + len(move.raw)
            if move.updates:
                room -= len(msgspec.json.encode(move.updates))
            if room <= 0:
                del moves[index + 1 :]
                break
        if sizes:
            for index, claim in enumerate(acks):
                room -= sizes.get(claim, 0) // _ACK_DISCOUNT
                if room <= 0:
                    del acks[index + 1 :]
                    break
        return Outcomes(acks, moves, leaves_room=room > 0)

    def confirm(self, stored: Outcomes) -> None:
        """Forget the outcomes that Redis has stored, and the claims that they ended."""
        del self._acks[: len(stored.acks)]
        del self._moves[: len(stored.moves)]
        moved = [claim for claim, move in stored.moves if move.state != "running"]
        self.held.difference_update(stored.acks, moved)
        if self._large_sizes:
            for claim in (*stored.acks, *moved):
                self._large_sizes.pop(claim, None)
        self._scale = min(2 * self._scale, 1.0)

    def shrink_exchanges(self) -> None:
        """Make the next exchange smaller, since the last may have failed for its size."""
        self._scale = max(self._scale / 8, 1 / MAX_ACKS)

    def limit_exchanges_to_one_job(self) -> None:
        """Let the next exchange claim one job at most. Each success then doubles the size."""
        self._scale = 1 / MAX_BATCH

    def scaled(self, limit: int) -> int:
        """Return a limit on an exchange, reduced by the recent failures."""
        return math.ceil(limit * self._scale)
