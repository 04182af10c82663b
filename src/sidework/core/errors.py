"""Everything that sidework raises, and what a job can raise to steer its own fate."""

from collections.abc import Callable, Iterable
from datetime import timedelta
from importlib import import_module
from typing import Any, TypeVar

C = TypeVar("C", bound=type)


def shown_as(documented: type) -> Callable[[C], C]:
    """Decorates a private subclass of an error, so that tracebacks and logs give the name that users can catch."""

    def rename(kind: Any) -> Any:
        home = kind.__module__, kind.__name__
        kind.__reduce__ = lambda error: (_unpickled, (*home, *error.args), vars(error))
        kind.__module__, kind.__name__, kind.__qualname__ = (
            documented.__module__,
            *[documented.__name__] * 2,
        )
        return kind

    return rename


def _unpickled(module: str, name: str, *args: Any) -> Any:
    return getattr(import_module(module), name)(*args)


class Error(Exception):
    """The base of sidework's errors."""

    enqueued = 0
    """If a bulk enqueue raised this: how many of its jobs were stored."""
    reached = 0
    """How many of its items, from the first, it had dealt with. Duplicates and skipped jobs count."""
    refused: tuple[int, ...] = ()
    """The positions, from 0, of those among them that failed."""


class ArgumentError(Error, TypeError, ValueError):
    """An argument, option or URL cannot be used. The message names the cause and the cure."""


class Unavailable(Error):
    """Redis could not be reached, or refused the call."""


@shown_as(Unavailable)
class Misconfigured(Unavailable):
    """Redis refused the call for a reason that waiting does not cure, such as a wrong password."""


class JobTimeout(Error):
    """A job ran for longer than its `timeout`."""


@shown_as(TimeoutError)
class StillRunning(Error, TimeoutError):
    """The `timeout` of `result()` has passed, and the job has not ended."""


class JobFailed(Error):
    """`result()` found that the job ended without one. `status` is "dead", "cancelled" or "expired"."""

    def __init__(
        self, status: str, error_class: str = "", error_message: str = "", traceback: str = ""
    ) -> None:
        super().__init__(status, error_class, error_message, traceback)
        self.status, self.error_class, self.error_message = status, error_class, error_message
        self.traceback = traceback
        """The job's own, innermost frame first."""

    def __str__(self) -> str:
        cause = f": {self.error_class}: {self.error_message}" if self.error_class else "."
        return f"The job is {self.status}{cause}\n{self.traceback}".rstrip()


class WorkerLost(Error):
    """A job kept killing the process that ran it."""


class UnknownJob(Error):
    """This worker has no job of that name, or none that takes those arguments."""


class Snooze(Exception):
    """Raise in a job to run it again after `delay`, at no attempt's cost."""

    def __init__(self, delay: float | timedelta) -> None:
        from .options import seconds

        self.delay = seconds("Snooze's delay", delay)
        super().__init__(self.delay)


class GiveUp(Exception):
    """Raise in a job to send it to `dead` now, whatever retries it has left."""


class Interrupted(BaseException):
    """Stops a job that must leave its worker. It is no `Exception`, so that jobs do not swallow it."""


def suggest(wrong: str, choices: Iterable[str]) -> str:
    """The end of a message about a misspelt name: the nearest right one, or else all of them."""
    from difflib import get_close_matches

    names = list(choices)
    if nearest := get_close_matches(wrong.lower(), names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(names)}." if names else "It takes none."
