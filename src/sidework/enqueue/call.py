"""A job with its arguments and options, ready to be enqueued."""

from collections.abc import Mapping
from copy import copy
from typing import Any, Generic

from .handle import Handle, T_co
from .template import JobTemplate


class Call(Generic[T_co]):
    """What `job.bind(...)` gives. Its arguments are checked and fixed; each enqueue makes a new job."""

    __slots__ = ("args", "body", "envelope", "kwargs", "template", "ties")

    def __init__(
        self, template: JobTemplate, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> None:
        self.template, self.args, self.kwargs = template, args, kwargs
        self.body = template.dump(args, kwargs)
        self.ties, self.envelope = template.ties, template.envelope
        if template.tie_makers:
            self._tie({kind: make(args, kwargs) for kind, make in template.tie_makers.items()})

    def _tie(self, ties: Mapping[str, Any]) -> None:
        self.ties = {**self.ties, **ties}
        self.envelope = self.template.add_ties(self.template.untied_envelope, self.ties)

    def enqueue(self) -> Handle[T_co]:
        """Store the job in Redis."""
        producer = self.template.producer
        return producer.store.run(producer.one(self))

    async def aenqueue(self) -> Handle[T_co]:
        """`enqueue`, for async code. Concurrent calls share round trips."""
        producer = self.template.producer
        return await producer.store.arun(producer.one(self, shared=True))

    def __repr__(self) -> str:
        return f"<Call {self.template.options.name}>"


def tied(call: Call[T_co], **ties: Any) -> Call[T_co]:
    """The same call with more ties."""
    (call := copy(call))._tie(ties)
    return call


def within(call: Call[T_co], session: Any) -> Call[T_co]:
    """The same call, as part of that session's transaction."""
    if (template := call.template.within(session)) is not call.template:
        (call := copy(call)).template = template
    return call
