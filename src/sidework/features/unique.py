"""The `unique=` option: one job at a time for each key.

Python computes the key and puts it in the job's tie. The lock is taken and released in
storage/lua/features/unique.lua.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from msgspec.structs import replace

from ..core.callables import plain_function
from ..core.definition import Definition, TieMaker
from ..core.errors import ArgumentError, suggest
from ..core.key_functions import KeyFunction, adapt, arguments_by_name, digest
from ..core.options import Duration, FeatureOption, Options, positive_seconds
from ..core.payload import Route
from ..feature import Feature, StoredJob
from ..storage.plans import Plan

_DEFAULT_MAX_WAIT = 10  # As a multiple of `debounce`.


@dataclass(frozen=True)
class Unique:
    """The value of `@app.job(unique=...)`: allows only one job at a time for each key.

    While a job holds its key, enqueuing another job with that key stores nothing and returns
    the first job's handle.

    `key` is a function of the job's arguments; by default the key is all of them. The key is held
    `until` the job has "finished", which is the default, or has "started".

    With `debounce`, the job waits until no enqueue has come for that long, and then runs with the
    arguments of the last one. By default its key is released as soon as it is due. It is due no
    later than `max_wait` after the first enqueue, which defaults to ten times `debounce`.
    """

    key: Callable[..., Any] | None = None
    _: KW_ONLY
    until: Literal["finished", "started"] | None = None
    debounce: Duration | None = None
    max_wait: Duration | None = None

    def __post_init__(self) -> None:
        if self.key is not None:
            plain_function("Unique's key", self.key)
        if self.until not in (None, "finished", "started"):
            hint = suggest(str(self.until), ("finished", "started"))
            raise ArgumentError(f"until cannot be {self.until!r}. {hint}")
        if self.debounce is None:
            if self.max_wait is not None:
                raise ArgumentError(
                    "max_wait bounds the wait of a debounced job. "
                    "Give debounce too, or leave it out."
                )
            return

        debounce = positive_seconds("debounce", self.debounce)
        if self.max_wait is None:
            max_wait = _DEFAULT_MAX_WAIT * debounce
        else:
            max_wait = positive_seconds("max_wait", self.max_wait)
        if max_wait < debounce:
            raise ArgumentError(
                f"max_wait is {max_wait:g} s, but must be at least debounce, "
                f"which is {debounce:g} s."
            )
        object.__setattr__(self, "debounce", debounce)
        object.__setattr__(self, "max_wait", max_wait)


def _check_option(name: str, value: object) -> Unique | None:
    if not value:
        return None
    if value is True:
        return Unique()
    if not isinstance(value, Unique):
        raise ArgumentError(
            f"{name} must be True or Unique(...), not {value!r}. For a key, write Unique(key=...)."
        )
    return value


class Uniqueness(Feature):
    """The `unique=` feature. Its tie is `{key, ends}`, plus `debounce` and `max_wait` if set."""

    kind = "unique"
    options = (FeatureOption("unique", _check_option),)

    def define(self, definition: Definition, others: Iterable[Definition]) -> TieMaker | None:
        unique = definition.options.features.get("unique")
        if unique is None:
            return None
        if unique.key is None:
            key = _arguments_as_key(definition)
        else:
            key = adapt(unique.key, definition.signature)

        settings: dict[str, Any] = {"ends": unique.until or "finished"}
        if unique.debounce:
            expires = definition.options.expires
            if isinstance(expires, int | float) and expires <= unique.debounce:
                raise ArgumentError(
                    f"{definition.name} would expire before it is due. "
                    "Make expires longer than debounce."
                )
            # Once the job is due its arguments cannot be replaced, so a later enqueue has to
            # make a new job.
            if unique.until != "finished":
                settings["ends"] = "due"
            settings.update(debounce=unique.debounce, max_wait=unique.max_wait)

        def make_tie(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
            return {"key": digest((definition.name, key(args, kwargs))), **settings}

        return make_tie

    def configure(self, options: Options) -> None:
        unique = options.features.get("unique")
        if unique and unique.debounce and (options.delay or options.at is not None):
            raise ArgumentError(
                f"{options.name} is debounced, which decides when it is due. "
                "Leave out delay and at."
            )

    def route(self, tie: Any, route: Route) -> Route:
        shard = int(tie["key"][:6], 16)  # Jobs with equal keys must meet on one shard.
        if "debounce" in tie:
            return replace(route, shard=shard, delay=tie["debounce"], at=None)
        return replace(route, shard=shard)

    def explain(self, job: StoredJob) -> Plan[str | None]:
        tie = job.ties.get(self.kind)
        if job.state != "dead" or not isinstance(tie, dict):
            return None
        from ..storage.features.unique import lock_holder  # Only the admin tools need it.

        holder = yield from lock_holder(job.keys, str(tie.get("key")))
        if holder in (None, job.id):
            return None
        return f"It is dead, and cannot be retried while the job {holder} holds its unique key."


def _arguments_as_key(definition: Definition) -> KeyFunction:
    """Return the default key function: all the arguments that differ from their defaults."""
    by_name = arguments_by_name(definition.signature)
    parameters = definition.signature.inspected.parameters
    defaults = {name: parameter.default for name, parameter in parameters.items()}

    def key(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        return {
            # 1.0 equals 1, so both must make the same key.
            name: int(value) if type(value) is float and value.is_integer() else value
            for name, value in by_name(args, kwargs).items()
            if value is not defaults[name] and value != defaults[name]
        }

    return key
