"""How a worker is to run. The command line, the config file and `Worker(...)` all end here."""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

import msgspec

from .errors import ArgumentError, suggest
from .options import Duration, flag, queue_name, seconds, whole_number

MAX_CONCURRENCY = 100_000

Queues = Iterable[str | tuple[str, int]] | Mapping[str, int]


class WorkerOptions(TypedDict, total=False):
    """What `Worker(app, ...)` takes."""

    queues: Queues
    concurrency: int
    timeout: Duration
    tag: str
    burst: bool
    idle_exit: Duration | None


class Settings(msgspec.Struct, frozen=True):
    """Checked worker options."""

    queues: dict[
        str, int
    ] = {}  # The weights are all 0 for strict order. Empty: the app's own queues.
    concurrency: int = 10
    timeout: float = 25.0
    tag: str = ""
    idle_exit: float | None = None
    alone: bool = False  # Runs the jobs suspected of killing workers, one at a time, and no others.

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Settings":
        """Settings from WorkerOptions. Raises ArgumentError."""
        for name in given.keys() - WorkerOptions.__annotations__.keys():
            raise ArgumentError(
                f"A worker has no option {name!r}. {suggest(name, WorkerOptions.__annotations__)}"
            )
        default = cls()
        concurrency = whole_number(
            "concurrency", given.get("concurrency", default.concurrency), least=1
        )
        if concurrency > MAX_CONCURRENCY:
            raise ArgumentError(
                f"concurrency is at most {MAX_CONCURRENCY:,}. Run more processes instead."
            )
        idle_exit = given.get("idle_exit")
        if idle_exit is None and flag("burst", given.get("burst") or False):
            idle_exit = 0
        return cls(
            queues=weights(given.get("queues") or ()),
            concurrency=concurrency,
            timeout=seconds("timeout", given.get("timeout", default.timeout)),
            tag=str(given.get("tag") or ""),
            idle_exit=None if idle_exit is None else seconds("idle_exit", idle_exit),
        )

    def for_suspects(self) -> "Settings":
        """The settings of the worker that isolates this one's suspects."""
        return msgspec.structs.replace(self, concurrency=1, idle_exit=0.0, alone=True)


def weights(queues: Queues) -> dict[str, int]:
    """Each queue's weight, from names, `"name,weight"` texts, pairs or a mapping."""
    if not isinstance(queues, Iterable):
        raise ArgumentError(f"queues must be a list of names or a dict of weights, not {queues!r}.")
    items = (
        queues.items()
        if isinstance(queues, Mapping)
        else [queues]
        if isinstance(queues, str)
        else queues
    )
    found: dict[str, int] = {}
    for item in items:
        name, *weight = (
            item
            if isinstance(item, list | tuple) and item
            else map(str.strip, str(item).split(","))
        )
        if len(weight) > 1 or (weight and not (str(weight[0]).isdecimal() and int(weight[0]) > 0)):
            raise ArgumentError(
                f"{item!r} is not a queue. Write name or name,weight with a whole weight of 1 or more, "
                "and list each queue by itself."
            )
        if (name := queue_name("A queue's name", name)) in found:
            raise ArgumentError(
                f"The queue {name} is listed twice. List it once, with a weight if need be."
            )
        found[name] = int(weight[0]) if weight else 0
    return {name: weight or 1 for name, weight in found.items()} if any(found.values()) else found
