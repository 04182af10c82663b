"""A job under one set of options, with all that its enqueues have in common worked out."""

from collections.abc import Mapping
from copy import copy
from typing import TYPE_CHECKING, Any

from .core.arguments import Signature
from .core.definition import TieMaker
from .core.errors import ArgumentError
from .core.options import Options
from .core.payload import Envelope

if TYPE_CHECKING:
    from .producer import Producer


class Target:
    """A job under one set of options."""

    __slots__ = ("dump", "envelope", "options", "producer", "session", "tie_makers", "ties")

    def __init__(
        self, producer: "Producer", signature: Signature, options: Options, tie_makers: Mapping[str, TieMaker] = {}
    ) -> None:
        self.producer, self.options, self.envelope = producer, options, Envelope(options)
        self.dump, self.tie_makers = signature.dump, tie_makers
        self.ties: Mapping[str, Any] = {}
        self.session = session_of(options)
        if getattr(options.unique, "debounce", None) and (options.delay or options.at is not None):
            raise ArgumentError(f"{options.name} is debounced, which decides when it is due. Leave out delay and at.")

    def within(self, session: Any) -> "Target":
        """The same, as part of a batch or chain that is written in that session's transaction."""
        if self.session is session:
            return self
        if self.session is not None:
            raise ArgumentError(
                f"{self.options.name} would not be in the same transaction as its batch or chain. "
                "Give session= and transactional= to app.batch(...), or alike to every call of a chain."
            )
        target = copy(self)
        target.session = session
        return target

    def tied(self, **ties: Any) -> "Target":
        target = copy(self)
        target.ties, target.envelope = ties, Envelope(self.options, ties)
        return target


def session_of(options: Options) -> Any:
    """The session whose transaction a job is part of: None for whichever is open on the thread, False for none."""
    if options.session is not None and not options.transactional:
        raise ArgumentError("session= makes the job part of a transaction, and transactional=False forbids that.")
    return options.session if options.transactional else False
