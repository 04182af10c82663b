"""One attempt at one job, and the move that ends it."""

import time
from contextvars import ContextVar
from typing import Any, Literal

import msgspec

from .definition import Definition
from .payload import Payload

# "queued" is the front of the job's own queue. The last three leave nothing of the job.
State = Literal["queued", "scheduled", "retrying", "dead", "succeeded", "expired", "discarded"]


class Move(msgspec.Struct, gc=False):
    """Where a claimed job goes next."""

    state: State
    raw: bytes = b""  # The payload to store there, if it has changed.
    delay: float = 0.0
    failed: bool = False


PUT_BACK = Move("queued")


class Run(msgspec.Struct, eq=False):
    """A claimed job, from the moment that a slot takes it."""

    claim: int
    raw: bytes
    queue: str
    payload: Payload
    job: Definition
    host: "Host"
    slot: int = 0
    args: tuple[Any, ...] = ()
    kwargs: Any = None  # A dict, once the arguments are decoded.
    meta: dict[str, Any] | None = None  # Read from the payload on first use.
    move: Move | None = None  # None for a plain success, which needs no more than its claim removed.
    started: float = 0.0  # By time.monotonic().
    elapsed: float = 0.0
    # Why the job is being stopped from outside, if it is.
    halt: Literal["timeout", "shutdown", "fenced"] | None = None
    alarm: Any = None

    @property
    def label(self) -> str:
        """How log lines name the job."""
        return ascii(f"job={self.payload.name} jid={self.payload.jid}")[1:-1]


class Host:
    """What a running job can know of its worker."""

    def __init__(self, identity: str) -> None:
        self.identity = identity
        self.stopping = False
        self.excused = False  # It has been told to stop, so its death would not count against its jobs.
        self.clock_offset = time.time() - time.monotonic()

    def now(self) -> float:
        """The time by Redis's clock, once the worker has heard it."""
        return time.monotonic() + self.clock_offset


CURRENT: ContextVar[Run | None] = ContextVar("sidework.run", default=None)
