"""What a worker reports to its supervisor, and how commands and reports are encoded."""

from enum import StrEnum

import msgspec

from .commands import WorkerCommand


class Event(StrEnum):
    """A change that a worker reports to its supervisor, or to the program that embeds it.

    The values cannot change, because after HUP a supervisor may be older than its workers.
    """

    READY = "ready"  # It has registered in Redis and takes jobs.
    STOPPING = "stopping"  # It takes no more jobs.
    ENDING = "ending"  # It has stopped waiting for jobs, and runs its shutdown hooks next.
    LEAVING = "dismissed"  # It exits as idle or on a remote command, and is not to be replaced.
    JOBS_QUARANTINED = "suspects"  # Quarantined jobs are waiting for an isolated worker.
    STACKS_DUMPED = "dumped"  # It has logged its stacks.


class Loaded(msgspec.Struct, frozen=True, array_like=True, tag="loaded"):
    """The worker has imported the app, and waits for `WorkerCommand.START`."""

    identity: str
    redis_url: str


class Failed(msgspec.Struct, frozen=True, array_like=True, tag="failed"):
    """The worker could not start or could not continue, and is about to exit."""

    reason: str


class JobStuck(msgspec.Struct, frozen=True, array_like=True, tag="stuck"):
    """A job is still running well after its timeout was raised in it."""

    claim: int
    stack: list[str]


# Everything that a worker sends to its supervisor.
Report = Event | Loaded | Failed | JobStuck

_COMMAND_NAMES = frozenset(WorkerCommand)
_EVENT_NAMES = frozenset(Event)


def encode(message: WorkerCommand | Report) -> bytes:
    """Return a message as a JSON array of its name followed by its fields."""
    return msgspec.json.encode([message] if isinstance(message, str) else message)


def decode_command(line: bytes) -> WorkerCommand | None:
    """Return the command that a supervisor has sent, or None if it is of an unknown kind.

    After a rollback, a supervisor may be newer than its workers.
    """
    name = msgspec.json.decode(line)[0]
    return WorkerCommand(name) if name in _COMMAND_NAMES else None


def decode_report(line: bytes) -> Report | None:
    """Return the report that a worker has sent, or None if it is of an unknown kind.

    After a restart onto new code, a worker may be newer than its supervisor.
    """
    values = msgspec.json.decode(line)
    if values[0] in _EVENT_NAMES:
        return Event(values[0])
    try:
        report: Report = msgspec.convert(values, Loaded | Failed | JobStuck)
    except msgspec.ValidationError:
        return None
    return report
