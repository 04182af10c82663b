"""A job under one set of options, with everything that its enqueues share computed once."""

from collections.abc import Mapping
from copy import copy
from typing import Any

from ..core.definition import TieMaker
from ..core.errors import ArgumentError
from ..core.options import Options
from ..core.payload import Envelope
from ..serialization.arguments import Signature
from ..storage.enqueue import Entry
from .producer import Producer


class JobTemplate:
    """A job under one set of options. Each `Call` is made from one."""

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
        producer: Producer,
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
            for feature in producer.features.all:
                tie = feature.configure(options)
                if tie is not None:
                    self.ties[feature.kind] = tie
        self.untied_envelope = Envelope.of(options)
        self.envelope = self.add_ties(self.untied_envelope, self.ties)

    def encode(self, envelope: Envelope, jid: str, body: bytes) -> Entry:
        """Return the route and payload of a new job, given its encoded arguments.

        Raises `ArgumentError` if the payload is too large.
        """
        raw = envelope.payload_format() % (jid.encode(), body)
        if len(raw) > self.producer.max_payload:
            raise ArgumentError(
                f"{self.options.name}: its payload of {len(raw):,} bytes is over the limit of "
                f"{self.producer.max_payload:,}. Store the data elsewhere and pass its key, "
                "or raise App(max_payload=...)."
            )
        return envelope.route_json, raw

    def add_ties(self, envelope: Envelope, ties: Mapping[str, Any]) -> Envelope:
        """Return the envelope with these ties, and the route that their features choose."""
        if not ties:
            return envelope
        route = envelope.route
        for feature in self.producer.features.all:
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
