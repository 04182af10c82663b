"""The options of a job and of one enqueue, which are checked where they are passed."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any

import msgspec
from msgspec.structs import replace

from . import callables
from .errors import ArgumentError, suggest

Duration = float | timedelta
Backoff = Callable[[int, BaseException], Duration]
Check = Callable[[str, Any], Any]
"""Takes an option's name and value. Returns the value to store, or raises `ArgumentError`."""

_QUEUE = re.compile(r"[A-Za-z0-9_:.-]{1,200}")
_LONGEST = 1e9  # About 31 years. A larger number of seconds is a timestamp passed by mistake.


class Options(msgspec.Struct, frozen=True):
    """Checked options. Durations are in seconds, and `at` is in epoch seconds."""

    name: str = ""
    aliases: tuple[str, ...] = ()
    queue: str = "default"
    retry: int | None = None
    backoff: Backoff | None = None
    timeout: float | None = None
    delay: float | None = None
    at: float | None = None
    expires: float | datetime | None = None
    meta: Mapping[str, Any] = {}
    session: Any = None
    transactional: bool = True
    features: Mapping[str, Any] = {}
    """The options that belong to features, by name. Those that are not set are absent."""
    turned_off: tuple[str, ...] = ()
    """The features' options that the job is defined with, and this enqueue has set to None."""


class FeatureOption(msgspec.Struct, frozen=True):
    """An option that a feature adds to `@app.job(...)`. None always means that it is not set."""

    name: str
    check: Check
    per_enqueue: bool = False
    """Whether `job.using(...)` and `app.push(...)` take it too."""
    synonyms: tuple[str, ...] = ()
    """What other job systems call it."""


_DEFAULTS = Options()


class OptionParser:
    """Turns the keywords that users pass into `Options`. Its methods raise `ArgumentError`."""

    def __init__(self, feature_options: Iterable[FeatureOption] = ()) -> None:
        self._features = {option.name: option for option in feature_options}
        self._per_enqueue = [name for name, each in self._features.items() if each.per_enqueue]
        self._job_names = dict.fromkeys([*_JOB_OPTIONS, *self._features])
        self._enqueue_names = dict.fromkeys([*_ENQUEUE_OPTIONS, *self._per_enqueue])

    def for_job(self, given: Mapping[str, Any], base: Options = _DEFAULTS) -> Options:
        """Return `base` overridden by the keywords of `@app.job(...)`."""
        return self._override(base, given, self._job_names)

    def for_enqueue(
        self, given: Mapping[str, Any], base: Options = _DEFAULTS, defined: Options = _DEFAULTS
    ) -> Options:
        """Return `base` overridden by the keywords of one enqueue.

        `defined` has the options that the job is defined with, if they are known.
        """
        options = self._override(base, given, self._enqueue_names)
        if not defined.features:
            return options
        turned_off = [
            name
            for name in self._per_enqueue
            if name in defined.features and name not in options.features
        ]
        return replace(options, turned_off=tuple(turned_off))

    def inherited(self, name: str, defined: Options) -> Options:
        """Return the options that a job takes from its definition when it is enqueued by name."""
        features = {
            key: value for key, value in defined.features.items() if key in self._per_enqueue
        }
        return Options(
            name=name,
            queue=defined.queue,
            retry=defined.retry,
            expires=defined.expires,
            features=features,
        )

    def _override(
        self, base: Options, given: Mapping[str, Any], allowed: Collection[str]
    ) -> Options:
        changes: dict[str, Any] = {}
        for name, value in given.items():
            if name not in allowed:
                raise ArgumentError(
                    f"There is no option {name!r} here. {self._hint(name, allowed)}"
                )
            if name in self._features:
                features = changes.setdefault("features", dict(base.features))
                self._set_feature_option(features, name, value)
            elif value is None and getattr(_DEFAULTS, name) is None:
                changes[name] = None
            else:
                changes[name] = _CHECKS[name](name, value)

        if changes.get("delay") is not None and changes.get("at") is not None:
            raise ArgumentError("delay and at both say when the job is due. Give one of them.")
        if "delay" in changes or "at" in changes:  # Either one replaces both of the base's.
            changes = {"delay": None, "at": None, **changes}
        options = replace(base, **changes)
        _check_due_before_expiry(options)
        return options

    def _set_feature_option(self, features: dict[str, Any], name: str, value: Any) -> None:
        if value is not None:
            value = self._features[name].check(name, value)
        if value is None:
            features.pop(name, None)
        else:
            features[name] = value

    def _hint(self, wrong: str, allowed: Collection[str]) -> str:
        """Return what to do about an option that is misspelt, misplaced or another system's."""
        name = _SYNONYMS.get(wrong, wrong)
        for option in self._features.values():
            if wrong in option.synonyms:
                name = option.name
        if name in _UNSUPPORTED:
            return _UNSUPPORTED[name]
        if name not in allowed and name in self._enqueue_names:
            return f"Give {name}= to job.using(...), for one enqueue."
        if name not in allowed and name in self._job_names:
            return f"Give {name}= to @app.job(...)."
        return suggest(name, allowed)


def _check_due_before_expiry(options: Options) -> None:
    expires = options.expires
    if expires is None or (options.delay is None and options.at is None):
        return
    now = datetime.now().timestamp()
    due = options.at if options.at is not None else now + (options.delay or 0)
    deadline = expires.timestamp() if isinstance(expires, datetime) else now + expires
    if due > now and due >= deadline:
        raise ArgumentError(
            "The job would expire before it is due. expires counts from the enqueue: "
            "make it later than delay or at."
        )


def seconds(name: str, value: object) -> float:
    """Return a duration as seconds. A negative one, such as `deadline - now`, counts as zero."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, datetime):
        raise ArgumentError(f"{name} is a length of time, not a moment. {_moment_hint(name)}")
    if isinstance(value, bool) or not isinstance(value, int | float) or not value > -math.inf:
        # The last test also rejects NaN.
        raise ArgumentError(f"{name} must be a number of seconds or a timedelta, not {value!r}.")
    if value > _LONGEST:
        raise ArgumentError(f"{name} of {value} seconds is over 30 years. {_moment_hint(name)}")
    return max(float(value), 0.0)


def _moment_hint(name: str) -> str:
    hints = {"delay": "use at= and pass a datetime", "expires": "pass a datetime"}
    return f"For a moment, {hints.get(name, 'pass the time that is left until then')}."


def positive_seconds(name: str, value: object) -> float:
    """Return a duration that must be above zero as seconds."""
    length = seconds(name, value)
    if not length:
        raise ArgumentError(f"{name} must be above zero, not {value!r}.")
    return length


def whole_number(name: str, value: object, least: int = 0) -> int:
    """Check that the value is an integer of `least` or more, and return it."""
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise ArgumentError(f"{name} must be a whole number of {least} or more, not {value!r}.")
    return value


def queue_name(name: str, value: object) -> str:
    """Check that the value is a queue name that Sidekiq's pages can show, and return it."""
    if not isinstance(value, str) or not _QUEUE.fullmatch(value):
        raise ArgumentError(
            f"{name} must be 1 to 200 ASCII letters, digits or _ : . -, not {value!r}."
        )
    return str.__str__(value)


def moment(name: str, value: object) -> float:
    """Return an aware datetime as epoch seconds."""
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
    """Check that the value can be called, and return it."""
    if not callable(value):
        raise ArgumentError(f"{name} must be a function, not {value!r}.")
    return value


def job_name(name: str, value: object) -> str:
    """Check that the value can be the name of a job or a limit, and return it."""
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
            f"{name} must be a dict of plain JSON values, not {type(value).__name__}."
        )
    return dict(value)


def flag(name: str, value: object) -> bool:
    """Check that the value is True or False, and return it."""
    if not isinstance(value, bool):
        raise ArgumentError(f"{name} must be True or False, not {value!r}.")
    return value


_JOB_OPTIONS = ("name", "aliases", "queue", "retry", "backoff", "timeout", "expires")
_ENQUEUE_OPTIONS = ("queue", "retry", "delay", "at", "expires", "meta", "session", "transactional")
_CHECKS: dict[str, Check] = {
    "name": job_name,
    "aliases": _aliases,
    "queue": queue_name,
    "retry": whole_number,
    "backoff": _backoff,
    "timeout": positive_seconds,
    "delay": seconds,
    "at": moment,
    "expires": _expiry,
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
    "ttl": "expires",
    "max_age": "expires",
}
# Options of theirs that have no equivalent here.
_UNSUPPORTED = {
    "bind": "In a job, sidework.current() returns the running job.",
    "acks_late": "Leave it out: a job is always acknowledged after it has run.",
    "priority": (
        "Put urgent jobs in a queue of their own, and name that first: "
        "sidework run -q urgent -q default."
    ),
}
