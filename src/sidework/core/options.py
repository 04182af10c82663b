"""The options of a job and of one enqueue, checked where they are given."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from datetime import datetime, timedelta
from typing import Any, TypedDict

import msgspec

from . import callables
from .errors import ArgumentError, suggest

Duration = float | timedelta
Backoff = Callable[[int, BaseException], Duration]

_QUEUE = re.compile(r"[A-Za-z0-9_:.-]{1,200}")
_LONGEST = 1e9  # About 31 years: a larger number of seconds is a timestamp given by mistake.


class EnqueueOptions(TypedDict, total=False):
    """What `job.using(...)` and `app.push(...)` take."""

    queue: str
    retry: int
    delay: Duration | None
    at: datetime | None
    expires: Duration | datetime | None
    keep_result: Duration | None
    meta: Mapping[str, Any]
    session: Any  # Of SQLAlchemy: the job is enqueued when that commits.
    transactional: bool


class Options(msgspec.Struct, frozen=True):
    """Checked options. Durations are seconds, and moments are epoch seconds."""

    name: str = ""
    aliases: tuple[str, ...] = ()
    queue: str = "default"
    retry: int | None = None
    backoff: Backoff | None = None
    timeout: float | None = None
    delay: float | None = None
    at: float | None = None
    expires: float | datetime | None = None
    keep_result: float | None = None
    drops_result: bool = False  # The job keeps its results, and this enqueue has turned that off.
    unique: Any = None
    limit: Any = None
    meta: Mapping[str, Any] = {}
    session: Any = None
    transactional: bool = True

    def updated(self, given: Mapping[str, Any], allowed: Any) -> "Options":
        """These options overridden by `given`, whose keys must be those of the TypedDict `allowed`."""
        changes: dict[str, Any] = {}
        for name, value in given.items():
            if name not in allowed.__annotations__:
                raise ArgumentError(
                    f"There is no option {name!r} here. {_cure(name, allowed.__annotations__)}"
                )
            unset = value is None and getattr(_DEFAULTS, name) is None
            changes[name] = None if unset else _CHECKS[name](name, value)
        if changes.get("delay") is not None and changes.get("at") is not None:
            raise ArgumentError("delay and at both say when the job is due. Give one of them.")
        if "delay" in changes or "at" in changes:
            changes = {"delay": None, "at": None, **changes}
        options = msgspec.structs.replace(self, **changes)
        options._check_that_it_can_start()
        return options

    def for_enqueue(self, given: Mapping[str, Any], defined: "Options") -> "Options":
        """These options overridden for one enqueue of a job that has the options `defined`."""
        options = self.updated(given, EnqueueOptions)
        drops_result = defined.keep_result is not None and options.keep_result is None
        return msgspec.structs.replace(options, drops_result=drops_result)

    def _check_that_it_can_start(self) -> None:
        if self.expires is None or (self.delay is None and self.at is None):
            return
        now = datetime.now().timestamp()
        due = self.at if self.at is not None else now + (self.delay or 0)
        latest = (
            self.expires.timestamp() if isinstance(self.expires, datetime) else now + self.expires
        )
        if now < due >= latest:
            raise ArgumentError(
                "The job would expire before it is due. expires counts from the enqueue: "
                "make it later than delay or at."
            )


def _cure(wrong: str, allowed: Collection[str]) -> str:
    """What to do about an option that is misspelt, misplaced, or another job system's."""
    name = _SYNONYMS.get(wrong, wrong)
    if name in _CHECKS and name not in allowed:
        per_enqueue = name in EnqueueOptions.__annotations__
        return f"Give {name}= to {'job.using(...), for one enqueue' if per_enqueue else '@app.job(...)'}."
    return _ABSENT.get(name) or suggest(name, allowed)


def seconds(name: str, value: object) -> float:
    """A duration as seconds. One below zero, such as a moment just past less now, counts as zero."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, datetime):
        raise ArgumentError(f"{name} is a length of time, not a moment. {_for_a_moment(name)}")
    if (
        isinstance(value, bool)
        or not isinstance(value, int | float)
        or value != value
        or value == -math.inf
    ):
        raise ArgumentError(f"{name} must be a number of seconds or a timedelta, not {value!r}.")
    if value > _LONGEST:
        raise ArgumentError(f"{name} of {value} seconds is over 30 years. {_for_a_moment(name)}")
    return max(float(value), 0.0)


def _for_a_moment(name: str) -> str:
    cures = {"delay": "use at= and pass a datetime", "expires": "pass a datetime"}
    return f"For a moment, {cures.get(name, 'pass the time that is left until then')}."


def positive_seconds(name: str, value: object) -> float:
    """A duration that must be above zero, as seconds."""
    if not (length := seconds(name, value)):
        raise ArgumentError(f"{name} must be above zero, not {value!r}.")
    return length


def whole_number(name: str, value: object, least: int = 0) -> int:
    """An integer of `least` or more."""
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise ArgumentError(f"{name} must be a whole number of {least} or more, not {value!r}.")
    return value


def queue_name(name: str, value: object) -> str:
    """A queue's name, in the alphabet that Sidekiq's pages can show."""
    if not isinstance(value, str) or not _QUEUE.fullmatch(value):
        raise ArgumentError(
            f"{name} must be 1 to 200 ASCII letters, digits or _ : . -, not {value!r}."
        )
    return str.__str__(value)


def moment(name: str, value: object) -> float:
    """An aware datetime as epoch seconds."""
    if not isinstance(value, datetime):
        raise ArgumentError(
            f"{name} must be a datetime, not {value!r}. For a length of time, use delay=."
        )
    if value.utcoffset() is None:
        raise ArgumentError(
            f"{name} has no time zone, so it is a different moment on each machine. "
            "Pass an aware datetime, such as datetime.now(UTC) + timedelta(hours=1)."
        )
    return value.timestamp()


def function(name: str, value: object) -> Any:
    """Anything that can be called."""
    if not callable(value):
        raise ArgumentError(f"{name} must be a function, not {value!r}.")
    return value


def job_name(name: str, value: object) -> str:
    """The name of a job or a limit."""
    if not isinstance(value, str) or not value.isprintable() or not value or "|" in value:
        raise ArgumentError(f"{name} must be printable text without '|', not {value!r}.")
    return str.__str__(value)


def _aliases(name: str, value: object) -> tuple[str, ...]:
    if not isinstance(value, list | tuple | set | frozenset):
        raise ArgumentError(f"{name} must be a list of names, such as [{value!r}].")
    return tuple(job_name("An alias", alias) for alias in value)


def _backoff(name: str, value: object) -> Any:
    backoff = callables.plain_function(name, value)
    if not callables.accepts(backoff, 2):
        raise ArgumentError(
            f"{name} is called as {name}(attempt, error). Give it those two parameters."
        )
    return backoff


def _expiry(name: str, value: object) -> float | datetime:
    if isinstance(value, datetime):
        moment(name, value)
        return value
    return positive_seconds(name, value)


def _meta(name: str, value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ArgumentError(
            f"{name} must be a dict of plain JSON values, not a {type(value).__name__}."
        )
    return dict(value)


def flag(name: str, value: object) -> bool:
    """True or False."""
    if not isinstance(value, bool):
        raise ArgumentError(f"{name} must be True or False, not {value!r}.")
    return value


_DEFAULTS = Options()
_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "name": job_name,
    "aliases": _aliases,
    "queue": queue_name,
    "retry": whole_number,
    "backoff": _backoff,
    "timeout": positive_seconds,
    "delay": seconds,
    "at": moment,
    "expires": _expiry,
    "keep_result": positive_seconds,
    "unique": lambda name, value: value,  # The features check these two.
    "limit": lambda name, value: value,
    "meta": _meta,
    "session": lambda name, value: value,  # The outbox checks it.
    "transactional": flag,
}
# What Celery, Dramatiq and RQ call our options.
_SYNONYMS = {
    "countdown": "delay",
    "eta": "at",
    "max_retries": "retry",
    "autoretry_for": "retry",
    "retry_backoff": "backoff",
    "time_limit": "timeout",
    "soft_time_limit": "timeout",
    "job_timeout": "timeout",
    "queue_name": "queue",
    "actor_name": "name",
    "result_ttl": "keep_result",
    "ttl": "expires",
    "max_age": "expires",
}
# Options of theirs that have no like here.
_ABSENT = {
    "bind": "In a job, sidework.current() gives the running job.",
    "acks_late": "Leave it out: a job is always acknowledged after it has run.",
    "priority": "Put urgent jobs in a queue of their own, and name that first: sidework run -q urgent -q default.",
}
