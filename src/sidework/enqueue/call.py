"""A job with its arguments and options, and the steps that enqueue it."""

from collections.abc import Mapping
from copy import copy
from typing import Any, Generic

from ..core.errors import ArgumentError
from ..core.middleware import MiddlewareChain
from ..storage.plans import Plan
from .handle import Handle, T_co
from .outgoing import Outgoing
from .producer import Producer
from .template import JobTemplate


class Call(Generic[T_co]):
    """A job with its arguments, as returned by `job.bind(...)`.

    The arguments are checked and encoded at once. Each enqueue of a call makes a new job.
    """

    __slots__ = ("args", "body", "envelope", "kwargs", "template", "ties")

    def __init__(
        self, template: JobTemplate, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> None:
        self.template = template
        self.args = args
        self.kwargs = kwargs
        self.body = template.dump(args, kwargs)
        self.ties = template.ties
        self.envelope = template.envelope
        if template.tie_makers:
            self._add_ties({kind: make(args, kwargs) for kind, make in template.tie_makers.items()})

    def enqueue(self) -> Handle[T_co]:
        """Store the job in Redis and return its handle.

        Raises `ArgumentError` if the payload is too large, and `Unavailable` if Redis cannot be
        reached or rejects it.
        """
        return self.template.producer.store.run(enqueue_call(self))

    async def aenqueue(self) -> Handle[T_co]:
        """The async version of `enqueue`. Concurrent calls share round trips to Redis."""
        return await self.template.producer.store.arun(enqueue_call(self, shared=True))

    def _add_ties(self, ties: Mapping[str, Any]) -> None:
        self.ties = {**self.ties, **ties}
        self.envelope = self.template.add_ties(self.template.untied_envelope, self.ties)

    def __repr__(self) -> str:
        return f"<Call {self.template.options.name}>"


def enqueue_call(call: Call[T_co], shared: bool = False) -> Plan[Handle[T_co]]:
    """Return the plan that enqueues one job.

    If `shared` is true, the job may be sent in one round trip with those of other tasks.
    """
    template = call.template
    producer = template.producer
    jid = call.envelope.new_id()
    handle: Handle[T_co] = Handle(producer, jid, "skipped")  # Until it has been sent.
    if producer.middleware:
        return _enqueue_through_middleware(call, handle, shared)
    entry = template.encode(call.envelope, jid, call.body)
    return producer.send(entry, template.session, handle, shared)


def _enqueue_through_middleware(
    call: Call[T_co], handle: Handle[T_co], shared: bool
) -> Plan[Handle[T_co]]:
    template = call.template
    outgoing = Outgoing(template, call.args, call.kwargs, handle.id)
    with MiddlewareChain(template.producer.middleware, outgoing) as chain:
        if chain.open:
            envelope = outgoing._apply_changes(call.envelope, call.ties)
            entry = template.encode(envelope, handle.id, call.body)
            yield from template.producer.send(entry, template.session, handle, shared)
    return handle


def checked_call(producer: Producer, call: Any) -> Call[Any]:
    """Return `call` if it is a `Call` of this producer's app. Otherwise raise `ArgumentError`."""
    if not isinstance(call, Call):
        raise ArgumentError(f"Expected a call from job.bind(...), not {type(call).__name__}.")
    if call.template.producer is not producer:
        name = call.template.options.name
        raise ArgumentError(f"{name} belongs to another App. Enqueue it through that one.")
    return call


def tied(call: Call[T_co], **ties: Any) -> Call[T_co]:
    """Return a copy of the call that also has these ties."""
    call = copy(call)
    call._add_ties(ties)
    return call


def within(call: Call[T_co], session: Any) -> Call[T_co]:
    """Return the same call as part of that database session's transaction."""
    template = call.template.within(session)
    if template is not call.template:
        call = copy(call)
        call.template = template
    return call
