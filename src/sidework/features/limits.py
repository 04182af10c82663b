"""`limit=`: how many jobs may run at once, or start in a period, over all workers. See features/limit.lua."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any
from uuid import UUID

from ..core.callables import plain_function
from ..core.definition import Definition
from ..core.errors import ArgumentError
from ..core.key_functions import digest, keyer, sources
from ..core.options import Duration, job_name, positive_seconds, whole_number
from ..core.run import Move, Run

_LONGEST_KEY = 64


@dataclass(frozen=True)
class Concurrency:
    """At most `n` of these jobs run at once, for each `key` of their arguments. Jobs share a limit by `name`."""

    n: int
    _: KW_ONLY
    key: Callable[..., Any] | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        _check(self)


@dataclass(frozen=True)
class Rate:
    """At most `n` of these jobs start in any `per` seconds, for each `key`. Jobs share a limit by `name`."""

    n: int
    per: Duration = 1
    _: KW_ONLY
    key: Callable[..., Any] | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        _check(self)
        object.__setattr__(self, "per", positive_seconds("per", self.per))


def _check(limit: Concurrency | Rate) -> None:
    whole_number("A limit", limit.n, least=1)
    if limit.key is not None:
        plain_function("A limit's key", limit.key)
    if limit.name is not None:
        job_name("A limit's name", limit.name)


class Limits:
    """All the limits of one job. Calling it gives the job's tie."""

    def __init__(self, definition: Definition, others: Iterable[Definition]) -> None:
        given = definition.options.limit
        self.sizes: dict[str, str] = {}  # By name, as the Lua reads them.
        self.sources: dict[str, set[str]] = {}
        self._keyers = []
        for limit in given if isinstance(given, list | tuple) else [given]:
            if not isinstance(limit, Concurrency | Rate):
                raise ArgumentError(
                    f"limit takes Concurrency(n), Rate(n, per=...) or a list of them, not {limit!r}."
                )
            per = limit.per if isinstance(limit, Rate) else 0
            keyed = limit.key is not None
            name = (
                limit.name
                or f"{definition.name} {f'rate/{per:.12g}s' if per else 'concurrency'}{' by key' * keyed}"
            )
            while name in self.sizes:
                if limit.name:
                    raise ArgumentError(
                        f"{definition.name} has the limit {name!r} twice. Give each its own name."
                    )
                name += "'"
            self.sizes[name] = f"{limit.n} {per}"
            key = None
            if limit.key is not None:
                key = keyer(definition.signature, limit.key)
                self.sources[name] = sources(definition.signature, limit.key)
            self._keyers.append((f"{name}|", key))
        self._fixed = (
            None
            if any(key for _, key in self._keyers)
            else {"of": [prefix for prefix, _ in self._keyers]}
        )
        for name, size in sizes_of(others).items():
            if self.sizes.get(name, size) != size:
                raise ArgumentError(
                    f"Two different limits go by the name {name!r}. Define it once, and share that."
                )

    def __call__(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        return self._fixed or {
            "of": [
                prefix + _shown(key(args, kwargs)) if key else prefix
                for prefix, key in self._keyers
            ]
        }

    def regate(self, run: Run) -> Move | None:
        """The move that sends a job through its limits, unless it has passed those that this worker knows."""
        passed, tie = run.tie("limit"), self(run.args, run.kwargs)
        if passed == tie:
            return None
        # A key function that gives another answer each time must not send the job round for ever.
        if isinstance(passed, dict) and passed.get("by_worker") == list(self.sizes):
            return None
        return Move(
            "waiting",
            notes={"limit": tie | {"by_worker": list(self.sizes)}, "jid": str(run.payload.jid)},
        )


def sizes_of(definitions: Iterable[Definition]) -> dict[str, str]:
    """What a worker publishes."""
    return {name: size for each in _limits_of(definitions) for name, size in each.sizes.items()}


def sources_of(definitions: Iterable[Definition]) -> dict[str, list[str]]:
    """By "name|", which is no job's name: the parameters that a limit's keys are made of, which may be secrets."""
    found: dict[str, list[str]] = {}
    for each in _limits_of(definitions):
        for name, parameters in each.sources.items():
            found[f"{name}|"] = sorted(parameters.union(found.get(f"{name}|", ())))
    return found


def _limits_of(definitions: Iterable[Definition]) -> list[Limits]:
    return [
        each
        for definition in definitions
        if isinstance(each := definition.ties.get("limit"), Limits)
    ]


def _shown(key: Any) -> str:
    """A key that people can read, where that is possible."""
    if isinstance(key, str | int | UUID):
        text = (
            str.__str__(key)
            if isinstance(key, str)
            else str(int(key) if isinstance(key, int) else key)
        )
        if len(text) <= _LONGEST_KEY and text.isprintable():
            return text
    return digest(key)
