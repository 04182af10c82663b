"""The states of a job, and the names under which users see them."""

from typing import Literal, NamedTuple, get_args

# The states to which a worker can move a job. `_TABLE` explains each.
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

# The lists of jobs that the admin API, the CLI and the dashboard show.
ListedState = Literal["running", "queued", "waiting", "scheduled", "retry", "dead"]

# What `Handle.status()` returns.
Status = Literal[
    "scheduled",
    "queued",
    "running",
    "retrying",
    "succeeded",
    "dead",
    "cancelled",
    "expired",
    "unknown",
]


class _Row(NamedTuple):
    listed_as: ListedState | None  # None if the job is no longer stored.
    status: Status


_TABLE: dict[str, _Row] = {
    # A move to "running" leaves the job claimed, and only stores its features' updates.
    "running": _Row("running", "running"),
    # A move to "queued" puts the job at the front of its own queue.
    "queued": _Row("queued", "queued"),
    # The same, for a job that its worker claimed and did not start.
    "unstarted": _Row("queued", "queued"),
    # A feature holds the job, as a full limit does. If none does, the job is requeued.
    "waiting": _Row("waiting", "queued"),
    "scheduled": _Row("scheduled", "scheduled"),
    "retrying": _Row("retry", "retrying"),
    "dead": _Row("dead", "dead"),
    "succeeded": _Row(None, "succeeded"),
    "cancelled": _Row(None, "cancelled"),
    "expired": _Row(None, "expired"),
    # It failed, and its options keep it out of the dead set.
    "discarded": _Row(None, "dead"),
    # It has been enqueued again on another shard.
    "moved": _Row(None, "unknown"),
    # An operator deleted it. No worker makes this move.
    "deleted": _Row(None, "cancelled"),
}

LISTED_STATES: tuple[ListedState, ...] = get_args(ListedState)
# The states in which a job is no longer stored.
GONE = tuple(state for state, row in _TABLE.items() if row.listed_as is None)
# The states in which a job will not run again, unless an operator retries a dead one.
ENDED = (*GONE, "dead")


def status_of(state: str) -> Status:
    """Return the status that users see for a stored state."""
    return _TABLE[state].status if state in _TABLE else "unknown"
