"""The limits that a job declares, and the tie that names them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any
from uuid import UUID

from ...core.callables import plain_function
from ...core.definition import Definition
from ...core.errors import ArgumentError
from ...core.key_functions import KeyFunction, adapt, digest, source_parameters
from ...core.options import Duration, job_name, positive_seconds, whole_number

KIND = "limit"
_LONGEST_KEY = 64


@dataclass(frozen=True)
class Concurrency:
    """A value of `@app.job(limit=...)`: at most `n` of these jobs run at once, over all workers.

    `key` is a function of the job's arguments; each key that it returns has a limit of its own.
    Jobs whose limits have the same `name` share one limit.
    """

    n: int
    _: KW_ONLY
    key: Callable[..., Any] | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        _check(self)


@dataclass(frozen=True)
class Rate:
    """A value of `@app.job(limit=...)`: at most `n` of these jobs start in any `per` seconds.

    `key` is a function of the job's arguments; each key that it returns has a limit of its own.
    Jobs whose limits have the same `name` share one limit.
    """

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


def check_option(name: str, value: object) -> tuple[Concurrency | Rate, ...] | None:
    """Return the value of `limit=` as a tuple, or None if it has no limit."""
    if not value:
        return None
    limits = tuple(value) if isinstance(value, list | tuple) else (value,)
    for limit in limits:
        if not isinstance(limit, Concurrency | Rate):
            raise ArgumentError(
                f"{name} takes Concurrency(n), Rate(n, per=...) or a list of them, not {limit!r}."
            )
    return limits


class JobLimits:
    """All the limits of one job. Called with a job's arguments, it returns the job's tie.

    The tie is `{"of": ["name|key", ...]}`. The key is empty for a limit without a key function.
    """

    def __init__(self, definition: Definition, limits: Iterable[Concurrency | Rate]) -> None:
        self.sizes: dict[str, str] = {}
        """By limit name, "n period" as the Lua reads it. A concurrency limit has the period 0."""
        self.key_parameters: dict[str, set[str]] = {}
        """By limit name, the job's parameters that its keys may be made from."""
        self._key_functions: list[tuple[str, KeyFunction | None]] = []  # With their "name|".

        for limit in limits:
            period = limit.per if isinstance(limit, Rate) else 0
            name = self._name_for(definition, limit)
            self.sizes[name] = f"{limit.n} {period}"
            key = None
            if limit.key is not None:
                key = adapt(limit.key, definition.signature)
                self.key_parameters[name] = source_parameters(limit.key, definition.signature)
            self._key_functions.append((f"{name}|", key))

        # Without key functions, every call has the same tie.
        self._fixed_tie = None if self.key_parameters else self._make_tie((), {})

    def __call__(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        return self._fixed_tie or self._make_tie(args, kwargs)

    def _make_tie(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        ids = [
            prefix + _key_text(key(args, kwargs)) if key else prefix
            for prefix, key in self._key_functions
        ]
        return {"of": ids}

    def _name_for(self, definition: Definition, limit: Concurrency | Rate) -> str:
        if limit.name:
            if limit.name in self.sizes:
                raise ArgumentError(
                    f"{definition.name} has the limit {limit.name!r} twice. Give each its own name."
                )
            return limit.name
        kind = f"rate/{limit.per:.12g}s" if isinstance(limit, Rate) else "concurrency"
        name = f"{definition.name} {kind}"
        if limit.key is not None:
            name += " by key"
        while name in self.sizes:
            name += "'"
        return name


def limits_of(definition: Definition) -> JobLimits | None:
    """Return a job's limits, or None if it has none."""
    limits = definition.tie_makers.get(KIND)
    return limits if isinstance(limits, JobLimits) else None


def sizes_of(definitions: Iterable[Definition]) -> dict[str, str]:
    """Return the size of every limit of these jobs, by name."""
    sizes: dict[str, str] = {}
    for limits in filter(None, map(limits_of, definitions)):
        sizes.update(limits.sizes)
    return sizes


def _key_text(key: Any) -> str:
    """Return a key as text that people can read if it is short and simple, or else a digest."""
    if isinstance(key, str):
        text = str.__str__(key)  # The value of a string enum, not its name.
    elif isinstance(key, int):
        text = str(int(key))
    elif isinstance(key, UUID):
        text = str(key)
    else:
        return digest(key)
    return text if len(text) <= _LONGEST_KEY and text.isprintable() else digest(key)
