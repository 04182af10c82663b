"""A job under one set of options, with all that its enqueues have in common worked out."""

from collections.abc import Mapping
from copy import copy
from typing import TYPE_CHECKING, Any

from ..core.definition import TieMaker
from ..core.errors import ArgumentError
from ..core.options import Options
from ..core.payload import Envelope
from ..serialization.arguments import Signature

if TYPE_CHECKING:
    from .producer import Producer


class JobTemplate:
    """A job under one set of options."""

    __slots__ = ("bare", "dump", "envelope", "options", "producer", "session", "tie_makers", "ties")

    def __init__(
        self,
        producer: "Producer",
        signature: Signature,
        options: Options,
        tie_makers: Mapping[str, TieMaker] = {},
    ) -> None:
        self.producer, self.options, self.bare = producer, options, Envelope.of(options)
        self.envelope = with_ties(self.bare, options, {})
        self.dump, self.tie_makers = signature.dump, tie_makers
        self.ties: Mapping[str, Any] = {}
        self.session = session_of(options)
        if getattr(options.unique, "debounce", None) and (options.delay or options.at is not None):
            raise ArgumentError(
                f"{options.name} is debounced, which decides when it is due. Leave out delay and at."
            )

    def within(self, session: Any) -> "JobTemplate":
        """The same, as part of a batch or chain that is written in that session's transaction."""
        if self.session is session:
            return self
        if self.session is not None:
            raise ArgumentError(
                f"{self.options.name} would not be in the same transaction as its batch or chain. "
                "Give session= and transactional= to app.batch(...), or alike to every call of a chain."
            )
        template = copy(self)
        template.session = session
        return template

    def tied(self, **ties: Any) -> "JobTemplate":
        template = copy(self)
        template.ties, template.envelope = ties, with_ties(self.bare, self.options, ties)
        return template


def with_ties(bare: Envelope, options: Options, ties: Mapping[str, Any]) -> Envelope:
    """Where the features have their say on a new job. In a Cluster, it goes to the shard that has their keys."""
    if options.keep_result:
        ties = {"result": options.keep_result, **ties}
    if not ties:
        return bare
    unique = ties.get("unique")
    shard = 0 if "limit" in ties or "batch" in ties else unique and int(unique["key"][:6], 16)
    return bare.tied(ties, unique and unique.get("debounce"), shard)


def session_of(options: Options) -> Any:
    """The session whose transaction a job is part of: None for whichever is open on the thread, False for none."""
    if options.session is not None and not options.transactional:
        raise ArgumentError(
            "session= makes the job part of a transaction, and transactional=False forbids that."
        )
    return options.session if options.transactional else False
