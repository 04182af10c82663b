"""The settings of a worker, checked once for the command line, config files and `Worker`."""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

import msgspec

from .errors import ArgumentError, suggest
from .options import Duration, flag, queue_name, seconds, whole_number

MAX_CONCURRENCY = 100_000

Queues = Iterable[str | tuple[str, int]] | Mapping[str, int]


class WorkerOptions(TypedDict, total=False):
    """The keyword arguments of `Worker`."""

    queues: Queues
    concurrency: int
    timeout: Duration
    tag: str
    burst: bool
    idle_exit: Duration | None


class Settings(msgspec.Struct, frozen=True):
    """A worker's options, after they have been checked."""

    # Weights by name, which are all 0 for strict order. If it is empty, the app's queues apply.
    queues: dict[str, int] = {}
    concurrency: int = 10
    timeout: float = 25.0  # Seconds for running jobs to finish at shutdown.
    tag: str = ""
    idle_exit: float | None = None  # Seconds without a job after which the worker stops.
    # Whether it runs only quarantined jobs, which may have killed a worker, and one at a time.
    # A supervisor sends it to its workers under a fixed name: see `sidework.ipc`.
    isolated: bool = msgspec.field(default=False, name="alone")

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Settings":
        """Check `WorkerOptions` and return their settings. Raises ArgumentError."""
        known = WorkerOptions.__annotations__
        for name in options:
            if name not in known:
                raise ArgumentError(f"A worker has no option {name!r}. {suggest(name, known)}")
        default = cls()
        concurrency = whole_number(
            "concurrency", options.get("concurrency", default.concurrency), least=1
        )
        if concurrency > MAX_CONCURRENCY:
            raise ArgumentError(
                f"concurrency is at most {MAX_CONCURRENCY:,}. Run more processes instead."
            )
        idle_exit = options.get("idle_exit")
        if idle_exit is None and flag("burst", options.get("burst") or False):
            idle_exit = 0
        return cls(
            queues=weights(options.get("queues") or ()),
            concurrency=concurrency,
            timeout=seconds("timeout", options.get("timeout", default.timeout)),
            tag=str(options.get("tag") or ""),
            idle_exit=None if idle_exit is None else seconds("idle_exit", idle_exit),
        )

    def for_isolated_worker(self) -> "Settings":
        """Return the settings of the isolated worker that runs this one's quarantined jobs."""
        return msgspec.structs.replace(self, concurrency=1, idle_exit=0.0, isolated=True)


def weights(queues: Queues) -> dict[str, int]:
    """Return each queue's weight, from names, `"name,weight"` strings, pairs or a mapping.

    If no queue has a weight, they are all 0, which means strict order. Otherwise the default is 1.
    """
    if not isinstance(queues, Iterable):
        raise ArgumentError(f"queues must be a list of names or a dict of weights, not {queues!r}.")
    if isinstance(queues, Mapping):
        queues = queues.items()
    elif isinstance(queues, str):
        queues = [queues]
    found: dict[str, int] = {}
    for item in queues:
        name, weight = _name_and_weight(item)
        if name in found:
            raise ArgumentError(
                f"The queue {name} is listed twice. List it once, with a weight if need be."
            )
        found[name] = weight
    if not any(found.values()):
        return found
    return {name: weight or 1 for name, weight in found.items()}


def _name_and_weight(item: object) -> tuple[str, int]:
    """Parse one entry of `queues`. The weight is 0 if the entry has none."""
    if isinstance(item, list | tuple) and item:
        parts = list(item)
    else:
        parts = [part.strip() for part in str(item).split(",")]
    match parts:
        case [name]:
            return queue_name("A queue's name", name), 0
        case [name, weight] if str(weight).isdecimal() and int(weight) > 0:
            return queue_name("A queue's name", name), int(weight)
    raise ArgumentError(
        f"{item!r} is not a queue. Write name or name,weight with a whole weight of 1 or more, "
        "and list each queue by itself."
    )
