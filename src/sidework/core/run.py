"""One attempt at one job, and the move that ends it."""

import time
from contextvars import ContextVar
from typing import Any, Literal, Protocol

import msgspec

from . import transactions
from .definition import Definition
from .errors import Interrupted
from .payload import Payload

# "running" only delivers notes. "queued" is the front of the job's own queue. So is "unstarted", for a job that
# is given back, and "waiting" unless a feature holds the job.
State = Literal[
    "running",
    "queued",
    "unstarted",
    "waiting",
    "scheduled",
    "retrying",
    "dead",
    "succeeded",
    "cancelled",
    "expired",
    "discarded",
    "moved",
]
GONE = ("succeeded", "cancelled", "expired", "discarded", "moved")


class FeatureState(Protocol):
    """What a feature keeps about one run, and has stored with the run's moves."""

    def succeed(self, run: "Run", result: Any) -> None:
        """The job has returned."""

    def note(self, run: "Run", final: bool) -> Any:
        """JSON for the feature's Lua, or None if there is no news. The exchange's thread calls it too."""


class Move(msgspec.Struct, gc=False):
    """Where a claimed job goes next."""

    state: State
    raw: bytes = b""  # The payload to store there, if it has changed.
    delay: float = 0.0
    failed: bool = False
    notes: dict[str, Any] | None = None  # By kind of tie.


PUT_BACK, SUCCEEDED = Move("unstarted"), Move("succeeded")


class Skipped(Exception):
    """The job is not to be started, and its move is decided."""

    def __init__(self, move: Move) -> None:
        self.move = move


class Run(msgspec.Struct, eq=False):
    """A claimed job, from the moment that a slot takes it."""

    claim: int
    raw: bytes
    queue: str
    shard: Any  # Its Keys.
    payload: Payload
    job: Definition
    worker: "WorkerInfo"
    slot: int = 0
    args: Any = ()  # A tuple, or None once it has succeeded.
    kwargs: Any = None  # A dict, once the arguments are decoded.
    meta: dict[str, Any] | None = None  # Read from the payload on first use.
    move: Move | None = (
        None  # None for a plain success, which needs no more than its claim removed.
    )
    started: float = 0.0  # By time.monotonic().
    elapsed: float = 0.0
    # Why the job is being stopped from outside, if it is.
    stop_reason: Literal["timeout", "shutdown", "fenced", "cancelled"] | None = None
    stop_delivered: bool = False  # Whether the job has been told so, in which case it may be half done even if it returns.
    feature_states: dict[str, Any] | None = None  # By kind of tie.
    progress: tuple[float, float | None] | None = None
    reports_progress: bool = False  # By itself, so that its loops do not.
    alarm: Any = None
    transactions: set[Any] | None = None  # Weak references to the SQLAlchemy objects that it used.
    sessions: dict[Any, Any] | None = None  # Its scopes in SQLAlchemy's `scoped_session`s.

    def arguments(self) -> tuple[tuple[Any, ...], dict[str, Any] | None]:
        """A success frees them at once, so whoever asks after that gets them anew."""
        kwargs, args, payload = self.kwargs, self.args, self.payload
        return (
            self.job.signature.load(payload.args, payload.kwargs, payload.zones)
            if args is None
            else (args, kwargs)
        )

    def notes(self, final: bool) -> dict[str, Any]:
        """What the riders have to tell, by kind of tie."""
        notes = {}
        for kind, feature_state in (self.feature_states or {}).items():
            if (note := feature_state.note(self, final)) is not None:
                notes[kind] = note
        if notes and b'"jid"' not in self.raw:
            notes["jid"] = self.payload.jid  # A foreign job may have come with none.
        return notes

    def attach(self, kind: str, feature_state: FeatureState) -> None:
        # A new dict, since the exchange may be reading the old one.
        self.feature_states = {**(self.feature_states or {}), kind: feature_state}

    def close_sessions(self) -> None:
        """Roll back what the job or its hooks have left in a `scoped_session`."""
        for scope in list(self.sessions.values()) if self.sessions else ():
            scope.end()

    def tie(self, kind: str) -> Any:
        """The job's tie of that kind as it was claimed, or None."""
        ties = self.payload.ties
        return ties.get(kind) if type(ties) is dict else None

    def stop_if_asked(self, at_checkpoint: bool) -> None:
        """Raise Interrupted if the job is to stop here. A quiet worker asks that only where no work is lost."""
        if at_checkpoint and self.stop_reason is None and self.worker.stopping:
            self.stop_reason = "shutdown"
        if self.stop_reason is not None:
            self.stop_delivered = True
            raise Interrupted

    @property
    def label(self) -> str:
        """How log lines name the job."""
        return ascii(f"job={self.payload.name} jid={self.payload.jid}")[1:-1]


class WorkerInfo:
    """What a running job can know of its worker."""

    def __init__(self, identity: str, producer: Any) -> None:
        self.identity, self.producer, self.store = identity, producer, producer.store
        self.serial = 1  # From which claim numbers are made, so that they differ across shards too.
        self.stopping = False
        self.excused = (
            False  # It has been told to stop, so its death would not count against its jobs.
        )
        self.clock_offset = time.time() - time.monotonic()
        transactions.prepare()

    def now(self) -> float:
        """The time by Redis's clock, once the worker has heard it."""
        return time.monotonic() + self.clock_offset


CURRENT: ContextVar[Run | None] = ContextVar("sidework.run", default=None)
