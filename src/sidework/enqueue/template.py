"""A job under one set of options, with everything that its enqueues share computed once."""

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

    __slots__ = (
        "dump",
        "envelope",
        "options",
        "producer",
        "session",
        "tie_makers",
        "ties",
        "untied_envelope",
    )

    def __init__(
        self,
        producer: "Producer",
        signature: Signature,
        options: Options,
        tie_makers: Mapping[str, TieMaker] = {},
    ) -> None:
        self.producer = producer
        self.options = options
        self.dump = signature.dump
        self.session = session_of(options)
        self.tie_makers = tie_makers
        """By kind, functions for the ties that depend on a call's arguments."""
        self.ties: dict[str, Any] = {}
        """By kind, the ties that every call has."""
        if options.features:
            for feature in producer.features:
                tie = feature.configure(options)
                if tie is not None:
                    self.ties[feature.kind] = tie
        self.untied_envelope = Envelope.of(options)
        self.envelope = self.add_ties(self.untied_envelope, self.ties)

    def add_ties(self, envelope: Envelope, ties: Mapping[str, Any]) -> Envelope:
        """Return the envelope with these ties, and the route that their features choose."""
        if not ties:
            return envelope
        route = envelope.route
        for feature in self.producer.features:
            if feature.kind in ties:
                route = feature.route(ties[feature.kind], route)
        return envelope.tied(ties, route)

    def tied(self, **ties: Any) -> "JobTemplate":
        """Return a copy whose calls also have these ties."""
        template = copy(self)
        template.ties = {**self.ties, **ties}
        template.envelope = self.add_ties(self.untied_envelope, template.ties)
        return template

    def within(self, session: Any) -> "JobTemplate":
        """Return this template for a batch or chain that is written in `session`'s transaction."""
        if self.session is session:
            return self
        if self.session is not None:
            raise ArgumentError(
                f"{self.options.name} would not be in the same transaction as its batch or chain. "
                "Give session= and transactional= to app.batch(...), "
                "or alike to every call of a chain."
            )
        template = copy(self)
        template.session = session
        return template


def session_of(options: Options) -> Any:
    """Return the database session whose transaction a job is part of.

    None stands for whichever transaction is open in this thread or task, and False for none.
    """
    if options.transactional:
        return options.session
    if options.session is not None:
        raise ArgumentError(
            "session= makes the job part of a transaction, and transactional=False forbids that."
        )
    return False
