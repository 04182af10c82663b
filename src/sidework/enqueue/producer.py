"""From calls to stored jobs: ids, size limit, middleware, outboxes. Written as plans, so once for sync and async."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeVar

from ..core.definition import Definition
from ..core.errors import ArgumentError
from ..core.middleware import Middleware, MiddlewareChain
from ..core.options import OptionParser
from ..core.payload import Envelope
from ..feature import Feature
from ..storage import enqueue
from ..storage.plans import Plan, Shared
from ..storage.rejections import Rejection
from ..storage.store import Store
from .call import Call
from .handle import Handle
from .outgoing import Outgoing

T = TypeVar("T")


class Outbox(Protocol):
    """Keeps entries in a database, as part of a transaction there."""

    def hold(
        self, session: Any, entries: list[enqueue.Entry], handle: Handle[Any] | None
    ) -> Plan[bool]:
        """Whether there is a transaction for this call, which then has the entries."""

    def follow(self, session: Any, entries: list[enqueue.Entry]) -> Plan[bool]:
        """Whether it has entries of this session that are not in Redis yet, and so has taken these behind them."""


class Producer:
    """An app's way into Redis."""

    def __init__(
        self,
        store: Store,
        definitions: Mapping[str, Definition],
        max_payload: int,
        features: Sequence[Feature] = (),
    ) -> None:
        self.features = features
        self.option_parser = OptionParser(option for each in features for option in each.options)
        self.definitions = definitions
        self.middleware: list[Middleware] = []
        self.outboxes: list[Outbox] = []
        self.max_payload = max_payload
        self.store = store

    def one(self, call: Call[T], shared: bool = False) -> Plan[Handle[T]]:
        """Enqueue one job. If `shared`, it may travel with those of other tasks."""
        handle: Handle[T] = Handle(self, jid := call.envelope.new_id(), "skipped")
        if not self.middleware:
            return self._send(
                call.template.session, self.seal(call, call.envelope, jid), handle, shared
            )
        return self._through_middleware(call, handle, shared)

    def order(self, route: bytes, session: Any, handle: Handle[Any] | None = None) -> Plan[None]:
        """Give a feature an order."""
        yield from self._send(session, (route, b""), handle or Handle(self, ""), shared=False)

    def _through_middleware(
        self, call: Call[T], handle: Handle[T], shared: bool
    ) -> Plan[Handle[T]]:
        with MiddlewareChain(self.middleware, outgoing := Outgoing(call, handle.id)) as chain:
            if chain.open:
                entry = self.seal(call, outgoing._envelope(), handle.id)
                yield from self._send(call.template.session, entry, handle, shared)
        return handle

    def _send(
        self, session: Any, entry: enqueue.Entry, handle: Handle[T], shared: bool
    ) -> Plan[Handle[T]]:
        if (self.outboxes or session is not None) and (
            yield from self.hold(session, [entry], handle)
        ):
            return handle
        pusher = self.store.pusher
        return settle(
            handle,
            (yield Shared(pusher.push, entry)) if shared else (yield from pusher.push_one(entry)),
        )

    def hold(
        self, session: Any, entries: list[enqueue.Entry], handle: Handle[Any] | None = None
    ) -> Plan[bool]:
        """Whether a transaction has taken the entries. It is asked on the caller's own thread or task."""
        if session is False:
            return False
        for outbox in self.outboxes:
            if (yield from outbox.hold(session, entries, handle)):
                return True
        if session is not None:
            raise ArgumentError(
                f"This app has no outbox for a {type(session).__name__}. session= takes a SQLAlchemy session, "
                "once you have made a sidework.contrib.sqlalchemy.Outbox(app, metadata, engine)."
            )
        return False

    def seal(self, call: Call[Any], envelope: Envelope, jid: str) -> tuple[bytes, bytes]:
        raw = envelope.payload_format() % (jid.encode(), call.body)
        if len(raw) > self.max_payload:
            raise ArgumentError(
                f"{call.template.options.name}: its payload of {len(raw):,} bytes is over the limit of "
                f"{self.max_payload:,}. Store the data elsewhere and pass its key, or raise App(max_payload=...)."
            )
        return envelope.route_json, raw

    def own(self, call: Any) -> Call[Any]:
        if not isinstance(call, Call):
            raise ArgumentError(
                f"Expected a call, as job.bind(...) gives, not a {type(call).__name__}."
            )
        if call.template.producer is not self:
            raise ArgumentError(
                f"{call.template.options.name} belongs to another App. Enqueue it through that one."
            )
        return call


def settle(handle: Handle[T], rejection: Rejection | None) -> Handle[T]:
    """Record on a handle whether its job was stored. Raises for any rejection but a duplicate."""
    if rejection is None:
        handle._fate = "stored"
    elif error := rejection.error():
        raise error
    else:
        handle.id, handle._fate = rejection.detail, "duplicate"
    return handle
