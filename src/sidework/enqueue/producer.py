"""Sends encoded jobs to Redis, or to an outbox if a database transaction is open."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeVar

from ..core.definition import Definition
from ..core.errors import ArgumentError
from ..core.middleware import Middleware
from ..core.options import OptionParser
from ..feature import Feature, FeatureSet
from ..storage.enqueue import Entry
from ..storage.plans import Plan, Shared
from ..storage.store import Store
from .handle import Handle, apply_result

T = TypeVar("T")


class Outbox(Protocol):
    """Stores entries in a database transaction, and delivers them to Redis after the commit."""

    def hold(self, session: Any, entries: list[Entry], handle: Handle[Any] | None) -> Plan[bool]:
        """Store the entries if a transaction applies to this enqueue. Returns whether one did."""

    def follow(self, session: Any, entries: list[Entry]) -> Plan[bool]:
        """Store the entries behind any undelivered ones of this session. Returns whether it did."""


class Producer:
    """The part of an app that enqueues jobs. Its methods return plans, for sync and async use."""

    def __init__(
        self,
        store: Store,
        definitions: Mapping[str, Definition],
        max_payload: int,
        features: Sequence[Feature] = (),
    ) -> None:
        self.store = store
        self.definitions = definitions
        self.max_payload = max_payload
        self.features = FeatureSet(features)
        self.option_parser = OptionParser(option for each in features for option in each.options)
        self.middleware: list[Middleware] = []
        self.outboxes: list[Outbox] = []

    def send(
        self, entry: Entry, session: Any, handle: Handle[T], shared: bool = False
    ) -> Plan[Handle[T]]:
        """Store one job, record the outcome in its handle, and return the handle.

        If `shared` is true, the job may be sent in one round trip with those of other tasks.
        """
        # The first test saves an app without an outbox the cost of a call.
        may_be_held = self.outboxes or session is not None
        if may_be_held and (yield from self.hold(session, [entry], handle)):
            return handle
        pusher = self.store.pusher
        if shared:
            rejection = yield Shared(pusher.push, entry)
        else:
            rejection = yield from pusher.push_one(entry)
        return apply_result(handle, rejection)

    def send_command(
        self, command: bytes, session: Any, handle: Handle[Any] | None = None
    ) -> Plan[None]:
        """Send a command to a feature's Lua, by the same path and in the same order as jobs."""
        yield from self.send((command, b""), session, handle or Handle(self, ""))

    def hold(
        self, session: Any, entries: list[Entry], handle: Handle[Any] | None = None
    ) -> Plan[bool]:
        """Offer the entries to the outboxes, and return whether a transaction has taken them.

        It must run in the caller's own thread or task, where the open transaction is found.
        """
        if session is False:
            return False
        for outbox in self.outboxes:
            if (yield from outbox.hold(session, entries, handle)):
                return True
        if session is not None:
            raise ArgumentError(
                f"This app has no outbox for a {type(session).__name__}. "
                "session= takes a SQLAlchemy session, once you have made a "
                "sidework.contrib.sqlalchemy.Outbox(app, metadata, engine)."
            )
        return False
