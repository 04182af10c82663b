"""One attempt at one job, and the move that ends it."""

import time
from contextvars import ContextVar
from typing import Any, Literal, Protocol

import msgspec

from . import transactions
from .definition import Definition
from .errors import Interrupted
from .payload import Payload
from .states import State


class FeatureState(Protocol):
    """What a feature keeps about one run. Its updates are stored with the run's moves."""

    def succeed(self, run: "Run", result: Any) -> None:
        """Called when the job has returned."""

    def update(self, run: "Run", final: bool) -> Any:
        """Return a JSON value for the feature's Lua, or None if nothing has changed.

        The fetcher's thread also calls it while the job runs, with `final` false.
        """


class Move(msgspec.Struct, gc=False):
    """Where a claimed job goes next."""

    state: State
    raw: bytes = b""  # The payload to store there, if it has changed.
    delay: float = 0.0  # Seconds until a scheduled or retrying job is due.
    failed: bool = False  # Whether the attempt counts as a failure.
    updates: dict[str, Any] | None = None  # The updates of its features, by kind of tie.


REQUEUE_UNSTARTED = Move("unstarted")
SUCCEEDED = Move("succeeded")

# Why a running job is being stopped. "fenced" means that its worker has lost the claim.
StopReason = Literal["timeout", "shutdown", "fenced", "cancelled"]


class Skipped(Exception):
    """Raised before a job starts, to make the given move in place of running it."""

    def __init__(self, move: Move) -> None:
        self.move = move


class Run(msgspec.Struct, eq=False):
    """One attempt at a claimed job, from the moment that a slot takes it."""

    claim: int
    raw: bytes  # The payload as it is stored.
    queue: str
    shard: Any  # The shard's `storage.keys.Keys`.
    payload: Payload
    job: Definition
    worker: "WorkerInfo"
    slot: int = 0
    runner: Any = None  # Its `worker.runners.base.Runner`.

    args: Any = ()  # A tuple, or None once the job has succeeded.
    kwargs: Any = None  # A dict, once the arguments are decoded.
    meta: dict[str, Any] | None = None  # Read from the payload on first use.
    started: float = 0.0  # By `time.monotonic()`, or 0 until the job begins.
    elapsed: float = 0.0  # 0 until the job's function has ended.
    move: Move | None = None  # It stays None for a plain success, which only removes the claim.

    stop_reason: StopReason | None = None
    # Whether the job has been told to stop. If so, it may be half done even if it returns.
    stop_delivered: bool = False
    abandoned: bool = False  # See `abandon`.
    timeout: Any = None  # The `worker.timeouts.ThreadTimeout` of a sync job that has one.

    feature_states: dict[str, Any] | None = None  # By kind of tie.
    progress: tuple[float, float | None] | None = None  # What is done, and the total.
    reports_progress: bool = False  # Whether the job reports it itself, so that its loops do not.
    transactions: set[Any] | None = None  # Weak references to the SQLAlchemy objects that it used.
    sessions: dict[Any, Any] | None = None  # Its scopes in SQLAlchemy's `scoped_session`s.

    @property
    def label(self) -> str:
        """The job's name and id, escaped for a log line."""
        return ascii(f"job={self.payload.name} jid={self.payload.jid}")[1:-1]

    def arguments(self) -> tuple[tuple[Any, ...], dict[str, Any] | None]:
        """Return the job's args and kwargs. A success frees them, so they may be decoded again."""
        # In this order, because another thread may be freeing them, and it frees `args` first.
        kwargs, args = self.kwargs, self.args
        if args is not None:
            return args, kwargs
        payload = self.payload
        return self.job.signature.load(payload.args, payload.kwargs, payload.zones)

    def tie(self, kind: str) -> Any:
        """Return the job's tie of that kind as it was claimed, or None."""
        ties = self.payload.ties
        return ties.get(kind) if type(ties) is dict else None

    def attach(self, kind: str, feature_state: FeatureState) -> None:
        """Add a feature's state to the run."""
        # A new dict, because the fetcher may be iterating over the old one.
        self.feature_states = {**(self.feature_states or {}), kind: feature_state}

    def updates(self, final: bool) -> dict[str, Any]:
        """Return the updates that the run's features have to store, by kind of tie."""
        updates = {}
        for kind, feature_state in (self.feature_states or {}).items():
            if (update := feature_state.update(self, final)) is not None:
                updates[kind] = update
        if updates and b'"jid"' not in self.raw:
            updates["jid"] = self.payload.jid  # Another client may have pushed the job without one.
        return updates

    def close_sessions(self) -> None:
        """Roll back what the job or its hooks have left in a `scoped_session`."""
        if self.sessions:
            for scope in list(self.sessions.values()):
                scope.end()

    def stop_if_asked(self, at_checkpoint: bool) -> None:
        """Raise Interrupted if the job is to stop here.

        A quiet worker stops a job only at a checkpoint, where no work is lost.
        """
        if at_checkpoint and self.stop_reason is None and self.worker.stopping:
            self.stop_reason = "shutdown"
        if self.stop_reason is not None:
            self.stop_delivered = True
            raise Interrupted

    def abandon(self) -> None:
        """Keep the job from ending, unless it has begun to end. The process must exit soon.

        An end after the worker's last acknowledgement would be logged and would call the hooks,
        but would not be stored. The supervisor requeues the job once the process is gone.
        """
        self.abandoned = True
        # The job sets `elapsed` before it reads `abandoned`, so one of the two threads sees both.
        if self.elapsed:
            self.abandoned = False

    def wait_if_abandoned(self) -> None:
        """Block an abandoned job until the process exits. Call it once `elapsed` is set."""
        while self.abandoned:
            time.sleep(0.05)


class WorkerInfo:
    """The state of a worker that its parts and its running jobs share."""

    def __init__(self, identity: str, producer: Any) -> None:
        self.identity = identity
        self.producer = producer
        self.store = producer.store
        self._next_serial = 1
        self.stopping = False  # Whether it takes no more jobs, for whatever reason.
        # Whether it was told to stop. If it dies after that, its jobs are not charged a crash.
        self.stop_requested = False
        self.clock_offset = time.time() - time.monotonic()
        transactions.prepare()

    def now(self) -> float:
        """Return the time by Redis's clock, or by the local one until Redis has answered."""
        return time.monotonic() + self.clock_offset

    def set_clock(self, now: float) -> None:
        """Record the current time by Redis's clock."""
        self.clock_offset = now - time.monotonic()

    def reserve_serials(self, count: int) -> int:
        """Return the first of `count` new serials. Claim numbers are made from them.

        All shards draw on the same serials, so no two claims of a worker have the same number.
        """
        first = self._next_serial
        self._next_serial += count
        return first

    def release_serials(self, first: int, reserved: int, used: int) -> None:
        """Reuse the rest of the latest reservation, to keep numbers small enough for Lua."""
        if self._next_serial == first + reserved:
            self._next_serial = first + used


# The job that the current thread or task is running.
CURRENT: ContextVar[Run | None] = ContextVar("sidework.run", default=None)
