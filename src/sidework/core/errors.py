"""The errors that sidework raises, and `GiveUp`, which a job raises."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Literal

# Why a call to Redis failed. Only sidework itself tells these apart.
UnavailableReason = Literal[
    "refused",  # Redis answered with an error, for example because it is full.
    "misconfigured",  # Waiting will not help, as with a wrong password.
    "script_missing",  # Redis has not seen the script since it was started or flushed.
    "unreachable",  # The connection failed, or the server is not the primary at the moment.
    "timed_out",  # The server did not answer in time.
    "redirected",  # The node is healthy, but the shard has moved or is moving to another.
    "local_shortage",  # This process has run out of descriptors, memory or threads.
]


class Error(Exception):
    """The base class of sidework's errors."""

    enqueued = 0
    """If a bulk enqueue raised this error, the number of its jobs that were stored."""
    reached = 0
    """For a bulk enqueue, the position of the first item that it did not process."""
    refused: tuple[int, ...] = ()
    """For a bulk enqueue, the positions before `reached` of the items that failed."""


class ArgumentError(Error, TypeError, ValueError):
    """An argument, option or URL is invalid. The message says why, and how to fix it."""

    # Whether the cause is an annotation that names something that is not defined yet.
    unresolved_annotation = False


class Unavailable(Error):
    """Redis could not be reached, or refused the call."""

    def __init__(
        self, *args: object, reason: UnavailableReason = "refused", may_have_run: bool = False
    ) -> None:
        super().__init__(*args)
        self.reason = reason
        # Whether the right server gave no answer, so that a later try or another node may succeed.
        self.is_unreachable = reason in ("unreachable", "timed_out", "redirected", "local_shortage")
        # If Redis was unreachable: whether it may have run the command all the same.
        self.may_have_run = may_have_run


class JobTimeout(Error):
    """A job ran for longer than its `timeout`."""


class JobFailed(Error):
    """`result()` found that the job ended without a result.

    `status` is "dead", "cancelled" or "expired". `error_class` and `error_message` describe the
    job's last error, if it had one.
    """

    def __init__(
        self, status: str, error_class: str = "", error_message: str = "", traceback: str = ""
    ) -> None:
        super().__init__(status, error_class, error_message, traceback)
        self.status, self.error_class, self.error_message = status, error_class, error_message
        self.traceback = traceback
        """The traceback of the job's error, innermost frame first."""

    def __str__(self) -> str:
        cause = f": {self.error_class}: {self.error_message}" if self.error_class else "."
        return f"The job is {self.status}{cause}\n{self.traceback}".rstrip()


class WorkerLost(Error):
    """A job repeatedly killed the process that ran it."""


class UnknownJob(Error):
    """This worker has no job with that name, or the job does not accept those arguments."""


class GiveUp(Exception):
    """Raise this in a job to move it to the dead set now, even if it has retries left."""


class Interrupted(BaseException):
    """Raised inside a job that must stop, for example because its worker is shutting down.

    It is not an `Exception`, so `except Exception` in a job does not swallow it.
    """


@contextmanager
def extra(name: str, needed_by: str) -> Iterator[None]:
    """Wrap the imports of an extra's libraries, so that a failure says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ImportError(
            f"{needed_by} needs {error.name}. "
            f"Install the `{name}` extra: pip install 'PATH/TO/sidework[{name}]'"
        ) from None


@contextmanager
def allow_unresolved_annotations() -> Iterator[None]:
    """Suppress the error for an annotation that names something that is not defined yet."""
    try:
        yield
    except ArgumentError as error:
        if not error.unresolved_annotation:
            raise


def suggest(wrong: str, choices: Iterable[str]) -> str:
    """Return a sentence that offers the choice nearest to a misspelt name, or else all choices."""
    from difflib import get_close_matches

    names = list(choices)
    if nearest := get_close_matches(wrong.lower(), names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(names)}." if names else "It takes none."
