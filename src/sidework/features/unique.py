"""`unique=`: one job at a time for each key. The lock is taken and freed by features/unique.lua."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from ..core.callables import plain_function
from ..core.definition import Definition, TieMaker
from ..core.errors import ArgumentError, suggest
from ..core.key_functions import by_name, digest, keyer
from ..core.options import Duration, positive_seconds

REFUSAL = "its unique key is held by the job "
_QUIET_TIMES = 10  # The default max_wait, in debounces.


@dataclass(frozen=True)
class Unique:
    """While a job holds its key, enqueueing another with that key gives the holder's handle.

    The key is all the arguments, or what `key` gives for them. It is held `until` the job has "finished",
    which is the default, or "started". With `debounce`, the job waits until no call has come for that long,
    and runs with the arguments of the last; by default its key is free again as soon as it is due. It is due
    `max_wait` after the first call at the latest, which by default is ten times `debounce`.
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
            raise ArgumentError(
                f"until cannot be {self.until!r}. {suggest(str(self.until), ('finished', 'started'))}"
            )
        if self.debounce is not None:
            debounce = positive_seconds("debounce", self.debounce)
            max_wait = (
                _QUIET_TIMES * debounce
                if self.max_wait is None
                else positive_seconds("max_wait", self.max_wait)
            )
            if max_wait < debounce:
                raise ArgumentError(
                    f"max_wait is {max_wait:g} s, but must be at least debounce, which is {debounce:g} s."
                )
            object.__setattr__(self, "debounce", debounce)
            object.__setattr__(self, "max_wait", max_wait)
        elif self.max_wait is not None:
            raise ArgumentError(
                "max_wait bounds the wait of a debounced job. Give debounce too, or leave it out."
            )


def tie_maker(definition: Definition) -> TieMaker:
    unique = Unique() if definition.options.unique is True else definition.options.unique
    if not isinstance(unique, Unique):
        raise ArgumentError(
            f"unique must be True or Unique(...), not {unique!r}. For a key, write Unique(key=...)."
        )
    key = (
        keyer(definition.signature, unique.key)
        if unique.key is not None
        else _arguments(definition)
    )
    expires = definition.options.expires
    if (
        isinstance(expires, int | float)
        and isinstance(unique.debounce, int | float)
        and expires <= unique.debounce
    ):
        raise ArgumentError(
            f"{definition.name} would expire before it is due. Make expires longer than debounce."
        )
    # A call that came once the job was due could not win any more, so it has to make a job of its own.
    ends = "due" if unique.debounce and unique.until != "finished" else unique.until or "finished"
    rest = {"ends": ends} | (
        {"debounce": unique.debounce, "max_wait": unique.max_wait} if unique.debounce else {}
    )
    return lambda args, kwargs: {"key": digest((definition.name, key(args, kwargs))), **rest}


def holder_in(refusal: str) -> str | None:
    """The job that holds the key, if that is why an enqueue was refused."""
    return refusal.removeprefix(REFUSAL) if refusal.startswith(REFUSAL) else None


def _arguments(definition: Definition) -> Callable[[tuple[Any, ...], Mapping[str, Any]], Any]:
    named = by_name(definition.signature)
    defaults = {
        name: each.default for name, each in definition.signature.inspected.parameters.items()
    }

    def key(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        return {
            name: int(value) if type(value) is float and value.is_integer() else value
            for name, value in named(args, kwargs).items()
            if value is not defaults[name] and value != defaults[name]
        }

    return key
